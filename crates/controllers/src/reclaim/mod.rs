//! `reclaim`: holds a released volume for its undo period, then has it emptied or deleted.
//!
//! [`plan`] decides for a volume and [`claims::plan`] for a claim. The rest of the folder watches, gathers their
//! views and carries their plans out.

pub mod claims;
#[cfg(test)]
mod fixtures;
mod inspection;
mod note;
mod nudge;
mod plan;
mod pod;
mod recycler;
mod run;
mod settings;
mod stock;
mod template;
mod view;

pub use plan::plan;
pub use plan::pod_result::has_stopped;
pub(crate) use pod::push;
pub use recycler::recycler_name;
pub use run::run;
pub use settings::{Flags, Settings};
pub use template::Template;
pub(crate) use template::parse_manifest;
pub use view::{Site, View};
