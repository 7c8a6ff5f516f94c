//! A disk folder's link to a device, and how it is made to lead nowhere while it would lead a pod to the wrong disk.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

/// How the names of Holystone's own files in a disk folder start.
pub const OWN_FILES: &str = ".holystone-";
/// Added to the link's target. Nothing lies below a device, so the kubelet then finds nothing.
const BLOCKED: &str = "holystone-wrong-disk";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    /// As it was before it was blocked. `None` if the entry is no link.
    target: Option<PathBuf>,
    pub is_blocked: bool,
}

impl Link {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut target = match std::fs::read_link(path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Ok(Self::default()),
            target => target?,
        };
        let is_blocked = target.ends_with(BLOCKED) && target.pop();
        Ok(Self { target: Some(target), is_blocked })
    }

    /// A path to the entry's disk, whether or not the link is blocked.
    pub fn follow(&self, path: &Path) -> PathBuf {
        match (&self.target, path.parent()) {
            (Some(target), Some(folder)) if self.is_blocked => folder.join(target),
            _ => path.to_owned(),
        }
    }

    /// The kernel's name by which the entry leads to its device, if it does. Those are dealt anew at each boot.
    pub fn kernel_name<'a>(&'a self, host_path: &'a str) -> Option<&'a Path> {
        let path = self.target.as_deref().unwrap_or(Path::new(host_path));
        (path.parent() == Some(Path::new("/dev"))).then_some(path)
    }

    /// udev owns the links in /dev.
    pub fn can_be_blocked(&self, host_path: &str) -> bool {
        self.target.is_some() && !Path::new(host_path).starts_with("/dev")
    }

    /// Changes nothing if somebody has changed the link since it was read.
    pub fn set_blocked(&self, path: &Path, is_blocked: bool) -> io::Result<()> {
        let Some(target) = &self.target else { return Ok(()) };
        if Self::read(path)? != *self {
            return Ok(());
        }
        let new = path.with_file_name(format!("{OWN_FILES}link"));
        let _ = std::fs::remove_file(&new);
        let target = if is_blocked { target.join(BLOCKED) } else { target.clone() };
        std::os::unix::fs::symlink(target, &new)?;
        let exchange = || renameat_with(CWD, &new, CWD, path, RenameFlags::EXCHANGE);
        exchange()?;
        if Self::read(&new)? != *self {
            exchange()?;
        }
        std::fs::remove_file(new)
    }
}

/// Makes `path` a link to `target`, or with `None` removes the link. Returns whether that changed anything.
pub fn set(path: &Path, target: Option<&Path>) -> io::Result<bool> {
    match std::fs::read_link(path) {
        Ok(old) if Some(&*old) == target => return Ok(false),
        Ok(_) => std::fs::remove_file(path)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    target.map_or(Ok(()), |target| std::os::unix::fs::symlink(target, path)).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_link_leads_only_the_agent_to_its_target_and_can_be_put_back() {
        let folder = tempfile::tempdir().unwrap();
        let (path, device) = (folder.path().join("a"), folder.path().join("device"));
        std::fs::write(&device, "").unwrap();
        std::os::unix::fs::symlink("device", &path).unwrap();
        let open = Link::read(&path).unwrap();
        open.set_blocked(&path, true).unwrap();
        let blocked = Link::read(&path).unwrap();
        assert!(blocked.is_blocked && !path.exists() && blocked.follow(&path) == device);
        blocked.set_blocked(&path, false).unwrap();
        assert_eq!(std::fs::read_link(&path).unwrap(), Path::new("device"));

        std::fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("mended", &path).unwrap();
        open.set_blocked(&path, true).unwrap();
        assert_eq!(std::fs::read_link(&path).unwrap(), Path::new("mended"));
    }
}
