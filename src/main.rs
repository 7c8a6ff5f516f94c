//! The `holystone` binary: flags and wiring, one file per command.

mod cluster;
mod commands;
mod go_flags;
mod logging;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;

/// Looks after a Kubernetes volume from its first claim to its next
#[derive(Parser)]
#[command(name = "holystone", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    match Cli::parse_from(go_flags::translate(std::env::args_os())).command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if terminal::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", terminal::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
