//! etcd, the API server, kube-controller-manager and kube-scheduler.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use super::credentials::{self, Credentials};
use super::{Options, SERVICE_ADDRESS};
use crate::command::Command;
use crate::janitor::Janitor;
use crate::namespaces::Namespaces;
use crate::network::{Port, loopback};
use crate::process::Process;
use crate::{Program, lock};

const UNTHROTTLED_SINGLETON: [&str; 4] =
    ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=5000", "--kube-api-burst=5000"];
/// Trades memory for CPU time. Not for the controllers, which benchmarks measure as they are in
/// production.
const LAZY_GARBAGE_COLLECTION: &str = "300";

/// A process of the control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

pub(crate) struct ControlPlane {
    janitor: Arc<Janitor>,
    /// The network that the nodes are joined to. Without nodes, everything is on the host's
    /// loopback.
    pub network: Option<Arc<Namespaces>>,
    pub credentials: Credentials,
    /// Where the API server listens, inside `network` if there is one.
    pub address: SocketAddr,
    /// The admin's kubeconfig for `address`.
    pub direct_kubeconfig: PathBuf,
    api_server_flags: Vec<String>,
    is_oldest: bool,
    etcd_ports: [Port; 2],
    running: Mutex<HashMap<Component, Arc<Process>>>,
}

impl ControlPlane {
    pub fn new(
        janitor: &Arc<Janitor>,
        network: Option<Arc<Namespaces>>,
        port: u16,
        options: &Options,
    ) -> Result<Self> {
        let credentials = Credentials::generate(janitor.folder("credentials")?)?;
        let address = if network.is_some() { SERVICE_ADDRESS } else { loopback(port) };
        let direct_kubeconfig = credentials.file("direct.kubeconfig");
        credentials.write_kubeconfig(&direct_kubeconfig, address, &credentials.admin_token)?;
        Ok(Self {
            janitor: janitor.clone(),
            network,
            credentials,
            address,
            direct_kubeconfig,
            api_server_flags: options.api_server.clone(),
            is_oldest: options.is_oldest,
            etcd_ports: [Port::reserve()?, Port::reserve()?],
            running: Mutex::default(),
        })
    }

    pub fn process(&self, component: Component) -> Result<Arc<Process>> {
        lock(&self.running)
            .get(&component)
            .cloned()
            .with_context(|| format!("{component:?} is not running"))
    }

    pub async fn stop(&self, component: Component) -> Result<()> {
        let process = lock(&self.running).remove(&component);
        if let Some(process) = process {
            process.kill().await?;
        }
        Ok(())
    }

    pub async fn start_etcd(&self) -> Result<()> {
        let [clients, peers] = self.etcd_urls();
        let etcd = self
            .command(Program::Etcd)
            .await?
            .path_flag("data-dir", self.janitor.state().join("etcd"))
            .args([
                "--unsafe-no-fsync",
                "--logger=zap",
                "--heartbeat-interval=100",
                "--election-timeout=500",
            ])
            .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
            .arg(format!("--initial-cluster=default={peers}"))
            // This etcd cannot be asked for a watch's progress. Unless it reports that unasked, the
            // watch cache lags, and a watch with no resourceVersion ends in "Too large resource
            // version".
            .env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "500ms")
            .env("GOGC", LAZY_GARBAGE_COLLECTION);
        self.spawn(Component::Etcd, "etcd", &etcd)?
            .wait_for_log("serving client traffic")
            .await
            .map(drop)
    }

    pub async fn start_api_server(&self, client: &kube::Client) -> Result<()> {
        let [etcd, _] = self.etcd_urls();
        let ip = self.address.ip().to_string();
        let api_server = self
            .command(if self.is_oldest { Program::OldestApiServer } else { Program::ApiServer })
            .await?
            .args(["--etcd-servers", &etcd, "--bind-address", &ip, "--advertise-address", &ip])
            .arg(format!("--secure-port={}", self.address.port()))
            .arg(format!("--service-cluster-ip-range={}/24", SERVICE_ADDRESS.ip()))
            .path_flag("tls-cert-file", self.credentials.file(credentials::SERVING_CERTIFICATE))
            .path_flag("tls-private-key-file", self.credentials.file(credentials::SERVING_KEY))
            .path_flag("token-auth-file", self.credentials.file(credentials::TOKENS))
            .path_flag(
                "service-account-key-file",
                self.credentials.file(credentials::VERIFYING_KEY),
            )
            .path_flag(
                "service-account-signing-key-file",
                self.credentials.file(credentials::SIGNING_KEY),
            )
            .args([
                "--service-account-issuer=https://kubernetes.default.svc",
                "--authorization-mode=RBAC",
            ])
            .args(["--allow-privileged", "--kubelet-preferred-address-types=InternalIP"])
            .arg("--endpoint-reconciler-type=none")
            .args(&self.api_server_flags)
            .env("GOGC", LAZY_GARBAGE_COLLECTION);
        let ready =
            async || Ok(client.request_text(http::Request::get("/readyz").body(vec![])?).await?);
        let process = self.spawn(Component::ApiServer, "kube-apiserver", &api_server)?;
        process.wait_until("the API server to be ready", ready).await.map(drop)
    }

    pub async fn start_controller_manager(&self, flags: &[String]) -> Result<()> {
        let manager = self
            .command(if self.is_oldest {
                Program::OldestControllerManager
            } else {
                Program::ControllerManager
            })
            .await?
            .path_flag("kubeconfig", &self.direct_kubeconfig)
            .path_flag("root-ca-file", self.credentials.file(credentials::AUTHORITY))
            .path_flag("flex-volume-plugin-dir", self.janitor.state().join("flex-volumes"))
            .args(UNTHROTTLED_SINGLETON)
            .args(flags);
        let process =
            self.spawn(Component::ControllerManager, "kube-controller-manager", &manager)?;
        // The informers start only after every controller has, so the first synced cache means that
        // all are up.
        process.wait_for_log("Caches are synced").await.map(drop)
    }

    pub async fn start_scheduler(&self) -> Result<()> {
        let scheduler = self.command(Program::Scheduler).await?;
        let scheduler =
            scheduler.path_flag("kubeconfig", &self.direct_kubeconfig).args(UNTHROTTLED_SINGLETON);
        self.spawn(Component::Scheduler, "kube-scheduler", &scheduler).map(drop)
    }

    fn etcd_urls(&self) -> [String; 2] {
        self.etcd_ports.each_ref().map(|port| format!("http://{}", loopback(port.number)))
    }

    async fn command(&self, program: Program) -> Result<Command> {
        Ok(Command::new(&self.janitor, program.path().await?).inside(self.network.as_ref()))
    }

    fn spawn(&self, component: Component, name: &str, command: &Command) -> Result<Arc<Process>> {
        let mut running = lock(&self.running);
        ensure!(
            !running.get(&component).is_some_and(|process| process.is_running()),
            "{name} is already running"
        );
        let process = Arc::new(command.spawn(name)?);
        running.insert(component, process.clone());
        Ok(process)
    }
}
