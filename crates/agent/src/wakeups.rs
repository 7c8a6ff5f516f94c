//! Asks for a scan when a disk folder or the mount table changes. Without these the periodic scan still finds all.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holystone_runtime::Queue;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::discovery;

/// Changes come in bursts, such as a folder being made and then mounted on.
const DELAY: Duration = Duration::from_millis(20);

pub struct Wakeups(Option<Arc<OwnedFd>>);

impl Wakeups {
    pub fn start(queue: Queue) -> Self {
        let start = || -> io::Result<_> {
            let folders = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
            let (watched, mounts) = (folders.clone(), File::open("/proc/self/mountinfo")?);
            std::thread::Builder::new()
                .name("wakeups".into())
                .spawn(move || listen(&watched, &mounts, &queue))?;
            Ok(folders)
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
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        if let Some(folders) = &self.0 {
            // If the folder is not there yet, the nearest one above it shows its coming.
            folder.ancestors().find_map(|folder| inotify::add_watch(folders, folder, changes).ok());
        }
    }
}

fn listen(folders: &OwnedFd, mounts: &File, queue: &Queue) {
    let mut events = [0; 4096];
    // A mount raises no inotify event; the kernel marks the mount table instead, and polling it clears the mark.
    while let Ok(_) | Err(Errno::INTR) =
        poll(&mut [PollFd::new(folders, PollFlags::IN), PollFd::new(mounts, PollFlags::PRI)], None)
    {
        while rustix::io::read(folders, &mut events).is_ok_and(|read| read > 0) {}
        queue.add_after(discovery::SCAN, DELAY);
    }
}
