//! The StatefulSet controller, which replaces the stock one.
//!
//! [`plan`] decides; [`run`] watches and writes. The view of a set and its names serve other controllers too.

mod ordinals;
mod plan;
mod run;
mod set;
mod template;

pub use ordinals::WantedOrdinals;
pub use plan::{Plan, Reason, Revision, Task, View, WAITING, plan};
pub use run::run;
pub use set::*;
pub use template::Template;
