//! Writes that name the version of their object, which agents and controllers change meanwhile.

use holystone_api::Write;
use holystone_runtime::{Client, Error};

/// How often a command reads an object and tries its next write. A pause needs the most: it takes three writes, and
/// the controller may be making the same ones.
pub const ATTEMPTS: usize = 20;

/// Returns `false` if the object has changed or gone since it was read. The caller must then read and check it again.
pub async fn write_unless_stale(client: &Client, write: &Write) -> Result<bool, Error> {
    match client.write(write).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_stale() => Ok(false),
        Err(error) => Err(error),
    }
}
