//! The `holystone` binary: flags and wiring, one file per command.

fn main() {}
