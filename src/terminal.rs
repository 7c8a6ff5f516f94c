//! Terminal input and output: questions and status on stderr, data on stdout.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use holystone_admin::Person;
use indicatif::{ProgressBar, ProgressDrawTarget};

/// Asks a question that defaults to no. Without a terminal it fails, so that a script has to say `--yes`.
pub fn confirm(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        bail!("{question} There is no terminal to ask on; pass --yes to go ahead");
    }
    // Not as an I/O error: a closed pipe would count as success.
    write!(io::stderr(), "{} [y/N] ", printable(question))
        .map_err(|cause| anyhow!("cannot ask: {cause}"))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

/// Writes a line to stdout. Unlike `println!`, it does not panic when the reader has gone.
pub fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

/// Names and messages come from tenants, so their control characters must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if is_unprintable(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Control characters, and those that break a line or turn the text's direction round.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic when the reader has gone.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub struct Terminal {
    /// Agrees to everything without asking.
    pub yes: bool,
}

/// It is drawn only on a terminal, and only once there is progress to show.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

impl Person for Terminal {
    fn agrees(&self, question: &str) -> Result<bool> {
        Ok(self.yes || BAR.suspend(|| confirm(question))?)
    }

    fn tell(&self, news: &str) -> Result<()> {
        Ok(BAR.suspend(|| say(news))?)
    }

    fn warn(&self, problem: &str) {
        BAR.suspend(|| note(problem));
    }

    fn progress(&self, done: usize, total: usize) {
        if BAR.length().is_none() {
            BAR.set_length(total as u64);
            BAR.set_draw_target(ProgressDrawTarget::stderr());
        }
        BAR.set_position(done as u64);
        if done == total {
            BAR.finish_and_clear();
        }
    }
}
