//! A running program: its log, its signals, its end and its cost.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use tokio::sync::watch;

use crate::wait::{DEADLINE, eventually_within};

const LOG_LINES_IN_ERRORS: usize = 15;

/// A program started by [`Command::spawn`](crate::Command::spawn). It is killed on drop, and with
/// its cluster.
pub struct Process {
    pid: u32,
    /// Unlike the pid, this can never come to name another process.
    pidfd: OwnedFd,
    status: watch::Receiver<Option<ExitStatus>>,
    log: PathBuf,
}

/// What a process has cost so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of all its threads.
    pub cpu: Duration,
    /// The most memory that it has had resident, in bytes.
    pub peak_rss: u64,
}

impl Process {
    /// Each process gets a thread: only a thread can choose its children's PID namespace, and a
    /// namespace cannot end until they are reaped, which must not depend on an async runtime that
    /// may be blocked or gone.
    pub(crate) fn start(
        mut command: Command,
        pid_namespace: Option<File>,
        log: PathBuf,
    ) -> Result<Self> {
        let (report_start, started) = std::sync::mpsc::channel();
        let (report_status, status) = watch::channel(None);
        let mut spawn = move || -> Result<(Child, OwnedFd)> {
            if let Some(namespace) = &pid_namespace {
                rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
            }
            let child = command
                .spawn()
                .with_context(|| format!("starting {}", command.get_program().display()))?;
            let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            Ok((child, pidfd))
        };
        std::thread::Builder::new().spawn(move || match spawn() {
            Ok((mut child, pidfd)) => {
                let _ = report_start.send(Ok((child.id(), pidfd)));
                report_status.send_replace(child.wait().ok());
            }
            Err(error) => drop(report_start.send(Err(error))),
        })?;
        let (pid, pidfd) = started.recv()??;
        Ok(Self { pid, pidfd, status, log })
    }

    /// Its pid as this process sees it, also if it runs in a node.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether it has yet to end.
    pub fn is_running(&self) -> bool {
        self.status.borrow().is_none()
    }

    /// Sends a signal; one that has already ended is left in peace.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        match pidfd_send_signal(&self.pidfd, signal) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait().await
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&self) -> Result<ExitStatus> {
        self.signal(Signal::KILL)?;
        self.wait().await
    }

    /// Waits up to [`DEADLINE`] for the end.
    pub async fn wait(&self) -> Result<ExitStatus> {
        tokio::time::timeout(DEADLINE, self.ended())
            .await
            .map_err(|_| self.failure("is still running"))?
    }

    /// Waits for the end, however long it takes.
    pub async fn ended(&self) -> Result<ExitStatus> {
        let status = *self.status.clone().wait_for(Option::is_some).await?;
        status.context("the exit status was lost")
    }

    /// The file that takes its standard output and error.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until it has printed a line that contains `text`, and returns that line.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        let line = async || {
            self.log().lines().find(|line| line.contains(text)).map(String::from).context("not yet")
        };
        self.wait_until(&format!("{text:?} in the log"), line).await
    }

    /// Like [`eventually`](crate::eventually), but gives up at once if this process ends, and shows the end of its
    /// log.
    pub async fn wait_until<T>(
        &self,
        description: &str,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        self.wait_until_within(DEADLINE, description, check).await
    }

    /// [`wait_until`](Self::wait_until) with another deadline.
    pub async fn wait_until_within<T>(
        &self,
        limit: Duration,
        description: &str,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let outcome = eventually_within(limit, description, async || {
            let status = *self.status.borrow();
            match (check().await, status) {
                (Ok(value), _) => Ok(Ok(value)),
                (Err(_), Some(status)) => Ok(Err(status)),
                (Err(error), None) => Err(error),
            }
        });
        match outcome.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(status)) => {
                Err(self.failure(&format!("ended ({status}) during the wait for: {description}")))
            }
            Err(error) => Err(self.failure(&format!("is running, but we {error:#}"))),
        }
    }

    /// Its CPU time and peak memory so far. It must still be running.
    pub fn usage(&self) -> Result<Usage> {
        if !self.is_running() {
            bail!(self.failure("has ended, so its usage is no longer known"));
        }
        Usage::of(self.pid)
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
        anyhow!("process {} {what}\n{} ends with:\n{tail}", self.pid, self.log.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal(Signal::KILL);
    }
}

impl Usage {
    /// The usage of any running process.
    pub fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        // The name in brackets may hold spaces. utime and stime are the 12th and 13th fields after
        // it.
        let (_, fields) = stat.rsplit_once(')').context("malformed stat file")?;
        let ticks = fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(str::parse::<u64>)
            .sum::<Result<u64, _>>()?;

        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("the process has ended")?;
        let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse()?;

        let cpu = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        Ok(Self { cpu, peak_rss: peak_kib * 1024 })
    }
}
