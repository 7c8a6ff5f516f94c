//! What the agent and the controllers share: everything between a plan and the API server.
//!
//! A [`Cache`] follows one kind of object and feeds a [`Queue`]. A worker gathers a view, plans, and hands the plan
//! to [`Context::carry_out`], which sends guarded writes through the [`Client`] and publishes [`Events`].

mod cache;
mod client;
mod clock;
mod connection;
mod context;
mod error;
mod events;
mod health;
pub mod kubelet;
pub mod lease;
mod metrics;
#[cfg(any(test, feature = "mock"))]
#[doc(hidden)]
pub mod mock;
pub mod pause;
mod queue;
mod reader;
pub mod server;
#[cfg(unix)]
pub mod shutdown;
#[doc(hidden)]
pub mod simulation;
mod store;
mod watch;

pub use cache::{Cache, Index};
pub use client::{Client, ClientOptions, Listing, Query};
pub use clock::Clock;
pub use connection::Impersonation;
pub use context::{Context, RecordWriter};
pub use error::Error;
pub use events::Events;
pub use health::Health;
pub use metrics::Metrics;
pub use pause::Pause;
pub use queue::{Next, Queue};
pub use reader::Reader;
