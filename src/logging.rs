//! The log of the commands that run as services.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The `-v` at which klog users expect a line per request.
const DEBUG_VERBOSITY: u8 = 4;

#[derive(clap::Args)]
pub struct LogArgs {
    /// From 4 up, log every write
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u8,
    /// How log lines are written to stderr
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    pub fn start(&self) {
        let level = if self.verbosity >= DEBUG_VERBOSITY { Level::DEBUG } else { Level::INFO };
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .with_ansi(colour);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // Targets match by prefix. Libraries stay silent: their errors come back to us and are logged once.
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("holystone", level))
            .init();
    }
}
