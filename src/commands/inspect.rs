//! `holystone inspect`, which inspection pods run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use holystone_node::Storage;

#[derive(clap::Args)]
pub struct Args {
    /// Where the folder or block device is mounted
    path: PathBuf,
    /// The node's /proc
    #[arg(long, value_name = "DIR")]
    node_proc: PathBuf,
    /// Where to write what was found, as JSON
    #[arg(long, value_name = "FILE")]
    report_file: PathBuf,
}

pub fn run(Args { path, node_proc, report_file }: Args) -> Result<()> {
    let found = serde_json::to_string(&Storage::inspect(&path, &node_proc)?)?;
    std::fs::write(&report_file, found).with_context(|| format!("cannot write {report_file:?}"))
}
