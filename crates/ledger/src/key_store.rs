//! Where a writer keeps its private key. It is never in an API object, so no other node can read it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use holystone_api::duration;
use jiff::Timestamp;

use crate::chain::{Handover, Head};
use crate::signing::Key;

/// The key to sign with, and the old key's consent if the chain has yet to pass to it.
pub type Signer = (Arc<Key>, Option<Handover>);

/// A key in a file on the node.
#[derive(Clone)]
pub struct KeyFile {
    pub path: PathBuf,
    pub rotate_after: Duration,
}

impl KeyFile {
    /// The old key stays until the head has the new one, so a crash at any point can still hand over.
    /// With no `now`, it starts no rotation.
    pub fn signer(&self, head: Option<&Head>, now: Option<Timestamp>) -> io::Result<Signer> {
        let next_path = self.path.with_added_extension("next");
        let is_in_force = |key: &Key| head.is_some_and(|head| head.public_key == key.public);
        if let Some(next) = read(&next_path)?.filter(is_in_force) {
            fs::rename(&next_path, &self.path)?;
            return Ok((next.into(), None));
        }
        let key = read_or_make(&self.path)?;
        let age = head.zip(now).map(|(head, now)| duration::between(head.key_since, now));
        if !is_in_force(&key) || age.is_none_or(|age| age < self.rotate_after) {
            return Ok((key.into(), None));
        }
        let next = read_or_make(&next_path)?;
        let handover = Handover::new(&key, &next)?;
        Ok((next.into(), Some(handover)))
    }
}

fn read(path: &Path) -> io::Result<Option<Key>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        document => Key::from_pkcs8(&document?).map(Some),
    }
}

/// Only agents keep keys in files.
#[cfg(not(unix))]
fn read_or_make(_: &Path) -> io::Result<Key> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The key is on disk before it signs anything.
#[cfg(unix)]
fn read_or_make(path: &Path) -> io::Result<Key> {
    use std::fs::{DirBuilder, File};
    use std::io::Write;
    use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

    if let Some(key) = read(path)? {
        return Ok(key);
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (document, unfinished) = (Key::generate_pkcs8()?, path.with_added_extension("new"));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    file.write_all(&document)?;
    file.sync_all()?;
    fs::rename(unfinished, path)?;
    File::open(folder)?.sync_all()?;
    Key::from_pkcs8(&document)
}
