//! `cargo install --git URL`, as docs/install.md gives it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::common::text;
use crate::items;

/// With no package named, cargo searches the whole repository and refuses to choose between two.
pub async fn one_package_has_binaries() -> Result<()> {
    let mut binaries = std::collections::BTreeSet::new();
    for manifest in manifests(Path::new(env!("CARGO_MANIFEST_DIR")))? {
        let output = Command::new(env!("CARGO"))
            .args(["metadata", "--format-version=1", "--no-deps", "--offline", "--manifest-path"])
            .arg(manifest)
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let metadata: Value = serde_json::from_slice(&output.stdout)?;
        for package in items(&metadata["packages"])? {
            if items(&package["targets"])?.iter().any(|target| target["kind"][0] == "bin") {
                binaries.insert(text(&package["name"]).to_owned());
            }
        }
    }
    ensure!(
        binaries.iter().eq(["holystone"]),
        "turn the other packages' binaries into examples: {binaries:?}"
    );
    Ok(())
}

fn manifests(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == "Cargo.toml" {
            found.push(entry.path());
        } else if entry.file_type()?.is_dir() && name != "target" && !name.starts_with('.') {
            found.extend(manifests(&entry.path())?);
        }
    }
    Ok(found)
}
