//! One parallel pass over a tree.
//!
//! A thread hands work to a short queue when there is room, and otherwise does it itself, so
//! memory and descriptors stay bounded. Whoever finishes last with a folder removes it.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use super::deep;
use super::entries::{Entry, read_some};
use super::remover::{Removal, Remover, explain};
use crate::Result;
use crate::error::Context;
use crate::target::reopen;

/// More than there are cores on a small node: removal mostly waits for the disk.
const MOST_THREADS: u64 = 8;
const GREATEST_DEPTH: u64 = 12;
/// The agent runs several erasures beside its other work, so each takes only this share of the
/// process's descriptors.
const SHARE_OF_DESCRIPTORS: u64 = 4;
/// Memory for entries that are sorted together.
const BATCH_BYTES: usize = 1 << 20;
/// Subfolders are held in memory at every level while one of them is emptied, so few at a time.
const BATCH_FOLDERS: usize = 256;
const FILES_PER_TASK: usize = 1024;

/// How much of a tree is open at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    threads: usize,
    /// Every level down to here keeps a descriptor open. Deeper ones are left to [`deep`].
    depth: usize,
}

impl Limits {
    pub const SMALLEST: Self = Self { threads: 1, depth: 0 };

    pub fn within_descriptor_limit() -> Self {
        let budget = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE_OF_DESCRIPTORS;
        // A thread and its queued task each keep a folder open with all of its ancestors.
        let threads = (budget / (2 * (GREATEST_DEPTH + 1))).clamp(1, MOST_THREADS);
        let depth = (budget / 2).saturating_sub(1).min(GREATEST_DEPTH);
        Self { threads: threads as usize, depth: depth as usize }
    }
}

struct Folder {
    fd: OwnedFd,
    /// How many more levels may be kept open.
    levels_left: usize,
    parent: Option<(Arc<Folder>, CString)>,
    /// Only folders hold senders, so the queue closes when the last folder is finished.
    queue: SyncSender<Task>,
}

enum Task {
    Empty(Arc<Folder>),
    Remove(Arc<Folder>, Vec<Entry>),
}

pub fn run(root: BorrowedFd, limits: Limits, remover: &Remover) -> Result<()> {
    let fd = reopen(root, OFlags::RDONLY).trying_to("list the folder")?;
    let (queue, tasks) = sync_channel(limits.threads);
    let tasks = Mutex::new(tasks);
    std::thread::scope(|scope| {
        for _ in 1..limits.threads {
            // Without the thread it only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || serve(&tasks, remover));
        }
        let top = Folder { fd, levels_left: limits.depth, parent: None, queue };
        perform(Task::Empty(Arc::new(top)), remover);
        serve(&tasks, remover);
    });
    remover.result()
}

fn serve(tasks: &Mutex<Receiver<Task>>, remover: &Remover) {
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok(task) = next() {
        perform(task, remover);
    }
}

fn share(queue: &SyncSender<Task>, task: Task, remover: &Remover) {
    if let Err(TrySendError::Full(task) | TrySendError::Disconnected(task)) = queue.try_send(task) {
        perform(task, remover);
    }
}

fn perform(task: Task, remover: &Remover) {
    let (result, folder) = match task {
        Task::Empty(folder) => (empty(&folder, remover), folder),
        Task::Remove(folder, files) => (remove_files(&folder, files, remover), folder),
    };
    remover.record(result);
    remover.record(leave(folder, remover));
}

fn empty(folder: &Arc<Folder>, remover: &Remover) -> Result<()> {
    loop {
        remover.proceed()?;
        let (mut files, subfolders) = read_batch(folder.fd.as_fd())
            .map_err(|errno| explain("list", folder.fd.as_fd(), c".", errno))?;
        if files.is_empty() && subfolders.is_empty() {
            return Ok(());
        }
        // Neighbouring inodes share a block on disk, while a listing comes in hash order.
        files.sort_unstable_by_key(|file| file.inode);
        let mut files = files.into_iter();
        while files.len() > FILES_PER_TASK {
            let task = Task::Remove(folder.clone(), files.by_ref().take(FILES_PER_TASK).collect());
            share(&folder.queue, task, remover);
        }
        remove_files(folder, files, remover)?;
        for subfolder in subfolders {
            descend(folder, subfolder.name, remover)?;
        }
    }
}

/// The next files and the next subfolders.
fn read_batch(folder: BorrowedFd) -> rustix::io::Result<(Vec<Entry>, Vec<Entry>)> {
    let (mut files, mut subfolders, mut bytes) = (Vec::new(), Vec::new(), 0);
    while bytes < BATCH_BYTES && subfolders.len() < BATCH_FOLDERS {
        let entries = read_some::<{ 16 << 10 }>(folder)?;
        if entries.is_empty() {
            break;
        }
        for entry in entries {
            bytes += size_of::<Entry>() + entry.name.count_bytes().next_multiple_of(32);
            if entry.is_folder { &mut subfolders } else { &mut files }.push(entry);
        }
    }
    Ok((files, subfolders))
}

fn remove_files(
    folder: &Arc<Folder>,
    files: impl IntoIterator<Item = Entry>,
    remover: &Remover,
) -> Result<()> {
    for file in files {
        if remover.remove(folder.fd.as_fd(), &file.name, false)? == Removal::Occupied {
            descend(folder, file.name, remover)?;
        }
    }
    Ok(())
}

fn descend(parent: &Arc<Folder>, name: CString, remover: &Remover) -> Result<()> {
    let Some(fd) = remover.enter(parent.fd.as_fd(), &name)? else { return Ok(()) };
    if parent.levels_left == 0 {
        deep::empty(fd, remover)?;
        return remover.remove(parent.fd.as_fd(), &name, true).map(drop);
    }
    let (levels_left, queue) = (parent.levels_left - 1, parent.queue.clone());
    let child = Folder { fd, levels_left, parent: Some((parent.clone(), name)), queue };
    share(&parent.queue, Task::Empty(Arc::new(child)), remover);
    Ok(())
}

/// Removes the folder if nobody else is at work in it, and likewise its ancestors. One that turns
/// out not to be empty is left for the next sweep.
fn leave(mut folder: Arc<Folder>, remover: &Remover) -> Result<()> {
    while let Some(Folder { fd, parent: Some((parent, name)), .. }) = Arc::into_inner(folder) {
        drop(fd);
        remover.remove(parent.fd.as_fd(), &name, true)?;
        folder = parent;
    }
    Ok(())
}
