//! Grows a StatefulSet's claims to the sizes in its `claim-size` annotation, and leaves the set itself as it is.

mod ahead;
mod plan;
mod run;
mod sizes;
#[cfg(test)]
mod tests;

pub use plan::{ClaimView, TemplateView, View, plan};
pub use run::run;
