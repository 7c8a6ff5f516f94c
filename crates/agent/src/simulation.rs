//! For the simulator, which runs the agent on a machine of its own.

use holystone_runtime::{Context, Queue};

use crate::Settings;
use crate::agent::Agent;
pub use crate::config::{Config, Files};
pub use crate::discovery::SCAN;
pub use crate::host::{Host, Sighting};
pub use crate::inventory::{Entry, Inventory};
pub use crate::job::Job;
pub use crate::tasks::{Ending, Reporter, Task, Work};

/// `host` gets the queue to which it adds [`SCAN`] when a disk comes or goes.
pub async fn run(
    settings: Settings,
    context: Context,
    config: Config,
    host: impl FnOnce(Queue) -> Box<dyn Host>,
) {
    Agent::new(settings, context, config, host).work().await;
}
