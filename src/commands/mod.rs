//! The commands, one file each.

mod agent;
pub mod completions;
mod controller;
mod crds;
mod disk;
mod erase;
mod handback;
mod inspect;
mod pause;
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
    Agent(agent::Args),
    /// Run the cluster-wide controllers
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
    /// End a volume's undo period now, or try a failed reclaim again
    Reclaim(reclaim::Args),
    /// Stop all destruction in the cluster
    Pause(pause::PauseArgs),
    /// Let destruction go on after a pause
    Resume(pause::ResumeArgs),
    /// Decide what becomes of a disk
    Disk(disk::Args),
    /// Empty a folder or erase a device, with no cluster
    Erase(erase::Args),
    /// Identify the volume of an inspection pod
    #[command(hide = true)]
    Inspect(inspect::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Say what a switch-over from the static provisioner would do
    Preflight(preflight::Args),
    /// Prepare the cluster for an uninstall
    Handback(handback::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        let done = match self {
            Self::Agent(args) => block_on(agent::run(args)),
            Self::Controller(args) => block_on(controller::run(args)),
            Self::Restore(args) => block_on(restore::run(args)),
            Self::Replace(args) => block_on(replace::run(args)),
            Self::Reclaim(args) => block_on(reclaim::run(args)),
            Self::Pause(args) => block_on(pause::pause(args)),
            Self::Resume(args) => block_on(pause::resume(args)),
            Self::Disk(args) => block_on(disk::run(args)),
            Self::Erase(args) => erase::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Crds => crds::run(),
            Self::Status(args) => return block_on(status::run(args)),
            Self::Why(args) => return block_on(why::run(args)),
            Self::Records(args) => return block_on(records::run(args)),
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
