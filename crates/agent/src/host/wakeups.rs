//! Asks for a scan when a disk folder or its mounts change. Without this the periodic scan still finds everything.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use holystone_erase::mountinfo;
use holystone_runtime::Queue;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::SCAN;

/// Changes come in bursts, such as a folder being made and then mounted on.
const DELAY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Wakeups(Option<Arc<Watches>>);

struct Watches {
    inotify: OwnedFd,
    folders: Mutex<HashSet<PathBuf>>,
    /// Apart from the folders', since a watch for one replaces any other on the same folder.
    root_inotify: OwnedFd,
    /// The `LocalDisk` that each watch of a root is for.
    roots: Mutex<HashMap<i32, String>>,
}

impl Wakeups {
    pub fn start(queue: Queue, disk_queue: Queue) -> Self {
        let start = || -> io::Result<_> {
            let new = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            let (folders, roots) = Default::default();
            let watches =
                Arc::new(Watches { inotify: new()?, folders, root_inotify: new()?, roots });
            let (listener, table, mounts) =
                (watches.clone(), File::open("/proc/self/mountinfo")?, mounts());
            std::thread::Builder::new()
                .name("wakeups".into())
                .spawn(move || listener.listen(&table, mounts, &queue, &disk_queue))?;
            Ok(watches)
        };
        Self(
            start()
                .inspect_err(|error| {
                    tracing::warn!("disks are found only by the periodic scan: {error}")
                })
                .ok(),
        )
    }

    /// Call it before each scan: a watch is lost when its folder is replaced or mounted over.
    pub fn watch(&self, folder: &Path) {
        let Some(watches) = &self.0 else { return };
        watches.folders.lock().insert(folder.canonicalize().unwrap_or_else(|_| folder.to_owned()));
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        // If the folder is not there yet, the nearest one above it shows its coming.
        folder
            .ancestors()
            .find_map(|folder| inotify::add_watch(&watches.inotify, folder, changes).ok());
    }

    /// Wakes the disk once, at the next change of its root's owner, mode or extended attributes.
    pub fn watch_root(&self, root: &Path, disk: &str) {
        let Some(watches) = &self.0 else { return };
        let once = WatchFlags::ATTRIB | WatchFlags::ONESHOT | WatchFlags::ONLYDIR;
        if let Ok(watch) = inotify::add_watch(&watches.root_inotify, root, once) {
            watches.roots.lock().insert(watch, disk.to_owned());
        }
    }
}

impl Watches {
    /// A mount raises no inotify event; the kernel marks the mount table instead, and polling it clears the mark.
    fn listen(
        &self,
        table: &File,
        mut known: HashSet<(PathBuf, u64, u64)>,
        queue: &Queue,
        disk_queue: &Queue,
    ) {
        let mut events = [0; 4096];
        loop {
            let mut sources = [
                PollFd::new(&self.inotify, PollFlags::IN),
                PollFd::new(&self.root_inotify, PollFlags::IN),
                PollFd::new(table, PollFlags::PRI),
            ];
            let (Ok(_) | Err(Errno::INTR)) = poll(&mut sources, None) else { return };
            self.wake_changed_roots(disk_queue);
            let mut changed = false;
            while rustix::io::read(&self.inotify, &mut events).is_ok_and(|read| read > 0) {
                changed = true;
            }
            // Every pod's start changes the table, and a scan keeps each disk busy for an instant.
            if sources[2].revents().contains(PollFlags::PRI) {
                let earlier = std::mem::replace(&mut known, mounts());
                changed |= earlier.symmetric_difference(&known).any(|(at, ..)| self.concerns(at));
            }
            if changed {
                queue.add_after(SCAN, DELAY);
            }
        }
    }

    fn wake_changed_roots(&self, disk_queue: &Queue) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.root_inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if let Some(disk) = self.roots.lock().remove(&event.wd()) {
                disk_queue.add(disk);
            }
        }
    }

    fn concerns(&self, mount_point: &Path) -> bool {
        self.folders
            .lock()
            .iter()
            .any(|folder| mount_point.starts_with(folder) || folder.starts_with(mount_point))
    }
}

fn mounts() -> HashSet<(PathBuf, u64, u64)> {
    mountinfo::read()
        .into_iter()
        .flatten()
        .map(|mount| (mount.mount_point, mount.id, mount.device))
        .collect()
}
