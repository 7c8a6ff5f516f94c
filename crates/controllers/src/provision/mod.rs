//! Serves the claims of pools' classes. It only asks: the agent of each node decides what fits.
//!
//! | Plan | Job |
//! |---|---|
//! | `request` | Asks the chosen node for a new claim's volume, or gives the claim back to the scheduler |
//! | `resize` | Asks for a bound claim's volume to grow, and keeps the claim's status in step |
//! | `capacity` | Tells the scheduler what each pool has free |
//! | `shortage` | Says why no pool has room for a claim |
//!
//! `local_path` is a controller of its own, which asks for plain folders in the same way.

mod capacity;
mod claim;
pub mod local_path;
mod request;
mod resize;
mod run;
mod shortage;
#[cfg(test)]
mod tests;

pub use claim::PoolClaim;
pub use run::run;
pub use shortage::{Hold, Shortage, Supply};
