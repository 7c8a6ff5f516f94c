//! Copies a volume's data over a connection between two agents. It makes no call to the API server.
//!
//! The target's agent connects, with a [`Key`], and calls [`receive`]; the source's calls [`send`]. Files are copied by
//! rsync, and a Block volume by comparing digests. Either way, what both sides have already is not sent.
#![doc(hidden)]

mod blocks;
mod files;
mod meter;
mod tls;

use std::fs::File;
use std::io;

pub use meter::Meter;
pub use tls::{Connection, Key};
use tokio::runtime::Handle;
pub use tokio_util::sync::CancellationToken;

const BUFFER: usize = 256 << 10;

/// An open volume.
pub enum Data {
    Folder(File),
    /// On a device.
    Filesystem {
        device: File,
        kind: String,
        options: Vec<String>,
    },
    Blocks(File),
}

/// What one connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// While the source is written. The copy need not be whole.
    Early,
    /// Copies the files whose size or time differs, or the blocks whose content does.
    Late,
    /// Compares the content of every file, and changes nothing.
    Check,
    /// Copies the files whose content differs.
    Repair,
}

/// Never writes to `data`, whatever the other side asks for.
pub async fn send(connection: Connection, data: Data, stop: CancellationToken) -> io::Result<()> {
    on_own_thread(async move {
        match &data {
            Data::Blocks(device) => unless_stopped(&stop, blocks::send(connection, device)).await,
            _ => files::send(connection, &data, &stop).await,
        }
    })
    .await
}

/// Returns whether `data` is now known to equal the source, and to be on its disk. Also after `stop` or an error, it
/// returns only once nothing writes any more.
pub async fn receive(
    connection: Connection,
    data: Data,
    round: Round,
    meter: Meter,
    stop: CancellationToken,
) -> io::Result<bool> {
    on_own_thread(async move {
        match &data {
            Data::Blocks(device) => {
                let is_late = round != Round::Early;
                unless_stopped(&stop, blocks::receive(connection, device, is_late, &meter))
                    .await
                    .map(|()| is_late)
            }
            _ => files::receive(connection, &data, round, &meter, &stop).await,
        }
    })
    .await
}

/// Disks block and ciphers take time, and the agent has one thread for all else.
async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work)).await?
}

async fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(io::Error::other("it was stopped")))
}
