//! Asks for a scan when a disk folder or its mounts change. Without this the periodic scan still finds everything.

use std::collections::HashSet;
use std::fs::File;
use std::io;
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

pub struct Wakeups(Option<Arc<Watches>>);

struct Watches {
    inotify: OwnedFd,
    folders: Mutex<HashSet<PathBuf>>,
}

impl Wakeups {
    pub fn start(queue: Queue) -> Self {
        let start = || -> io::Result<_> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let watches = Arc::new(Watches { inotify, folders: Mutex::default() });
            let (listener, table, mounts) =
                (watches.clone(), File::open("/proc/self/mountinfo")?, mounts());
            std::thread::Builder::new()
                .name("wakeups".into())
                .spawn(move || listener.listen(&table, mounts, &queue))?;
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
}

impl Watches {
    /// A mount raises no inotify event; the kernel marks the mount table instead, and polling it clears the mark.
    fn listen(&self, table: &File, mut known: HashSet<(PathBuf, u64, u64)>, queue: &Queue) {
        let mut events = [0; 4096];
        while let Ok(_) | Err(Errno::INTR) = poll(
            &mut [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(table, PollFlags::PRI)],
            None,
        ) {
            let mut changed = false;
            while rustix::io::read(&self.inotify, &mut events).is_ok_and(|read| read > 0) {
                changed = true;
            }
            // Every pod's start changes the table, and a scan keeps each disk busy for an instant.
            let earlier = std::mem::replace(&mut known, mounts());
            if changed
                || earlier
                    .symmetric_difference(&known)
                    .any(|(mount_point, ..)| self.concerns(mount_point))
            {
                queue.add_after(SCAN, DELAY);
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
