//! The commands, one file each.

mod controller;
mod crds;
mod erase;
mod pause;
mod reclaim;
mod replace;
mod restore;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the cluster-wide controllers
    Controller(controller::Args),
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
    /// Empty a folder or erase a device, with no cluster
    Erase(erase::Args),
    /// Print the CustomResourceDefinitions
    Crds,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Controller(args) => block_on(controller::run(args)),
            Self::Restore(args) => block_on(restore::run(args)),
            Self::Replace(args) => block_on(replace::run(args)),
            Self::Reclaim(args) => block_on(reclaim::run(args)),
            Self::Pause(args) => block_on(pause::pause(args)),
            Self::Resume(args) => block_on(pause::resume(args)),
            Self::Erase(args) => erase::run(args),
            Self::Crds => crds::run(),
        }
    }
}

/// One thread is enough: the work waits on the API server, and whatever touches a disk has threads of its own.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A thread that hangs on a dead disk must not keep the process alive.
    runtime.shutdown_background();
    result
}
