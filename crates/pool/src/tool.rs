//! Running the programs that do the work: lvm, mkfs, mount and cryptsetup.

use std::io;
use std::process::{Command, Stdio};

/// Gives what it printed. The error has the program's own words, on one line.
pub fn run(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let said: Vec<&str> = said.split_whitespace().collect();
        return Err(io::Error::other(format!(
            "{program} failed ({}): {}",
            output.status,
            said.join(" ")
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
