//! The calls that bring a volume to a pod and take it away. None of them formats anything.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holystone_api::pool::VolumeName;
use tonic::Status;

use super::wire::{self, Capability, Expand, Publish, Size, Stage, Usage, Usages, VolumeAt};
use super::{Refusal, Service, mounts};
use crate::{Pool, Turn, filesystem};

type Result<T> = std::result::Result<T, Status>;

impl Service {
    pub(super) fn stage(&self, request: Stage) -> Result<()> {
        let (path, capability) = (absolute(&request.staging_path)?, required(request.capability)?);
        let name = volume_name(&request.volume)?;
        check_fit(&name, &capability)?;
        let (pool, turn) = self.take_for_pod(&name)?;
        let stage = || {
            let device = pool.open(&turn).map_err(failed)?;
            let (Some(filesystem), Some(mount)) = (name.content.filesystem(), &capability.mount)
            else {
                return Ok(());
            };
            match mounts::device_at(path)? {
                None => {
                    filesystem::mount(&device, path, filesystem, &mount.options).map_err(failed)?;
                    // The kubelet does not finish a growth whose claim was deleted and restored meanwhile.
                    if let Err(error) = filesystem::grow(&device, path, name.content) {
                        tracing::debug!("{name}: {error}");
                    }
                    Ok(())
                }
                Some(found) if found == mounts::number_of(&device)? => Ok(()),
                Some(_) => Err(occupied(path)),
            }
        };
        let staged = stage();
        // The kubelet does not unstage after a failure. A device that is in use stays open.
        if staged.is_err() && is_unused(&pool, &name) {
            let _ = pool.close(&turn);
        }
        staged
    }

    pub(super) fn unstage(&self, request: VolumeAt) -> Result<()> {
        let path = absolute(&request.path)?;
        let name = volume_name(&request.volume)?;
        let turn = self.turn(&name)?;
        mounts::unmount(path).map_err(failed)?;
        // A pod that was deleted by force can outlast this call, and has the device's number. Unlike a loop device's,
        // that would go to the next volume.
        if name.encrypted && name.content.filesystem().is_none() && self.volumes.has_pod(&name) {
            return Ok(());
        }
        // Another mount namespace may still have a copy of the mount. An erasure closes the volume too, and waits.
        if let Ok(pool) = self.volumes.pool_of(&name)
            && is_unused(&pool, &name)
            && let Err(error) = pool.close(&turn)
        {
            tracing::warn!("{name}: {error}");
        }
        Ok(())
    }

    pub(super) fn publish(&self, request: Publish) -> Result<()> {
        let (target, capability) = (absolute(&request.target_path)?, required(request.capability)?);
        let name = volume_name(&request.volume)?;
        let access = check_fit(&name, &capability)?;
        let not_staged = || Status::failed_precondition("the volume is not staged");
        let staging = absolute(&request.staging_path).map_err(|_| not_staged())?;
        let (pool, turn) = self.take_for_pod(&name)?;
        let (source, device) = if capability.block.is_some() {
            let device = pool.open(&turn).map_err(failed)?;
            (device.clone(), mounts::number_of(&device)?)
        } else {
            let device = mounts::number_of(&pool.device(&name)?.ok_or_else(not_staged)?)?;
            // Or the pod would write to the bare folder.
            mounts::device_at(staging)?
                .filter(|staged| *staged == device)
                .ok_or_else(not_staged)?;
            (staging.to_owned(), device)
        };
        let read_only = request.read_only || access == wire::READER;
        match mounts::device_at(target)? {
            Some(found) if found != device => {
                return Err(occupied(target));
            }
            Some(_)
                if !read_only
                    && mounts::is_read_only(target)?
                    && !mounts::is_read_only(&source)? =>
            {
                return Err(Status::already_exists("the volume is published there read-only"));
            }
            Some(_) => {}
            None => {
                if matches!(access, wire::WRITER | wire::SINGLE_WRITER)
                    && let Some(other) = mounts::target_of(device, staging)?
                {
                    return Err(Status::failed_precondition(format!(
                        "the volume is for one pod, and is mounted at {other:?}"
                    )));
                }
                mounts::bind(&source, target).map_err(failed)?;
            }
        }
        if read_only {
            mounts::make_read_only(target)
                .inspect_err(|_| drop(mounts::unmount(target)))
                .map_err(failed)?;
        }
        Ok(())
    }

    pub(super) fn unpublish(&self, request: VolumeAt) -> Result<()> {
        let target = absolute(&request.path)?;
        volume_name(&request.volume)?;
        mounts::unmount(target).and_then(|()| mounts::remove_target(target)).map_err(failed)
    }

    pub(super) fn expand(&self, request: Expand) -> Result<Size> {
        let path = given(&request.path)?;
        let name = volume_name(&request.volume)?;
        let (pool, turn) = self.take_for_pod(&name)?;
        // A pod's own mount may be read-only.
        let mounted_at = absolute(&request.staging_path).unwrap_or(path);
        if name.content.filesystem().is_some() {
            device_mounted_at(&pool, &name, mounted_at)?;
        }
        let device = pool.reopen(&turn).map_err(failed)?;
        let (bytes, wanted) = (size_of(&device)?, request.at_least.map_or(0, |size| size.bytes));
        if bytes < wanted {
            return Err(Status::out_of_range(format!(
                "the volume has {bytes} bytes, not {wanted}"
            )));
        }
        filesystem::grow(&device, mounted_at, name.content).map_err(failed)?;
        Ok(Size { bytes })
    }

    pub(super) fn usage(&self, request: VolumeAt) -> Result<Usages> {
        let path = given(&request.path)?;
        let name = volume_name(&request.volume)?;
        let device = device_mounted_at(&*self.volumes.pool_of(&name)?, &name, path)?;
        if name.content.filesystem().is_none() {
            return Ok(Usages {
                usages: vec![Usage {
                    total: size_of(&device)?,
                    unit: wire::BYTES,
                    ..Usage::default()
                }],
            });
        }
        let space = rustix::fs::statvfs(path).map_err(io::Error::from)?;
        let usage = |unit, size: u64, [total, free, available]: [u64; 3]| Usage {
            available: available.saturating_mul(size),
            total: total.saturating_mul(size),
            used: total.saturating_sub(free).saturating_mul(size),
            unit,
        };
        let bytes =
            usage(wire::BYTES, space.f_frsize, [space.f_blocks, space.f_bfree, space.f_bavail]);
        let inodes = usage(wire::INODES, 1, [space.f_files, space.f_ffree, space.f_favail]);
        Ok(Usages { usages: vec![bytes, inodes] })
    }

    fn turn(&self, name: &VolumeName) -> Result<Turn> {
        self.host.try_turn(name).ok_or_else(|| Status::aborted("the volume is being worked on"))
    }

    /// An erasure is noted before it takes its turn, so none can start unseen after this.
    fn take_for_pod(&self, name: &VolumeName) -> Result<(Arc<Pool>, Turn)> {
        let turn = self.turn(name)?;
        self.volumes.check_usable(name)?;
        Ok((self.volumes.pool_of(name)?, turn))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoSuchVolume => Self::not_found("this node has no LocalDisk for the volume"),
            Refusal::NotNow(cause) => Self::unavailable(cause),
        }
    }
}

fn failed(error: io::Error) -> Status {
    match error.kind() {
        io::ErrorKind::NotFound => Status::not_found(error.to_string()),
        _ => Status::internal(error.to_string()),
    }
}

fn occupied(path: &Path) -> Status {
    Status::already_exists(format!("something else is mounted at {path:?}"))
}

fn is_unused(pool: &Pool, name: &VolumeName) -> bool {
    matches!(pool.device(name), Ok(Some(device)) if matches!(holystone_erase::in_use(&device), Ok(None)))
}

fn device_mounted_at(pool: &Pool, name: &VolumeName, path: &Path) -> Result<PathBuf> {
    match pool.device(name)? {
        Some(device) if mounts::device_at(path)? == Some(mounts::number_of(&device)?) => Ok(device),
        _ => Err(Status::not_found(format!("the volume is not mounted at {path:?}"))),
    }
}

fn size_of(device: &Path) -> io::Result<u64> {
    File::open(device)?.seek(SeekFrom::End(0))
}

fn volume_name(id: &str) -> Result<VolumeName> {
    if id.is_empty() {
        return Err(Status::invalid_argument("the volume's ID is missing"));
    }
    id.parse().map_err(|error| Status::not_found(format!("{error}")))
}

fn given(path: &str) -> Result<&Path> {
    if path.is_empty() {
        Err(Status::invalid_argument("a path is missing"))
    } else {
        Ok(Path::new(path))
    }
}

fn absolute(path: &str) -> Result<&Path> {
    let relative = || Status::invalid_argument(format!("{path:?} is not an absolute path"));
    Some(given(path)?).filter(|path| path.is_absolute()).ok_or_else(relative)
}

fn required(capability: Option<Capability>) -> Result<Capability> {
    let complete = capability
        .filter(|it| it.block.is_some() != it.mount.is_some() && it.access_mode.is_some());
    complete.ok_or_else(|| Status::invalid_argument("the volume's capability is missing"))
}

/// Gives the access mode. A Block volume is never mounted, since its tenant decides what it holds.
fn check_fit(name: &VolumeName, capability: &Capability) -> Result<i32> {
    let made = name.content.filesystem();
    let fits = match &capability.mount {
        Some(mount) => {
            made.is_some_and(|made| mount.filesystem.is_empty() || mount.filesystem == made)
        }
        None => made.is_none(),
    };
    if !fits {
        return Err(Status::failed_precondition(format!(
            "the volume was made as {}",
            made.unwrap_or("a Block volume")
        )));
    }
    match capability.access_mode.as_ref().map_or(0, |mode| mode.value) {
        mode @ (wire::WRITER | wire::READER | wire::SINGLE_WRITER | wire::MULTI_WRITER) => Ok(mode),
        _ => Err(Status::failed_precondition("the volume is for one node only")),
    }
}
