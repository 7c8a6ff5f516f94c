//! The trial run, in a process of its own so that it can be interrupted.

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Options, Suite, eventually};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::{common, tour};

const MODE: &str = "HOLYSTONE_TEST_TRIAL";
const PLAIN_FOLDERS: &str = "plain-folders";

/// This binary stands in for the example's, which `cargo test --test install` does not build.
pub fn run_if_asked() -> Option<ExitCode> {
    let mode = std::env::var(MODE).ok()?;
    Some(tour::finish(tour::run(Path::new(common::binary()), mode == PLAIN_FOLDERS)))
}

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test("trial::on_plain_folders", || run(PLAIN_FOLDERS, &["Left out", "it is empty"]))
        .test_that_starts(Options::nodes(1), "trial::on_a_real_node", || {
            run("node", &["Helm chart", "its pod finds it empty", "a volume of 20Mi from the pool"])
        })
}

async fn run(mode: &str, expected: &[&str]) -> Result<()> {
    let mut trial = Command::new(std::env::current_exe()?);
    let mut trial = trial.env(MODE, mode).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(trial.stdout.take().context("no output")?).lines();
    let mut story = String::new();
    while !story.contains("Press Ctrl-C") {
        let line = lines.next_line().await?.with_context(|| format!("it ended early:\n{story}"))?;
        story += &format!("{line}\n");
    }
    for words in expected {
        ensure!(story.contains(words), "{words:?} is not in:\n{story}");
    }

    let export =
        story.lines().find(|line| line.contains("export KUBECONFIG")).context("no export")?;
    follow_tutorial(export).await?;

    let kubeconfig = story.split_whitespace().find_map(|word| word.strip_prefix("KUBECONFIG="));
    let state = PathBuf::from(kubeconfig.context("no KUBECONFIG")?).with_file_name("");
    ensure!(state.is_dir());
    let pid = trial.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    kill_process(pid.context("it has ended")?, Signal::INT)?;
    ensure!(trial.wait().await?.success());
    ensure!(!state.exists(), "{} is left", state.display());
    Ok(())
}

/// Runs each command of docs/tutorial.md, and finds the words that it shows in the output.
async fn follow_tutorial(export: &str) -> Result<()> {
    let blocks = common::manual::blocks("docs/tutorial.md", "# Tutorial", "console")?;
    for step in format!("\n{}", blocks.concat()).split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let attempt = async || {
            let output = Command::new("sh")
                .arg("-c")
                .arg(format!("{export}; {command} 2>&1"))
                .output()
                .await?;
            let printed = String::from_utf8_lossy(&output.stdout);
            // Names, times and sizes differ from run to run.
            let mut words =
                shown.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic));
            let has = |word| printed.split_whitespace().any(|it| it == word);
            ensure!(
                matches!(output.status.code(), Some(0 | 3 | 4)) && words.all(has),
                "{command}:\n{printed}"
            );
            Ok(())
        };
        // A reader takes a moment between two commands.
        if ["status", "why", "records", "--list"].iter().any(|word| command.contains(word)) {
            eventually(command, attempt).await?;
        } else {
            attempt().await?;
        }
    }
    Ok(())
}
