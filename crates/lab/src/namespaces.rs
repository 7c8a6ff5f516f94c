//! Linux namespaces that stand for a machine: a node, or the network between nodes.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::move_into_link_name_space;

use crate::command::Command;
use crate::janitor::Janitor;
use crate::process::Process;

/// Which namespaces are new.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    Network,
    Machine,
}

/// Namespaces that last as long as the process that holds them.
pub(crate) struct Namespaces {
    holder: Process,
    isolation: Isolation,
}

impl Isolation {
    /// The flags that `unshare` and `nsenter` share.
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Network => &["--net"],
            Self::Machine => &["--net", "--mount", "--uts", "--ipc"],
        }
    }
}

impl Namespaces {
    pub async fn create(
        janitor: &Arc<Janitor>,
        name: &str,
        isolation: Isolation,
    ) -> Result<Arc<Self>> {
        let mut unshare = Command::new(janitor, "unshare").args(isolation.flags());
        if isolation == Isolation::Machine {
            unshare = unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
        }
        // A waiting shell reaps orphans, as the first process of a PID namespace must.
        let holder = unshare.args(["sh", "-c", "echo ready; sleep infinity & wait"]).spawn(name)?;
        holder.wait_for_log("ready").await?;
        Ok(Arc::new(Self { holder, isolation }))
    }

    pub fn holder(&self) -> &Process {
        &self.holder
    }

    /// The holder's pid, refused once it has ended and could name another process.
    pub fn pid(&self) -> Result<u32> {
        ensure!(self.holder.is_running(), "the node or cluster is no longer running");
        Ok(self.holder.pid())
    }

    /// `nsenter`, ready for a program and its arguments.
    ///
    /// It leaves out the PID namespace, for which it would fork and so hide the program's pid.
    pub fn nsenter(&self) -> Result<std::process::Command> {
        let mut nsenter = std::process::Command::new("nsenter");
        nsenter.arg(format!("--target={}", self.pid()?)).args(self.isolation.flags()).arg("--");
        Ok(nsenter)
    }

    /// The PID namespace, if there is one.
    pub fn pid_namespace(&self) -> Result<Option<File>> {
        (self.isolation == Isolation::Machine).then(|| self.open("pid_for_children")).transpose()
    }

    /// Runs `work` in the network namespace. Sockets that it opens stay there.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let network = self.open("net")?;
        let enter_and_work = || {
            move_into_link_name_space(network.as_fd(), None)?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join())
            .map_err(|_| anyhow!("panic in a network namespace"))?
    }

    /// The root folder, as this process can reach it. Once the holder has ended, a path that leads
    /// nowhere.
    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.pid().unwrap_or(0)).into()
    }

    fn open(&self, kind: &str) -> Result<File> {
        Ok(File::open(format!("/proc/{}/ns/{kind}", self.pid()?))?)
    }
}
