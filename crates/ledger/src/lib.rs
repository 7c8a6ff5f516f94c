//! Signed, chained `ErasureRecord`s. docs/records.md has the format, and what it can and cannot show.
//!
//! Each writer has a chain. A record holds the hash of the one before it, and the chain's signed head holds that of
//! the last, so the head vouches for them all. A module imports only from those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `signing` | Keys, signatures and hashes |
//! | `chain` | What is signed, and how a head moves on |
//! | `stored` | A record as the API server has it |
//! | `retention` | Which records a pruning removes |
//! | `key_store` | Where a writer keeps its key, and when that is replaced |
//! | `writer` | Appends to a chain and prunes it |
//! | `bundle` | Records outside a cluster |
//! | `audit` | What is wrong with a set of records |
//! | `gather` | Reads all of a cluster's records and heads |
#![doc(hidden)]

mod audit;
pub mod bundle;
mod chain;
mod gather;
mod key_store;
mod retention;
mod signing;
mod stored;
#[cfg(test)]
mod tests;
mod writer;

pub use audit::{Audit, Finding, Findings, Trouble};
pub use chain::Head;
pub use gather::gather;
pub use signing::Key;
pub use stored::creation;
pub use writer::{COMMANDS, Ledger, RECLAIM, RECOVERY};
