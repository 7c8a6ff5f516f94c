//! Failures that have an exit code of their own.

use std::fmt;

use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::record::ErasureRecord;
use holystone_runtime::Error;

/// For a command that finds out by other means than a failed list.
#[derive(Debug)]
pub struct NoCrds;

impl fmt::Display for NoCrds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "Holystone's CRDs are not installed in this cluster; check the context, \
             or install its chart, or run: holystone crds | kubectl apply -f -",
        )
    }
}

impl std::error::Error for NoCrds {}

/// Admission refuses with 403 too, but only authorization names the user.
pub fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::Api { code: 403, message, .. } if message.contains("User \""))
}

/// A collection is not found only if its kind is not served.
pub fn lacks_crds(error: &Error) -> bool {
    let Error::Api { code: 404, action, .. } = error else { return false };
    [LocalDisk::KIND, ErasureRecord::KIND].iter().any(|kind| {
        *action == format!("list {}", kind.plural)
            || action.starts_with(&format!("create {}", kind.name))
    })
}
