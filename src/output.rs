//! Tables, JSON and YAML. Whatever goes through here is safe to show on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::terminal::{is_unprintable, printable};

const NONE: &str = "<none>";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Show more, or write for a program
    #[arg(long, short, value_enum, value_name = "FORMAT")]
    pub output: Option<Format>,
}

impl OutputArgs {
    /// `data` for a program, or else what `text` makes for a terminal.
    pub fn render(
        &self,
        data: &impl Serialize,
        text: impl FnOnce(Style) -> Result<String>,
    ) -> Result<String> {
        match self.output {
            Some(Format::Json) => json(data),
            Some(Format::Yaml) => yaml(data),
            wide => text(Style { wide: wide.is_some(), colour: is_screen() && wants_colour() }),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub wide: bool,
    pub colour: bool,
}

#[derive(Clone, Copy)]
pub enum Ink {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Style {
    pub fn paint(self, ink: Ink, text: &str) -> String {
        let text = printable(text);
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text }
    }
}

/// Whether stdout is a terminal that understands escape sequences.
pub fn is_screen() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Returns whether anyone still reads. A reader that has gone is no failure, and leaves the exit code alone.
pub fn print(text: &str) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true),
    }
}

/// Columns as kubectl lays them out. Those from `narrow` on are shown only by `-o wide`.
pub fn table<const N: usize>(
    header: [&str; N],
    narrow: usize,
    rows: impl IntoIterator<Item = [String; N]>,
    style: Style,
) -> Result<String> {
    let mut table = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in [header.map(String::from)].into_iter().chain(rows) {
        let shown = row.iter().take(if style.wide { N } else { narrow });
        let cells = shown.map(|cell| if cell.is_empty() { NONE.into() } else { printable(cell) });
        writeln!(table, "{}", cells.collect::<Vec<_>>().join("\t"))?;
    }
    table.flush()?;
    Ok(String::from_utf8(table.into_inner()?)?)
}

/// Exact. JSON itself escapes only the first 32 control characters.
fn json(data: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(data)?.chars().chain(['\n']) {
        match character {
            _ if character == '\n' || !is_unprintable(character) => text.push(character),
            _ => text.push_str(&format!("\\u{:04x}", u32::from(character))),
        }
    }
    Ok(text)
}

fn yaml(data: &impl Serialize) -> Result<String> {
    fn spell_out(value: &mut Value) {
        match value {
            Value::String(text) => *text = printable(text),
            Value::Array(items) => items.iter_mut().for_each(spell_out),
            Value::Object(fields) => fields.values_mut().for_each(spell_out),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(data)?;
    spell_out(&mut value);
    Ok(serde_saphyr::to_string(&value)?)
}

/// Its two largest units, such as `3h20m`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, large_unit, small, small_unit) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86400 => (seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => (seconds / 86400, 'd', seconds / 3600 % 24, 'h'),
    };
    match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOSTILE: &str = "a\x1b[2J\t\r\n\x7f\u{9b}\u{202e}é";

    #[test]
    fn no_format_lets_a_control_character_through() {
        let data = json!({ "items": [{ "message": HOSTILE }] });
        let table = table(["A"], 1, [[HOSTILE.to_owned()]], Style::default()).unwrap();
        assert_eq!(table.lines().count(), 2);
        for text in [table, json(&data).unwrap(), yaml(&data).unwrap()] {
            assert!(text.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é')), "{text:?}");
        }
        assert_eq!(serde_json::from_str::<Value>(&json(&data).unwrap()).unwrap(), data);
    }

    #[test]
    fn spans_have_two_units() {
        let spans = [0, 61, 3600, 12_000, 90_000].map(Duration::from_secs).map(span);
        assert_eq!(spans, ["0s", "1m1s", "1h", "3h20m", "1d1h"]);
    }
}
