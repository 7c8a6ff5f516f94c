//! However a test process ends, nothing of its clusters stays.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Command, MIB, Process, Signal, eventually};
use rustix::process::{Pid, kill_process_group};

use crate::victim::{TRACE, VARIABLE, WAITING};

pub async fn failures_are_contained_and_leave_only_logs(cluster: Cluster) -> Result<()> {
    let output = victim(&cluster, &[])?.arg("endings").output().await?;
    let report = &output.stdout;
    for expected in
        ["1 passed; 3 failed", "\non purpose", "panicked: on purpose", "timed out after 1s"]
    {
        ensure!(
            report.contains(expected) && !output.status.success(),
            "no {expected:?} in {output:?}"
        );
    }
    assert_eq!(traces(report).len(), 1, "the filter started other clusters too");
    let logs = report
        .lines()
        .find_map(|line| line.strip_prefix("logs are kept in "))
        .context("no logs named")?;
    ensure!(fs::read_dir(logs)?.count() >= 2);
    fs::remove_dir_all(logs)?;
    assert_eq!(remains(report), [] as [PathBuf; 0]);
    Ok(())
}

pub async fn sigkill_leaves_nothing_and_spares_other_clusters(cluster: Cluster) -> Result<()> {
    let bystander = cluster.disk(MIB).await?;
    bystander.write_at(0, b"spared")?;
    let victim = victim(&cluster, &[])?.arg("busy").spawn("victim")?;
    victim.wait_for_log(WAITING).await?;
    let before = remains(&victim.log());
    let count = |prefix| before.iter().filter(|path| path.starts_with(prefix)).count();
    ensure!(
        count("/sys/block") == 3 && count("/sys/fs/cgroup") > 0 && count("/proc") > 5,
        "{before:?}"
    );

    victim.kill().await?;
    nothing_remains_of(&victim).await?;
    assert_eq!(bystander.read_at(0, 6)?, b"spared");
    cluster.node("node-1")?.sh("true").await.map(drop)
}

pub async fn ctrl_c_leaves_nothing(cluster: Cluster) -> Result<()> {
    // A terminal signals the whole foreground process group, so the victim gets one of its own.
    let victim = victim(
        &cluster,
        &["setsid", "setpriv", "--pdeathsig=KILL", "env", "--default-signal=INT"],
    )?
    .arg("idle")
    .spawn("victim")?;
    victim.wait_for_log(WAITING).await?;
    ensure!(!remains(&victim.log()).is_empty());
    kill_process_group(Pid::from_raw(victim.pid().try_into()?).context("no pid")?, Signal::INT)?;
    nothing_remains_of(&victim).await
}

pub async fn without_privileges_a_test_is_skipped_or_fails_in_ci(cluster: Cluster) -> Result<()> {
    let ordinary_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let plain_container = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all"];
    for (wrapper, reason) in
        [(&ordinary_user[..], "need root"), (&plain_container[..], "a privileged container")]
    {
        let unprivileged = victim(&cluster, wrapper)?.arg("busy");
        let report = unprivileged.run().await?;
        ensure!(report.contains(reason) && report.contains("0 failed; 1 ignored"), "{report}");
        let in_ci = unprivileged.env("CI", "true").output().await?;
        ensure!(!in_ci.status.success() && in_ci.stdout.contains("1 failed"), "{in_ci:?}");
    }
    Ok(())
}

/// This binary as the victim, started through `wrapper`, with this process's cache and folders.
fn victim(cluster: &Cluster, wrapper: &[&str]) -> Result<Command> {
    let command =
        cluster.command("env").args(wrapper).arg(std::env::current_exe()?).env(VARIABLE, "1");
    let inherited = ["HOME", "XDG_CACHE_HOME", "KUBEBUILDER_ASSETS", "TMPDIR"].into_iter();
    let inherited = inherited.filter_map(|name| Some((name, std::env::var_os(name)?)));
    Ok(inherited.fold(command, |command, (name, value)| command.env(name, value)))
}

async fn nothing_remains_of(victim: &Process) -> Result<()> {
    victim.wait().await?;
    eventually("the clean-up", async || {
        let remains = remains(&victim.log());
        ensure!(remains.is_empty(), "{remains:?}");
        Ok(())
    })
    .await
}

/// The last path component of each trace that the victim printed.
fn traces(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| line.strip_prefix(TRACE)?.rsplit('/').next()).collect()
}

/// The folders, cgroups, loop devices, processes and mounts that bear a trace.
fn remains(output: &str) -> Vec<PathBuf> {
    let traces = traces(output);
    let bears_trace = |text: &str| traces.iter().any(|trace| text.contains(trace));
    let children = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };

    let cgroups = Path::new("/sys/fs/cgroup");
    let temporary = PathBuf::from(std::env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into()));
    let parents = children(cgroups).chain([cgroups.into(), temporary]);
    let folders = parents
        .flat_map(|parent| children(&parent))
        .filter(|path| bears_trace(&path.to_string_lossy()));

    let loops = children(Path::new("/sys/block")).map(|device| device.join("loop/backing_file"));
    let processes = children(Path::new("/proc")).flat_map(|process| {
        ["cmdline", "environ", "cgroup", "mountinfo"].map(|file| process.join(file))
    });
    let mentions_trace =
        |file: &PathBuf| bears_trace(&String::from_utf8_lossy(&fs::read(file).unwrap_or_default()));
    folders.chain(loops.chain(processes).filter(mentions_trace)).collect()
}
