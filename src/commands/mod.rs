//! The commands, one file each. Those that run on a node or in a pod exist on Linux only.

#[cfg(target_os = "linux")]
mod agent;
pub mod completions;
#[cfg(target_os = "linux")]
mod controller;
mod crds;
mod disk;
#[cfg(target_os = "linux")]
mod erase;
mod handback;
#[cfg(target_os = "linux")]
mod inspect;
mod moves;
mod pause;
#[cfg(target_os = "linux")]
mod preflight;
mod reclaim;
mod records;
mod replace;
mod restore;
mod status;
mod why;

use anyhow::Result;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find this node's disks, publish them and erase released ones
    #[cfg(target_os = "linux")]
    Agent(agent::Args),
    /// Run the cluster-wide controllers
    #[cfg(target_os = "linux")]
    Controller(controller::Args),
    /// Show what is where, and what needs an admin
    Status(status::Args),
    /// Explain what an object waits for, and what to do about it
    Why(why::Args),
    /// List, verify or export what was erased
    Records(records::Args),
    /// Undo a claim's deletion
    Restore(restore::Args),
    /// Give one replica of a StatefulSet fresh volumes
    Replace(replace::Args),
    /// Take a pod's local volumes to another node or class, with their data
    Move(moves::MoveArgs),
    /// Move every local volume off a node, and say whether it can leave
    Drain(moves::DrainArgs),
    /// End a volume's undo period now, or try a failed reclaim again
    Reclaim(reclaim::Args),
    /// Stop all destruction in the cluster
    Pause(pause::PauseArgs),
    /// Let destruction go on after a pause
    Resume(pause::ResumeArgs),
    /// Decide what becomes of a disk
    Disk(disk::Args),
    /// Empty a folder or erase a device, with no cluster
    #[cfg(target_os = "linux")]
    Erase(erase::Args),
    /// Identify the volume of an inspection pod
    #[command(hide = true)]
    #[cfg(target_os = "linux")]
    Inspect(inspect::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Say what a switch-over from the static provisioner would do
    #[cfg(target_os = "linux")]
    Preflight(preflight::Args),
    /// Prepare the cluster for an uninstall
    Handback(handback::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        let done = match self {
            #[cfg(target_os = "linux")]
            Self::Agent(args) => block_on(agent::run(args)),
            #[cfg(target_os = "linux")]
            Self::Controller(args) => block_on(controller::run(args)),
            Self::Restore(args) => block_on(restore::run(args)),
            Self::Replace(args) => block_on(replace::run(args)),
            Self::Move(args) => block_on(moves::run(args)),
            Self::Drain(args) => return block_on(moves::drain(args)),
            Self::Reclaim(args) => block_on(reclaim::run(args)),
            Self::Pause(args) => block_on(pause::pause(args)),
            Self::Resume(args) => block_on(pause::resume(args)),
            Self::Disk(args) => block_on(disk::run(args)),
            #[cfg(target_os = "linux")]
            Self::Erase(args) => erase::run(args),
            #[cfg(target_os = "linux")]
            Self::Inspect(args) => inspect::run(args),
            Self::Crds => crds::run(),
            Self::Status(args) => return block_on(status::run(args)),
            Self::Why(args) => return block_on(why::run(args)),
            Self::Records(args) => return block_on(records::run(args)),
            #[cfg(target_os = "linux")]
            Self::Preflight(args) => block_on(preflight::run(args)),
            Self::Handback(args) => block_on(handback::run(args)),
            Self::Completions(args) => completions::run(args),
        };
        done.map(|()| Exit::Success)
    }
}

/// One thread is enough: the work waits on the API server, and whatever touches a disk has threads of its own.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A thread that hangs on a dead disk must not keep the process alive.
    runtime.shutdown_background();
    result
}
