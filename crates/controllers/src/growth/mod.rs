//! Grows a StatefulSet's claims to the sizes in its `claim-size` annotation, and leaves the set itself as it is.

mod ahead;
mod plan;
mod run;
mod sizes;
#[cfg(test)]
mod tests;

pub use plan::{ClaimView, TemplateView, View, plan};
pub use run::run;

/// Keeps a set's own controller from making a claim of the template's size before this one makes the larger one.
pub const ADMISSION_POLICY: &str = include_str!("admission.yaml");
