//! LUKS2 with a key for each volume. The keys are files on the node, and never leave it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use holystone_api::pool::VolumeName;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::errors::{Context, if_there};
use crate::tool::run;

const KEY_BYTES: usize = 64;
/// The key file is random, so a slow derivation would add nothing. Larger sectors could tear at a power cut.
const FORMAT: &str = "luksFormat --batch-mode --type luks2 --cipher aes-xts-plain64 --key-size 512 --sector-size 512 \
    --pbkdf pbkdf2 --pbkdf-force-iterations 1000";

pub struct Keys {
    pub folder: Option<PathBuf>,
}

impl Keys {
    fn path(&self, name: &VolumeName) -> io::Result<PathBuf> {
        let folder = self
            .folder
            .as_ref()
            .ok_or_else(|| io::Error::other("the agent has no --state-dir for keys"))?;
        Ok(folder.join(name.to_string()))
    }

    /// Stores a key, and only then writes a header to the spare.
    pub fn format(&self, name: &VolumeName, spare: &Path) -> io::Result<()> {
        let key = self.path(name)?;
        // An earlier key stays. It may open a volume of this name that is only out of sight.
        if !key.try_exists()? {
            store_new_key(&key).trying_to(format_args!("store a key as {key:?}"))?;
        }
        let sectors = (VolumeName::HEADER_BYTES / 512).to_string();
        run(cryptsetup(FORMAT).args(["--offset", &sectors, "--key-file"]).arg(key).arg(spare))
            .map(drop)
    }

    /// Gives the device that shows `below` decrypted.
    pub fn open(&self, name: &VolumeName, below: &Path) -> io::Result<PathBuf> {
        if let Some(open) = mapping(name)? {
            return Ok(open);
        }
        self.require(name)?;
        // Without the keyring, growing needs no key.
        let mut open = cryptsetup("open --type luks2 --disable-keyring --key-file");
        run(open.arg(self.path(name)?).arg(below).arg(mapping_name(name)))?;
        Ok(Path::new("/dev/mapper").join(mapping_name(name)))
    }

    pub fn has(&self, name: &VolumeName) -> io::Result<bool> {
        let key = self.path(name)?;
        key.try_exists().trying_to(format_args!("look for the key {key:?}"))
    }

    pub fn require(&self, name: &VolumeName) -> io::Result<()> {
        if self.has(name)? {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "its key is missing; the volume is left as it is until keys/{name} is put back in the agent's state folder from a backup"
        )))
    }

    pub fn was_destroyed(&self, name: &VolumeName) -> io::Result<bool> {
        Ok(remains_of(&self.path(name)?).try_exists()? && !self.has(name)?)
    }

    /// Overwrites the key. Its zeroed file stays under another name, to tell it from a key that is missing.
    pub fn destroy(&self, name: &VolumeName) -> io::Result<()> {
        let key = self.path(name)?;
        let destroy = || {
            if overwrite(&draft_of(&key))? {
                fs::remove_file(draft_of(&key))?;
            }
            if overwrite(&key)? {
                fs::rename(&key, remains_of(&key))?;
                sync_folder_of(&key)?;
            }
            io::Result::Ok(())
        };
        destroy().trying_to(format_args!("destroy the key {key:?}"))
    }

    /// Leaves nothing of it.
    pub fn remove(&self, name: &VolumeName) -> io::Result<()> {
        self.destroy(name)?;
        let remains = remains_of(&self.path(name)?);
        if_there(fs::remove_file(&remains).and_then(|()| sync_folder_of(&remains))).map(drop)
    }
}

/// Returns whether there is such a file.
fn overwrite(path: &Path) -> io::Result<bool> {
    let Some(mut file) = if_there(File::options().write(true).open(path))? else {
        return Ok(false);
    };
    file.write_all(&[0; KEY_BYTES])?;
    file.sync_all().map(|()| true)
}

/// A power cut leaves the whole key or none.
fn store_new_key(path: &Path) -> io::Result<()> {
    let mut key = [0; KEY_BYTES];
    if getrandom(&mut key, GetRandomFlags::empty())? < KEY_BYTES {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    sync_folder_of(folder)?;
    let draft = draft_of(path);
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&key)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    sync_folder_of(path)
}

fn draft_of(key: &Path) -> PathBuf {
    key.with_added_extension("new")
}

fn remains_of(key: &Path) -> PathBuf {
    key.with_added_extension("destroyed")
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// The decrypted device, if the volume is open.
pub fn mapping(name: &VolumeName) -> io::Result<Option<PathBuf>> {
    let path = Path::new("/dev/mapper").join(mapping_name(name));
    Ok((name.encrypted && path.try_exists()?).then_some(path))
}

/// Follows the device below it.
pub fn resize(name: &VolumeName) -> io::Result<()> {
    run(cryptsetup("resize --disable-keyring").arg(mapping_name(name))).map(drop)
}

/// Takes the key out of the kernel. Fails as busy if the device is in use.
pub fn close(name: &VolumeName) -> io::Result<()> {
    if mapping(name)?.is_some() {
        run(cryptsetup("close").arg(mapping_name(name)))
            .map_err(|error| io::Error::new(io::ErrorKind::ResourceBusy, error))?;
    }
    Ok(())
}

fn mapping_name(name: &VolumeName) -> String {
    format!("holystone-{}", name.stem())
}

fn cryptsetup(words: &str) -> Command {
    let mut command = Command::new("cryptsetup");
    // In a pod it would wait for ever for the node's udev.
    command.env("DM_DISABLE_UDEV", "1").args(words.split_whitespace());
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_missing_does_not_count_as_destroyed() {
        let folder = tempfile::tempdir().unwrap();
        let keys = Keys { folder: Some(folder.path().to_owned()) };
        let name: VolumeName = "pvc-1.block.luks".parse().unwrap();
        let destroy = || keys.destroy(&name).and_then(|()| keys.was_destroyed(&name)).unwrap();
        assert!(!destroy());
        let key = keys.path(&name).unwrap();
        store_new_key(&key).unwrap();
        assert!(destroy() && destroy(), "the second is after a crash");
        assert_eq!(fs::read(remains_of(&key)).unwrap(), [0; KEY_BYTES]);
        keys.remove(&name).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
