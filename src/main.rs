//! The `holystone` binary: flags and wiring, one file per command.

mod choice;
mod cluster;
mod commands;
mod exit;
mod go_flags;
mod kubectl;
#[cfg(target_os = "linux")]
mod logging;
mod moment;
mod output;
mod scope;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::exit::Exit;

/// Looks after a Kubernetes volume from its first claim to its next
#[derive(Parser)]
#[command(name = "holystone", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    match run() {
        Ok(exit) => exit.into(),
        Err(error) if terminal::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let (exit, line) = exit::explain(&error);
            terminal::note(&format!("error: {line}"));
            exit.into()
        }
    }
}

fn run() -> Result<Exit> {
    if kubectl::is_completer() {
        return commands::completions::answer_kubectl().map(|()| Exit::Success);
    }
    let words = go_flags::translate(kubectl::command_first(std::env::args_os()));
    let matches = Cli::command().bin_name(kubectl::own_name()).get_matches_from(words);
    Cli::from_arg_matches(&matches)?.command.run()
}
