//! Gives a claim that was made again the volume of its predecessor, where `rebind: same-name` asks for that.
//!
//! `plan` decides which claims get one. The swap is the one of `holystone restore --swap`.

mod live;
mod plan;
mod run;
#[cfg(test)]
mod tests;

pub(crate) use plan::too_old_at;
pub use plan::{belonging_with, is_annotated};
pub use run::run;
