//! For the simulator, which runs the agent on a machine of its own.

pub use crate::config::{Config, Files, PoolConfig, Pools};
pub use crate::host::SCAN;
pub use crate::host::scan::Entry;
pub use crate::host::simulated::{Host, Inventory, Sighting};
pub use crate::host::stores::{Change, Lookup, NotStarted, Stores};
pub use crate::host::tasks::{Ending, Reporter, Task, Work};
pub use crate::job::Job;
pub use crate::run::moves::{Carrier, Failure, OwnVolume};
pub use crate::run::{run_on as run, run_simulated};
