//! `cargo trial`: Holystone in a throwaway real cluster.

#[path = "../../tests/install/chart.rs"]
mod chart;
mod common;
mod tour;

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

/// Runs Holystone in a throwaway real cluster, until Ctrl-C
#[derive(Parser)]
#[command(name = "cargo trial")]
struct Args {
    /// Use plain folders and no kubelet, as without root
    #[arg(long)]
    plain_folders: bool,
    /// Run this holystone binary instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let binary = match args.binary {
        Some(path) => path.canonicalize().with_context(|| format!("--binary {}", path.display())),
        None => build(),
    };
    tour::finish(binary.and_then(|binary| tour::run(&binary, args.plain_folders)))
}

/// Builds `holystone` and returns its path.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // With this example in the build, the dependencies have the features that they were just compiled with.
    cargo.args([
        "build",
        "--bin=holystone",
        "--example=trial",
        "--message-format=json-render-diagnostics",
    ]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // `cargo run` sets these, and some build scripts run again when they change.
    for (name, _) in env::vars_os() {
        let set_by_cargo = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if set_by_cargo.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    let built = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "holystone could not be built");
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == "holystone")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo did not say where it put holystone")
}
