//! How the static provisioner names things, which the agent keeps to.

use crate::names;

const UID_LENGTH: usize = 36;

/// The static provisioner's name for an entry, and a longer one for when another disk has that.
pub fn candidate_names(entry: &str, node: &str, class: &str) -> [String; 2] {
    let parts = [entry, node, class];
    [format!("local-pv-{:x}", fnv32a(&parts)), format!("local-pv-{}", names::digest(&parts))]
}

/// 32-bit FNV-1a of the parts, joined with nothing between them.
pub fn fnv32a(parts: &[&str]) -> u32 {
    let bytes = parts.iter().flat_map(|part| part.bytes());
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The node's name in `NODE-UID`.
pub fn without_node_uid(owner: &str) -> Option<&str> {
    owner.get(..owner.len().checked_sub(UID_LENGTH)?)?.strip_suffix('-')
}
