//! Whether this process may run real nodes.

use std::fs::File;
use std::process::Command;
use std::sync::LazyLock;

use crate::{node::cgroups, programs::search_path};

/// Why real nodes and disks cannot run here, or `None` if they can.
pub fn missing_privileges() -> Option<&'static str> {
    static REASON: LazyLock<Option<String>> = LazyLock::new(|| probe().err());
    REASON.as_deref()
}

/// What guests need besides.
pub(crate) fn missing_for_guests() -> Option<&'static str> {
    if std::env::consts::ARCH != "x86_64" {
        return Some("guests need x86_64");
    }
    File::open("/dev/net/tun").is_err().then_some("guests need /dev/net/tun")
}

fn probe() -> Result<(), String> {
    if !rustix::process::geteuid().is_root() {
        return Err("real nodes and disks need root".into());
    }
    let confined = |what: String| {
        format!("real nodes and disks need a machine or a privileged container: {what}")
    };
    let unshare = Command::new("unshare")
        .args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "true"])
        .env("PATH", search_path())
        .output()
        .map_err(|error| format!("real nodes need util-linux's unshare: {error}"))?;
    if !unshare.status.success() {
        return Err(confined(String::from_utf8_lossy(&unshare.stderr).trim().into()));
    }
    File::open("/dev/loop-control")
        .map_err(|error| confined(format!("/dev/loop-control: {error}")))?;
    cgroups::check_usable().map_err(|error| confined(format!("{error:#}")))
}
