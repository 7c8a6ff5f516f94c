//! The user's cache of fetched programs, which several processes may fill at once.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(super) fn root() -> Result<PathBuf> {
    let configured =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = configured.or_else(|| env::home_dir().map(|home| home.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("holystone-lab"))
}

/// Waits for the lock of that name, which is held until the file is dropped.
fn lock(name: &str) -> Result<File> {
    let root = root()?;
    fs::create_dir_all(&root).with_context(|| format!("creating {}", root.display()))?;
    let lock = File::create(root.join(format!("{name}.lock")))?;
    lock.lock()?;
    Ok(lock)
}

/// The next [`fill`] fetches it again.
pub(super) fn forget(name: &str) -> Result<()> {
    let (_lock, folder) = (lock(name)?, root()?.join(name));
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Returns the folder of that name, which `fetch` fills if no process has yet.
pub(super) fn fill(name: &str, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = root()?.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    let _lock = lock(name)?;
    if !folder.exists() {
        eprintln!("lab: fetching {}", folder.display());
        // The folder gets its name only when complete, so an interrupted fetch is never mistaken
        // for one.
        let partial = folder.with_added_extension("partial");
        fs::create_dir_all(&partial)?;
        fetch(&partial)?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}
