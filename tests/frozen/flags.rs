//! Commands and their flags, as `--help` shows them.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{common, frozen_text};

pub async fn every_flag_is_still_there() -> Result<()> {
    let mut checked = 0;
    for page in frozen_text("help.txt")?.split("$ holystone").skip(1) {
        let (command, old) = page.split_once('\n').context("an empty page")?;
        let output =
            Command::new(common::binary()).args(command.split_whitespace()).env_clear().output()?;
        ensure!(output.status.success(), "holystone{command}: {output:?}");
        let new = flags(&String::from_utf8(output.stdout)?);
        for (flag, facts) in flags(old) {
            let now = new.get(&flag).with_context(|| format!("holystone{command} lacks {flag}"))?;
            for fact in facts {
                ensure!(now.contains(&fact), "holystone{command}: {flag} lacks {fact:?}: {now:?}");
            }
            checked += 1;
        }
    }
    ensure!(checked > 100, "only {checked} flags were found");
    Ok(())
}

/// Each long flag with its short form, whether it takes a value, and its default, variable and choices.
fn flags(help: &str) -> BTreeMap<String, Vec<String>> {
    let mut flags = BTreeMap::new();
    let mut current = None;
    for line in help.lines() {
        let indent = line.len() - line.trim_start().len();
        let mut facts = Vec::new();
        if indent <= 6 && line.trim_start().starts_with('-') {
            let synopsis = line.trim_start().split("  ").next().unwrap_or_default();
            for word in synopsis.split([' ', ',']).filter(|word| !word.is_empty()) {
                match word {
                    _ if word.starts_with("--") => current = Some(word.to_owned()),
                    _ if word.starts_with('-') => facts.push(word.to_owned()),
                    _ => facts.push("takes a value".to_owned()),
                }
            }
        } else if indent == 0 {
            current = None;
        }
        for note in line.split('[').skip(1).filter_map(|rest| rest.split(']').next()) {
            if let Some(choices) = note.strip_prefix("possible values: ") {
                facts.extend(choices.split(", ").map(|choice| format!("choice {choice}")));
            } else if note.starts_with("env: ") || is_default_value(note) {
                facts.push(note.to_owned());
            }
        }
        if let Some(flag) = &current {
            flags.entry(flag.clone()).or_insert_with(Vec::new).extend(facts);
        }
    }
    flags
}

/// A default that is described in words may be reworded.
fn is_default_value(note: &str) -> bool {
    note.strip_prefix("default: ").is_some_and(|value| !value.contains(' '))
}
