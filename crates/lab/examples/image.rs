//! `cargo image`: Holystone's image for this machine's architecture, with no container engine.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use holystone_lab::Image;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Writes Holystone's image as an OCI archive, from Debian's packages and a release build
#[derive(Parser)]
#[command(name = "cargo image")]
struct Args {
    /// Where the archive goes
    #[arg(long, short, value_name = "FILE", default_value = "holystone-image.tar")]
    output: PathBuf,
    /// Also send it to a registry under this name, REGISTRY/REPOSITORY:TAG
    #[arg(long, value_name = "IMAGE")]
    push: Option<String>,
    /// Accept a registry with plain HTTP, or with a certificate that cannot be verified
    #[arg(long, requires = "push")]
    insecure: bool,
    /// Use this holystone binary instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Fetch Debian's packages again, for their security updates
    #[arg(long)]
    refresh: bool,
}

fn main() -> Result<()> {
    let (args, scratch) = (Args::parse(), tempfile::tempdir()?);
    if args.refresh {
        Image::refresh_packages()?;
    }
    let binary = args.binary.map_or_else(|| build(scratch.path()), Ok)?;
    let version = Command::new(std::path::absolute(&binary)?).arg("--version").output();
    let version = version.with_context(|| format!("running {}", binary.display()))?;
    ensure!(version.stdout.starts_with(b"holystone "), "{} is not holystone", binary.display());
    let name = args.push.clone().unwrap_or(format!("localhost/holystone:{VERSION}"));
    Image::shipped(binary).named(&name).write(&args.output)?;
    eprintln!("Wrote {name} to {}.", args.output.display());
    if args.push.is_some() {
        Image::push(&args.output, &name, !args.insecure)?;
        eprintln!("Pushed {name}.");
    }
    Ok(())
}

fn build(root: &Path) -> Result<PathBuf> {
    let project = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "--path", project, "--root"]).arg(root);
    // Or cargo advises adding it to the PATH.
    let path = std::env::var_os("PATH").unwrap_or_default();
    cargo
        .env("PATH", std::env::join_paths(std::env::split_paths(&path).chain([root.join("bin")]))?);
    ensure!(cargo.status()?.success(), "holystone could not be built");
    Ok(root.join("bin/holystone"))
}
