//! The plain folders that stand in for local-path-provisioner's, on a Linux node.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use holystone_api::Wait;
use holystone_api::disk::LocalDisk;
use holystone_api::local_path::{Folder, Setup};
use holystone_api::reason::Reason;
use holystone_erase::Control;
use holystone_runtime::Error;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::found::{Found, Unseen};
use super::link::OWN_FILES;
use super::look::Look;
use super::probe::Prober;
use super::recognition::Known;
use super::scan::Scan;

/// What is at a folder's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtPath {
    Nothing,
    Empty,
    Data,
}

#[derive(Clone, Default)]
pub struct Folders {
    /// At the same path in the agent as on the node.
    bases: Vec<PathBuf>,
    node_proc: PathBuf,
    prober: Prober,
}

/// A folder's path, which is strictly below its base.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub base: PathBuf,
    parents: PathBuf,
    name: PathBuf,
}

impl Folders {
    pub fn new(bases: Vec<PathBuf>, node_proc: &Path) -> Self {
        Self { bases, node_proc: node_proc.to_owned(), prober: Prober::default() }
    }

    /// `None` for a path that is not strictly below a base folder, or that has one in it.
    pub fn site(&self, path: &str) -> Option<Site> {
        let path = Path::new(path);
        if path.components().any(|part| part == Component::ParentDir)
            || self.bases.iter().any(|base| base.starts_with(path))
        {
            return None;
        }
        let around = self.bases.iter().filter(|base| path.starts_with(base));
        let base = around.max_by_key(|base| base.components().count())?;
        let below = path.strip_prefix(base).ok()?;
        Some(Site {
            base: base.clone(),
            parents: below.parent()?.into(),
            name: below.file_name()?.into(),
        })
    }

    /// A folder that has not been noted counts as its own.
    pub async fn look(&self, site: &Site, disk: &LocalDisk) -> (Look, Option<AtPath>) {
        let (site, own) = (site.clone(), disk.clone());
        let look = self.prober.run(&disk.spec.path, move || site.look(&own)).await;
        let look = look.unwrap_or_else(|error| Err(error.to_string()));
        look.map_or_else(|cause| (Look::failed(&cause), None), |(look, at)| (look, Some(at)))
    }

    /// The kubelet's folder does not show a pod that has a `hostPath` volume.
    pub async fn container(&self, path: &str) -> Result<Option<Wait>, Error> {
        let (folder, proc) = (PathBuf::from(path), self.node_proc.clone());
        let look = move || holystone_node::is_in_a_container(&folder, &proc);
        Ok(match self.prober.run(path, look).await? {
            Ok(false) => None,
            Ok(true) => Some(Reason::InUse.wait("a container still has the folder mounted")),
            Err(cause) => {
                Some(Reason::InUse.wait(format!(
                    "cannot tell whether a container has the folder mounted: {cause}"
                )))
            }
        })
    }

    pub async fn make(&self, site: &Site, folder: &Folder) -> Result<(), Error> {
        let folder = folder.clone();
        self.change(site, "made", move |site| site.make(&folder)).await
    }

    /// Never a folder that has anything in it.
    pub async fn remove(&self, site: &Site, folder: &Folder) -> Result<(), Error> {
        let folder = folder.clone();
        self.change(site, "removed", move |site| site.remove(&folder)).await
    }

    async fn change(
        &self,
        site: &Site,
        done: &str,
        change: impl FnOnce(&Site) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let (site, path) = (site.clone(), site.path().display().to_string());
        self.prober.run(&path, move || change(&site)).await?.map_err(|error| Error::Unknown {
            what: format!("the state of {path:?}"),
            cause: format!("it cannot be {done}: {error}"),
        })
    }
}

impl Site {
    fn path(&self) -> PathBuf {
        self.base.join(&self.parents).join(&self.name)
    }

    /// No link below the base is followed: a tenant may have left one.
    fn open_parent(&self, makes_it: bool) -> Result<OwnedFd, Errno> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut folder = rustix::fs::open(&self.base, flags, Mode::empty())?;
        for name in &self.parents {
            if makes_it {
                match rustix::fs::mkdirat(&folder, name, Mode::from(0o755)) {
                    Err(Errno::EXIST) => {}
                    made => made.and_then(|()| rustix::fs::fsync(&folder))?,
                }
            }
            folder = open_in(&folder, Path::new(name))?;
        }
        Ok(folder)
    }

    fn look(&self, disk: &LocalDisk) -> Result<(Look, AtPath), String> {
        File::open(self.base.join(".")).map_err(|error| {
            format!("the agent cannot open the base folder {:?}: {error}", self.base)
        })?;
        let (mut look, at) = match self.open_parent(false).and_then(|it| open_in(&it, &self.name)) {
            Ok(_) => {
                let path = self.path();
                let (found, ..) = Found::at(&path).map_err(|unseen| unseen.cause().to_owned())?;
                let is_empty =
                    holystone_erase::is_clean(&path, Some(&found.numbered_id), &Control::default());
                let at = if is_empty.map_err(|error| error.to_string())? {
                    AtPath::Empty
                } else {
                    AtPath::Data
                };
                let is_own = match Folder::of(disk) {
                    Some(folder) if !folder.is_noted => Ok(()),
                    _ => Known::of(disk).confirm(&found, &Scan::default()),
                };
                let size = is_own.map(|()| found.size);
                (Look { found: Some(found), ..Look::bare(size) }, at)
            }
            Err(Errno::NOENT) => {
                let cause =
                    format!("it does not exist, or the disk of {:?} is not mounted", self.base);
                (Look::bare(Err(Unseen::Missing(cause))), AtPath::Nothing)
            }
            Err(Errno::LOOP | Errno::NOTDIR) => return Err("a link or a file is in its way".into()),
            Err(error) => return Err(io::Error::from(error).to_string()),
        };
        if matches!(look.size, Err(Unseen::Missing(_))) {
            look.attached_as = self.unmounted_device(disk)?;
        }
        Ok((look, at))
    }

    /// The device that the folder was on, if that is attached but does not hold the base folder.
    fn unmounted_device(&self, disk: &LocalDisk) -> Result<Option<String>, String> {
        let device = Known::of(disk).identifiers().of_device_below();
        let holds_base = || {
            Found::at(&self.base)
                .is_ok_and(|(base, ..)| base.identifiers.of_device_below() == device)
        };
        if device == Default::default() || holds_base() {
            return Ok(None);
        }
        let name = holystone_erase::find_device(&device).map_err(|error| error.to_string())?;
        Ok(name.map(|name| format!("/dev/{name}")))
    }

    /// It gets its name only when it has its mode, so a crash leaves no folder that its pod cannot write to.
    fn make(&self, folder: &Folder) -> io::Result<()> {
        let (parent, draft) = (self.open_parent(true)?, draft_name(folder));
        if folder.terms.setup == Setup::OpenInPrivateParent {
            rustix::fs::fchmod(&parent, Mode::from(0o700))?;
        }
        match rustix::fs::mkdirat(&parent, &draft, Mode::from(0o700)) {
            Err(Errno::EXIST) => {}
            made => made?,
        }
        rustix::fs::fchmod(open_in(&parent, &draft)?, Mode::from(0o777))?;
        // Not every filesystem knows the flag. Without it, too, only an empty folder is replaced.
        match rustix::fs::renameat_with(
            &parent,
            &draft,
            &parent,
            &self.name,
            RenameFlags::NOREPLACE,
        ) {
            Err(Errno::INVAL) => rustix::fs::renameat(&parent, &draft, &parent, &self.name)?,
            renamed => renamed?,
        }
        Ok(rustix::fs::fsync(&parent)?)
    }

    fn remove(&self, folder: &Folder) -> io::Result<()> {
        for name in [&draft_name(folder), &self.name] {
            match self
                .open_parent(false)
                .and_then(|it| rustix::fs::unlinkat(it, name, AtFlags::REMOVEDIR))
            {
                // A mount point is its admin's to remove.
                Err(Errno::NOENT | Errno::NOTEMPTY | Errno::BUSY) => {}
                removed => removed?,
            }
        }
        Ok(())
    }
}

fn open_in(folder: &OwnedFd, name: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(
        folder,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn draft_name(folder: &Folder) -> PathBuf {
    format!("{OWN_FILES}{}", holystone_api::names::digest(&[&folder.volume])).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use holystone_api::disk::DiskSpec;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_path_strictly_below_a_base_has_a_site() {
        let folders = Folders::new(vec!["/opt/a".into(), "/opt/a/x/inner".into()], Path::new(""));
        let base = |path| folders.site(path).map(|site| site.base);
        assert_eq!(base("/opt/a/ns/pv/"), Some("/opt/a".into()));
        assert_eq!(base("/opt/a/x/inner/pv"), Some("/opt/a/x/inner".into()));
        for path in
            ["", "/", "/opt/a", "/opt/a/.", "/opt/ab/pv", "/opt/a/../b", "/opt/a/x", "opt/a/pv"]
        {
            assert_eq!(base(path), None, "{path}");
        }
    }

    #[test]
    fn a_folder_is_made_open_is_removed_only_when_empty_and_is_not_reached_by_a_link() {
        let base = tempfile::tempdir().unwrap();
        let folders = Folders::new(vec![base.path().into()], Path::new(""));
        let site = |path| folders.site(base.path().join(path).to_str().unwrap()).unwrap();
        let spec = DiskSpec::new("n1", Folder::identity("pv"), "", "", "");
        let disk: LocalDisk =
            serde_json::from_value(json!({ "metadata": {}, "spec": spec })).unwrap();
        let mut folder = Folder::of(&disk).unwrap();
        folder.terms.setup = Setup::OpenInPrivateParent;
        let at = |path| site(path).look(&disk).map(|(_, at)| at);
        let mode = |path| base.path().join(path).metadata().unwrap().permissions().mode() & 0o777;

        assert_eq!(at("ns/pv"), Ok(AtPath::Nothing));
        site("ns/pv").make(&folder).unwrap();
        assert_eq!((at("ns/pv"), mode("ns/pv"), mode("ns")), (Ok(AtPath::Empty), 0o777, 0o700));

        std::os::unix::fs::symlink(base.path(), base.path().join("ns/pv/link")).unwrap();
        site("ns/pv").remove(&folder).unwrap();
        assert_eq!(at("ns/pv"), Ok(AtPath::Data));
        assert!(at("ns/pv/link").is_err() && at("ns/pv/link/ns").is_err());
        assert!(site("ns/pv/link/new").make(&folder).is_err() && !base.path().join("new").exists());

        std::fs::remove_file(base.path().join("ns/pv/link")).unwrap();
        site("ns/pv").remove(&folder).unwrap();
        assert_eq!(at("ns/pv"), Ok(AtPath::Nothing));
    }
}
