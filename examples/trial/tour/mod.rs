//! The trial run from start to Ctrl-C.

mod stage;
mod story;

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use holystone_lab::{Cluster, Options, Program, missing_privileges};
use tokio::signal::unix::{SignalKind, signal};

use stage::Stage;

pub fn run(binary: &Path, plain_folders: bool) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(run_until_stopped(binary, plain_folders));
    // A download that was interrupted must not keep the process alive.
    runtime.shutdown_background();
    result
}

pub fn finish(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run_until_stopped(binary: &Path, plain_folders: bool) -> Result<()> {
    let mut stop = std::pin::pin!(stop_requested()?);
    let no_node = plain_folders.then_some("--plain-folders was given").or_else(missing_privileges);
    match no_node {
        Some(why) => say(format!(
            "Starting a throwaway Kubernetes control plane, with no real node: {why}.\n\
             Left out: the kubelet and its pods, loop devices, pools, and the Helm chart with its RBAC and\n\
             admission policies. Plain folders stand in for disks, and Holystone runs on the host."
        )),
        None => say("Starting a throwaway Kubernetes cluster with one real node."),
    }
    let options = match no_node {
        // It would declare a Node with no kubelet dead.
        Some(_) => Options::control_plane()
            .controller_manager_flag("--controllers=*,-node-lifecycle-controller"),
        None => Options::nodes(1),
    };
    let cluster = tokio::select! {
        cluster = Cluster::start(options) => cluster?,
        () = &mut stop => return Ok(()),
    };
    let result = tokio::select! {
        result = show(&cluster, binary) => result,
        () = stop => Ok(()),
    };
    let result =
        result.with_context(|| format!("logs are kept in {}", cluster.keep_logs().display()));
    cluster.shutdown().await?;
    say("\nThe cluster and its disks are removed.");
    result
}

/// Ends only with an error.
async fn show(cluster: &Cluster, binary: &Path) -> Result<()> {
    let stage = Stage::set(cluster, binary).await?;
    story::tell(&stage).await?;

    let programs = cluster.temp_dir()?;
    symlink(Program::Kubectl.path().await?, programs.join("kubectl"))?;
    symlink(binary, programs.join("holystone"))?;
    symlink(binary, programs.join("kubectl-holystone"))?;
    if stage.has_kubelet() {
        symlink(Program::Helm.path().await?, programs.join("helm"))?;
    }
    say(format!(
        "
The cluster stays up. In another terminal, as the same user:

  export KUBECONFIG={} PATH={}:$PATH
  holystone status

docs/tutorial.md goes on from here: delete a claim by mistake, and get it back.

Press Ctrl-C to remove everything.",
        cluster.kubeconfig().display(),
        programs.display(),
    ));
    std::future::pending().await
}

fn stop_requested() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A reader that has gone, as after Ctrl-C in a pipeline, is no reason to skip the clean-up.
fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
