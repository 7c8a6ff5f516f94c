//! A real node: containerd and a kubelet in namespaces of their own.

pub(crate) mod cgroups;
pub(crate) mod config;
mod storage;
pub(crate) mod wiring;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use tokio_util::sync::CancellationToken;

use crate::image::Archive;
use crate::janitor::Janitor;
use crate::namespaces::{Isolation, Namespaces};
use crate::network::{Endpoint, HttpResponse, loopback};
use crate::programs::{self, debian};
use crate::{Cluster, Command, Process, Program, lock};

/// A folder that every node has for itself, empty at first: the place for disk folders and hostPath
/// volumes.
pub const SCRATCH: &str = "/mnt";

/// What a node is [added](Cluster::add_node) with.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeOptions {
    name: String,
    kubelet_flags: Vec<String>,
}

impl NodeOptions {
    /// A node of that name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), kubelet_flags: vec![] }
    }

    /// Registers it with a `kubernetes.io/hostname` label that differs from its name.
    pub fn hostname_label(self, hostname: &str) -> Self {
        self.label("kubernetes.io/hostname", hostname)
    }

    /// Registers it with a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.kubelet_flag(format!("--node-labels={key}={value}"))
    }

    /// Adds a flag to its kubelet, such as `--register-with-taints=key=value:NoSchedule`.
    pub fn kubelet_flag(mut self, flag: impl Into<String>) -> Self {
        self.kubelet_flags.push(flag.into());
        self
    }
}

/// A real node, with its own mounts, network and processes. Clones share it.
#[derive(Clone)]
pub struct Node(Arc<Parts>);

struct Parts {
    name: String,
    number: u8,
    janitor: Arc<Janitor>,
    namespaces: Arc<Namespaces>,
    kubeconfig: PathBuf,
    api: Api<core::Node>,
    containerd: Process,
    kubelet_command: Command,
    kubelet: Mutex<Option<Arc<Process>>>,
    /// Set before the kill, so that whatever the kill makes fail can tell why.
    killed: AtomicBool,
}

impl Node {
    /// Brings up everything but the kubelet, which needs images first.
    pub(crate) async fn create(
        cluster: &Cluster,
        number: u8,
        options: NodeOptions,
    ) -> Result<Self> {
        let NodeOptions { name, kubelet_flags } = options;
        let (janitor, control_plane) = (cluster.janitor().clone(), cluster.control_plane());
        let hub = control_plane
            .network
            .as_ref()
            .context("a cluster that was started without nodes cannot get any")?;
        // A name may be used again after a kill, and may be too long for a host name.
        let id = format!("node-{number}");
        let home = janitor.folder(&id)?;
        let namespaces = Namespaces::create(&janitor, &id, Isolation::Machine).await?;
        let inside = |program: &OsStr| Command::new(&janitor, program).inside(Some(&namespaces));

        wiring::connect(&janitor, hub, &namespaces, number).await?;
        let prepare = inside("sh".as_ref()).args(["-s", &id]).stdin(include_str!("prepare.sh"));
        prepare
            .arg(&home)
            .arg(janitor.logs().join(&id))
            .arg(SCRATCH)
            .args(paths_to_keep(&janitor))
            .run()
            .await?;

        let cni_programs = debian::cni_folder().context("the CNI plugins are not installed")?;
        fs::write(home.join("pods.conflist"), config::cni(number).to_string())?;
        fs::write(home.join("containerd.toml"), config::containerd(cni_programs, &home))?;
        let containerd =
            inside("containerd".as_ref()).path_flag("config", home.join("containerd.toml"));
        let containerd = containerd.spawn(&format!("{id}-containerd"))?;
        containerd.wait_for_log("containerd successfully booted").await?;

        fs::write(
            home.join("kubelet.yaml"),
            config::kubelet(&cgroups::create(&janitor.name(), &id)?).to_string(),
        )?;
        let kubelet_command = inside(Program::Kubelet.path().await?.as_ref())
            .path_flag("config", home.join("kubelet.yaml"))
            .path_flag("kubeconfig", &control_plane.direct_kubeconfig)
            .args(["--hostname-override", &name, "--node-ip", &wiring::node_address(number)])
            .args(kubelet_flags);

        let (kubeconfig, api, kubelet) =
            (cluster.kubeconfig().into(), Api::all(cluster.client()), Mutex::default());
        let parts = Parts {
            name,
            number,
            janitor,
            namespaces,
            kubeconfig,
            api,
            containerd,
            kubelet_command,
            kubelet,
            killed: AtomicBool::new(false),
        };
        Ok(Self(Arc::new(parts)))
    }

    /// The name of its Node object.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it has not been killed.
    pub fn is_running(&self) -> bool {
        !self.0.killed.load(Ordering::SeqCst)
    }

    /// A program to run in the node, given by name or by absolute path. It starts in the node's
    /// root folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(&self.0.janitor, program)
            .inside(Some(&self.0.namespaces))
            .kubeconfig(&self.0.kubeconfig)
    }

    /// Runs a shell script in the node and returns its standard output. Its first failing command
    /// is an error.
    pub async fn sh(&self, script: &str) -> Result<String> {
        self.command("sh").args(["-ec", script]).run().await
    }

    /// GETs `path` from a port on the node's loopback.
    pub async fn http_get(&self, port: u16, path: &str) -> Result<HttpResponse> {
        self.endpoint(loopback(port)).http_get(path).await
    }

    /// GETs `path` from a pod of this cluster, by its IP address.
    pub async fn http_get_from_pod(
        &self,
        pod_ip: &str,
        port: u16,
        path: &str,
    ) -> Result<HttpResponse> {
        self.endpoint((pod_ip.parse::<std::net::IpAddr>()?, port).into()).http_get(path).await
    }

    /// Ends all of its processes and mounts at once, as a power cut would. Its Node object stays.
    pub async fn kill(&self) -> Result<()> {
        self.0.killed.store(true, Ordering::SeqCst);
        self.0.namespaces.holder().kill().await?;
        self.0.containerd.wait().await?;
        self.stop_kubelet().await
    }

    /// Kills the kubelet alone. Its pods run on.
    pub async fn stop_kubelet(&self) -> Result<()> {
        let kubelet = lock(&self.0.kubelet).take();
        if let Some(kubelet) = kubelet {
            kubelet.kill().await?;
        }
        Ok(())
    }

    /// Starts a new kubelet and waits until the node is Ready. A deleted Node object is registered
    /// again.
    pub async fn restart_kubelet(&self) -> Result<()> {
        self.stop_kubelet().await?;
        let kubelet =
            Arc::new(self.0.kubelet_command.spawn(&format!("node-{}-kubelet", self.0.number))?);
        *lock(&self.0.kubelet) = Some(kubelet.clone());
        // Until then, Ready could be the previous kubelet's word.
        kubelet.wait_for_log("Successfully registered node").await?;
        let ready = async || ensure_ready(self.0.api.get(self.name()).await?);
        kubelet.wait_until(&format!("{} to be Ready", self.name()), ready).await
    }

    pub(crate) fn number(&self) -> u8 {
        self.0.number
    }

    pub(crate) async fn import(&self, image: &Archive) -> Result<()> {
        let ctr = self.command("ctr").args([
            "--address",
            config::CONTAINERD_SOCKET,
            "--namespace=k8s.io",
        ]);
        self.unless_killed(ctr.args(["images", "import"]).arg(&image.0).run().await.map(drop))
    }

    pub(crate) fn share_host_port(&self, port: u16, stop: &CancellationToken) -> Result<()> {
        let host = Endpoint { namespaces: None, address: loopback(port) };
        self.unless_killed(self.endpoint(loopback(port)).forward_to(host, stop))
    }

    /// For what the cluster does to all of its nodes: another test may kill this one at any moment.
    fn unless_killed(&self, outcome: Result<()>) -> Result<()> {
        if self.is_running() { outcome } else { Ok(()) }
    }

    fn endpoint(&self, address: std::net::SocketAddr) -> Endpoint {
        Endpoint { namespaces: Some(self.0.namespaces.clone()), address }
    }
}

pub(crate) fn ensure_ready(node: core::Node) -> Result<()> {
    let conditions = node.status.and_then(|status| status.conditions);
    let ready = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
    ensure!(ready.as_ref().is_some_and(|condition| condition.status == "True"), "{ready:?}");
    Ok(())
}

/// The host's folders that a node needs, even if they lie under one that it replaces with its own.
fn paths_to_keep(janitor: &Janitor) -> Vec<PathBuf> {
    // Test binaries are in target/PROFILE/deps, one level below the product.
    let built =
        env::current_exe().ok().and_then(|binary| Some(binary.parent()?.parent()?.to_owned()));
    let folders = programs::folders()
        .chain(built)
        .chain(env::current_dir())
        .chain([janitor.state().into(), janitor.logs().into()]);
    folders.filter_map(|folder| folder.canonicalize().ok()).collect()
}
