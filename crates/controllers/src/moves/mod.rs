//! Takes claims to other volumes, with their data. The agents copy; this decides when, and switches.
//!
//! | Stage | What happens | The claim leads to |
//! |---|---|---|
//! | Placing | A temporary claim and pod have the scheduler find the new volumes | The old volume |
//! | Copying | The first pass, while the pods run | The old volume |
//! | Stopping | The claims are deleted but kept by a finalizer, so no pod can start with them; their pods are evicted | The old volume |
//! | Checking | The last pass and the check, once the source's agent sees no user | The old volume |
//! | Switching | Each claim is made again for its new volume. The old one is held with no end until that is bound | The new volume |
//! | Cancelling | A claim that was deleted is made again for its old volume, and the new one is erased | The old volume |
//!
//! The one write that enters Switching decides between the two. It is guarded by the move's version, as is a cancellation.

mod admission;
mod ending;
mod late_finalizers;
mod placing;
mod plan;
mod run;
#[cfg(test)]
mod tests;
mod view;

pub use admission::admit;
pub use run::run;
pub use view::{View, is_local};
