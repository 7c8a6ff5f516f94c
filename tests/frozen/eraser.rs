//! `holystone erase`, which after an upgrade meets the Jobs, pods and reports of the release.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use holystone_erase::{Checkpoint, Outcome, RootAttributes};
use serde_json::Value;

use crate::common::{binary, text};
use crate::compare::{keeps_but_for, round_trip};
use crate::{frozen_json, items};

const WRONG_COMMAND_LINE: i32 = 2;

pub async fn old_reports_are_read_whole() -> Result<()> {
    let old = frozen_json("erase.json")?;
    items(&old["reports"])?.iter().try_for_each(round_trip::<Outcome>)?;
    items(&old["checkpoints"])?.iter().try_for_each(round_trip::<Checkpoint>)?;
    items(&old["rootAttributes"])?.iter().try_for_each(round_trip::<RootAttributes>)
}

pub async fn json_output_keeps_its_fields() -> Result<()> {
    let of_this_machine = ["path", "size", "identity", "rootAttributes", "message"];
    for run in items(&frozen_json("erase.json")?["onAFolderWithOneFile"])? {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("file"), "data")?;
        let output = Command::new(binary())
            .arg("erase")
            .arg(folder.path())
            .args(items(&run["args"])?.iter().map(text))
            .output()?;
        ensure!(run["exitCode"] == output.status.code().unwrap_or(-1), "{run}: {output:?}");
        keeps_but_for(&of_this_machine, &run["output"], &serde_json::from_slice(&output.stdout)?)?;
    }
    Ok(())
}

pub async fn old_pods_command_lines_parse() -> Result<()> {
    for object in items(&frozen_json("jobs-and-pods.json")?)? {
        let pod = if object["kind"] == "Job" { &object["spec"]["template"] } else { object };
        let output = run_on_nothing(&pod["spec"]["containers"][0])?;
        let code = output.status.code().context("it was killed")?;
        ensure!(code != WRONG_COMMAND_LINE, "{}: {output:?}", object["metadata"]["name"]);
    }
    Ok(())
}

/// Runs a container's command with each path moved into an empty folder, so that it finds no volume.
fn run_on_nothing(container: &Value) -> Result<Output> {
    let root = tempfile::tempdir()?;
    let words = ["command", "args"].iter().filter_map(|key| container[key].as_array()).flatten();
    let words: Vec<_> = words.map(|word| moved_into(root.path(), text(word))).collect();
    ensure!(words.starts_with(&["holystone".into(), "erase".into()]), "{words:?}");
    let variables = container["env"].as_array().into_iter().flatten().map(|variable| {
        (text(&variable["name"]), moved_into(root.path(), text(&variable["value"])))
    });
    Ok(Command::new(binary()).args(&words[1..]).env_clear().envs(variables).output()?)
}

fn moved_into(root: &Path, word: &str) -> String {
    match word.split_once("=/") {
        _ if word.starts_with('/') => format!("{}{word}", root.display()),
        Some((flag, path)) if word.starts_with("--") => format!("{flag}={}/{path}", root.display()),
        _ => word.to_owned(),
    }
}
