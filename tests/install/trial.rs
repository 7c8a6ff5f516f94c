//! The trial run, in a process of its own so that it can be interrupted.

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Options, Suite};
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

    // What it suggests works when it is pasted into a shell.
    let suggested: Vec<&str> = story
        .lines()
        .skip_while(|line| !line.contains("export KUBECONFIG"))
        .filter(|line| line.starts_with("  "))
        .take(4)
        .collect();
    let pasted = Command::new("sh").arg("-ec").arg(suggested.join("\n")).output().await?;
    let printed = String::from_utf8_lossy(&pasted.stdout);
    // The last is `holystone status`, whose one problem is the quarantined disk.
    ensure!(
        pasted.status.code() == Some(3) && printed.contains("Needs a person: 1 problem"),
        "{pasted:?}"
    );

    let kubeconfig = story.split_whitespace().find_map(|word| word.strip_prefix("KUBECONFIG="));
    let state = PathBuf::from(kubeconfig.context("no KUBECONFIG")?).with_file_name("");
    ensure!(state.is_dir());
    let pid = trial.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    kill_process(pid.context("it has ended")?, Signal::INT)?;
    ensure!(trial.wait().await?.success());
    ensure!(!state.exists(), "{} is left", state.display());
    Ok(())
}
