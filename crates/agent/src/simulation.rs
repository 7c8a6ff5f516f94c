//! For the simulator, which runs the agent on a machine of its own.

pub use crate::config::{Config, Files};
pub use crate::host::inventory::{Entry, Inventory};
pub use crate::host::tasks::{Ending, Reporter, Task, Work};
pub use crate::host::{Host, SCAN, Sighting};
pub use crate::job::Job;
pub use crate::run::run_on as run;
