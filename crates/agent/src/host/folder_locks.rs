//! Keeps a second agent, as during an upgrade, off the disk folders until this one has ended.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Default)]
pub struct FolderLocks(HashMap<(u64, u64), File>);

impl FolderLocks {
    /// Locks these folders and lets go of any other. The error is one that another agent has.
    pub fn hold<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) -> Result<(), &'a Path> {
        let mut earlier = std::mem::take(&mut self.0);
        for path in folders {
            // One that cannot be opened or locked is for the scan to report, and the eraser has locks of its own.
            let Ok(folder) = File::open(path.join(".")) else { continue };
            let Ok(key) = folder.metadata().map(|metadata| (metadata.dev(), metadata.ino())) else {
                continue;
            };
            if let Some(held) = earlier.remove(&key) {
                self.0.insert(key, held);
            } else if !self.0.contains_key(&key) {
                if matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
                    self.0.extend(earlier);
                    return Err(path);
                }
                self.0.insert(key, folder);
            }
        }
        Ok(())
    }
}
