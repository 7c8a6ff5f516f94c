//! Holystone's processes, each behind the fault proxy, and started again when they end, as a kubelet would.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_lab::{Command, HOLYSTONE_IMAGE, Process, Proxy, Signal};

use crate::common::{Objects, agent_command, controller_command, text};
use crate::estate::{Estate, NODES};

pub struct Product {
    pub proxy: Proxy,
    pub agents: Vec<Replica>,
    pub controllers: Vec<Replica>,
}

pub struct Replica {
    name: String,
    command: Command,
    process: RefCell<Rc<Process>>,
    logs: RefCell<Vec<PathBuf>>,
}

impl Product {
    pub async fn start(estate: &Estate) -> Result<Self> {
        let proxy = estate.cluster.proxy().await?;
        let replica = |name, command: Command| {
            Replica::start(
                name,
                command.kubeconfig(proxy.kubeconfig()).env("MY_NAMESPACE", &estate.namespace),
            )
        };
        let mut agents = Vec::new();
        for node in NODES {
            let status = estate.cluster.object("Node", "", node).get().await?["status"].take();
            let agent = agent_command(&estate.cluster, node, &estate.agent_config(node)?)
                .args(["--move-address", text(&status["addresses"][0]["address"])])
                .env("JOB_CONTAINER_IMAGE", HOLYSTONE_IMAGE);
            agents.push(replica(format!("agent-{node}"), agent)?);
        }
        let controllers = (1..=2).map(|number| {
            let controller = controller_command(
                &estate.cluster,
                "reclaim,recovery,growth,unstick,provision,move",
            )
            .args(["--leader-elect=true", "--leader-elect-lease-duration=3s"])
            .args(["--recycler-image", HOLYSTONE_IMAGE]);
            replica(format!("controller-{number}"), controller)
        });
        let controllers = controllers.collect::<Result<_>>()?;
        Ok(Self { proxy, agents, controllers })
    }

    fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.agents.iter().chain(&self.controllers)
    }

    /// Ends only with an error.
    pub async fn supervise(&self) -> Result<Vec<Infallible>> {
        try_join_all(self.replicas().map(Replica::supervise)).await
    }

    pub fn never_panicked(&self) -> Result<()> {
        for log in self.replicas().flat_map(|replica| replica.logs.borrow().clone()) {
            ensure!(!std::fs::read_to_string(&log)?.contains("panicked"), "see {log:?}");
        }
        Ok(())
    }
}

impl Replica {
    /// A process that cannot reach the API server at its start ends at once.
    const RESTART_DELAY: std::time::Duration = std::time::Duration::from_millis(300);

    fn start(name: String, command: Command) -> Result<Self> {
        let process = command.spawn(&name)?;
        let logs = RefCell::new(vec![process.log_path().to_owned()]);
        Ok(Self { name, command, process: RefCell::new(Rc::new(process)), logs })
    }

    async fn supervise(&self) -> Result<Infallible> {
        loop {
            let process = self.process.borrow().clone();
            process.ended().await?;
            tokio::time::sleep(Self::RESTART_DELAY).await;
            if Rc::ptr_eq(&process, &self.process.borrow()) {
                self.start_successor()?;
            }
        }
    }

    /// Returns the process whose place it takes.
    pub fn start_successor(&self) -> Result<Rc<Process>> {
        let successor = self.command.spawn(&self.name)?;
        self.logs.borrow_mut().push(successor.log_path().to_owned());
        Ok(self.process.replace(Rc::new(successor)))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.borrow().signal(signal)
    }
}
