//! A cluster: its start, its parts and its end.

mod backup;
mod control_plane;
pub(crate) mod credentials;
mod objects;
mod options;

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

pub use control_plane::Component;
pub(crate) use control_plane::ControlPlane;
pub use options::Options;

use crate::command::Command;
use crate::disk::Disk;
use crate::image::{Archive, HOLYSTONE_IMAGE, Image};
use crate::janitor::Janitor;
use crate::network::{Endpoint, Port, loopback};
use crate::node::{Node, NodeOptions, wiring};
use crate::programs::debian;
use crate::{Guest, GuestOptions, Process, Program, Proxy, lock};

/// The `kubernetes` Service's address. The API server itself listens there, so pods need no
/// kube-proxy.
pub(crate) const SERVICE_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1)), 443);

/// A real, throwaway Kubernetes cluster. Clones share it.
///
/// Everything that it made is removed by [`shutdown`](Self::shutdown), when the last clone is
/// dropped, or when this process ends in any way.
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

struct Parts {
    janitor: Arc<Janitor>,
    control_plane: ControlPlane,
    port: Port,
    kubeconfig: PathBuf,
    client: kube::Client,
    /// Ends the tasks that forward ports.
    stop: CancellationToken,
    fleet: Mutex<Fleet>,
    proxy_ports: Mutex<Vec<Port>>,
}

/// The nodes, and what each new one must be given.
#[derive(Default)]
struct Fleet {
    nodes: Vec<Node>,
    guests: Vec<Guest>,
    started: u8,
    images: Vec<Archive>,
    /// Ports of the host's loopback that are on each node's too, until their token is cancelled.
    shared_ports: Vec<(u16, CancellationToken)>,
}

impl Cluster {
    /// Starts a cluster and waits until all of it is ready. The first start fetches the programs.
    pub async fn start(options: Options) -> Result<Self> {
        if let Some(reason) = options.missing_privileges() {
            bail!(reason);
        }
        fetch_programs(&options).await?;
        let janitor = Arc::new(Janitor::start()?);
        let failure =
            || format!("starting a cluster (logs are kept in {})", janitor.keep_logs().display());
        let cluster = Self::assemble(&janitor, &options).await.with_context(failure)?;
        cluster.boot(&options).await.with_context(failure)?;
        Ok(cluster)
    }

    async fn assemble(janitor: &Arc<Janitor>, options: &Options) -> Result<Self> {
        let network =
            if options.has_network() { Some(wiring::create_hub(janitor).await?) } else { None };
        let port = Port::reserve()?;
        let control_plane = ControlPlane::new(janitor, network, port.number, options)?;
        let kubeconfig = janitor.state().join("kubeconfig");
        let credentials = &control_plane.credentials;
        credentials.write_kubeconfig(
            &kubeconfig,
            loopback(port.number),
            &credentials.admin_token,
        )?;
        let client = credentials::connect(&kubeconfig).await?;
        let (janitor, stop, fleet) = (janitor.clone(), CancellationToken::new(), Mutex::default());
        let proxy_ports = Mutex::default();
        Ok(Self(Arc::new(Parts {
            janitor,
            control_plane,
            port,
            kubeconfig,
            client,
            stop,
            fleet,
            proxy_ports,
        })))
    }

    async fn boot(&self, options: &Options) -> Result<()> {
        let Parts { control_plane, port, stop, .. } = &*self.0;
        if control_plane.network.is_some() {
            let api_server = Endpoint {
                namespaces: control_plane.network.clone(),
                address: control_plane.address,
            };
            Endpoint { namespaces: None, address: loopback(port.number) }
                .forward_to(api_server, stop)?;
            self.share_port(port.number, stop)?;
            self.load_image(Image::busybox()).await?;
        }
        control_plane.start_etcd().await?;
        self.start_api_server().await?;
        if options.scheduler {
            control_plane.start_scheduler().await?;
        }
        let controller_manager = async {
            match &options.controller_manager {
                Some(flags) => control_plane.start_controller_manager(flags).await,
                None => Ok(()),
            }
        };
        let nodes = (1..=options.nodes)
            .map(|number| self.add_node(NodeOptions::named(format!("node-{number}"))));
        tokio::try_join!(
            controller_manager,
            try_join_all(nodes),
            self.create_default_service_account("default")
        )?;
        lock(&self.0.fleet).nodes.sort_by_key(Node::number);
        Ok(())
    }

    /// A client with every permission. It never retries by itself.
    pub fn client(&self) -> kube::Client {
        self.0.client.clone()
    }

    /// The admin's kubeconfig. Like all that the lab makes, it works on the host and in every node.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    /// A program to run on the host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(&self.0.janitor, program).kubeconfig(self.kubeconfig())
    }

    /// A new empty folder that is removed with the cluster. The host and all nodes see it at the
    /// same path.
    pub fn temp_dir(&self) -> Result<PathBuf> {
        self.0.janitor.folder(self.0.janitor.unique("folder"))
    }

    /// A process of the control plane: for its log, its [`usage`](Process::usage), or a signal such
    /// as `STOP`.
    pub fn component(&self, component: Component) -> Result<Arc<Process>> {
        self.0.control_plane.process(component)
    }

    /// Kills the API server, as a crash would.
    pub async fn stop_api_server(&self) -> Result<()> {
        self.0.control_plane.stop(Component::ApiServer).await
    }

    /// Starts the API server again, at the same address, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.0.control_plane.start_api_server(&self.0.client).await
    }

    /// Kills kube-controller-manager, if it runs.
    pub async fn stop_controller_manager(&self) -> Result<()> {
        self.0.control_plane.stop(Component::ControllerManager).await
    }

    /// Starts a new kube-controller-manager, with `flags` in place of those added before.
    pub async fn restart_controller_manager(&self, flags: &[&str]) -> Result<()> {
        self.stop_controller_manager().await?;
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        self.0.control_plane.start_controller_manager(&flags).await
    }

    /// The real nodes, killed ones included, in the order of their start.
    pub fn nodes(&self) -> Vec<Node> {
        lock(&self.0.fleet).nodes.clone()
    }

    /// The newest real node of that name.
    pub fn node(&self, name: &str) -> Result<Node> {
        self.nodes()
            .into_iter()
            .rfind(|node| node.name() == name)
            .with_context(|| format!("no real node {name}"))
    }

    /// Adds a real node with all images loaded so far, and waits until it is Ready.
    /// The cluster must have been started with at least one.
    pub async fn add_node(&self, options: NodeOptions) -> Result<Node> {
        let node = Node::create(self, self.next_machine_number()?, options).await?;
        let images = {
            let mut fleet = lock(&self.0.fleet);
            fleet.shared_ports.retain(|(_, stop)| !stop.is_cancelled());
            fleet
                .shared_ports
                .iter()
                .try_for_each(|(port, stop)| node.share_host_port(*port, stop))?;
            fleet.nodes.push(node.clone());
            fleet.images.clone()
        };
        for image in &images {
            node.import(image).await?;
        }
        node.restart_kubelet().await?;
        Ok(node)
    }

    /// Adds a virtual machine and [starts](Guest::power_on) it. The cluster must have been started
    /// [`with_guests`](Options::with_guests).
    pub async fn add_guest(&self, options: GuestOptions) -> Result<Guest> {
        let guest = Guest::create(self, self.next_machine_number()?, options).await?;
        let images = {
            let mut fleet = lock(&self.0.fleet);
            fleet.guests.push(guest.clone());
            fleet.images.clone()
        };
        for image in &images {
            guest.import(image).await?;
        }
        guest.power_on().await?;
        Ok(guest)
    }

    fn next_machine_number(&self) -> Result<u8> {
        let mut fleet = lock(&self.0.fleet);
        fleet.started = fleet.started.checked_add(1).context("too many nodes")?;
        Ok(fleet.started)
    }

    /// A new disk of `size` bytes, all zeros. It needs nodes or [`Options::with_disks`].
    pub async fn disk(&self, size: u64) -> Result<Disk> {
        Disk::create(&self.0.janitor, size).await
    }

    /// Loads an image into every node, present and future.
    pub async fn load_image(&self, image: Image) -> Result<()> {
        let path = self.0.janitor.folder("images")?.join(self.0.janitor.unique("image"));
        let archive =
            tokio::task::spawn_blocking(move || image.write(&path).map(|()| Archive(path)))
                .await??;
        let (nodes, guests) = {
            let mut fleet = lock(&self.0.fleet);
            fleet.images.push(archive.clone());
            (fleet.nodes.clone(), fleet.guests.clone())
        };
        let into_nodes = try_join_all(nodes.iter().map(|node| node.import(&archive)));
        let into_guests = try_join_all(guests.iter().map(|guest| guest.import(&archive)));
        tokio::try_join!(into_nodes, into_guests).map(drop)
    }

    /// Loads [`Image::holystone`] and returns its name, [`HOLYSTONE_IMAGE`].
    pub async fn load_holystone_image(&self, binary: impl AsRef<Path>) -> Result<&'static str> {
        self.load_image(Image::holystone(binary)).await.map(|()| HOLYSTONE_IMAGE)
    }

    /// A new fault proxy, whose clients act as the admin.
    pub async fn proxy(&self) -> Result<Proxy> {
        self.proxy_as(self.kubeconfig()).await
    }

    /// A new fault proxy, whose clients act as the user of one of this cluster's kubeconfigs.
    pub async fn proxy_as(&self, kubeconfig: &Path) -> Result<Proxy> {
        anyhow::ensure!(
            kubeconfig.starts_with(self.state_dir()),
            "{} is not this cluster's",
            kubeconfig.display()
        );
        Proxy::start(self, kubeconfig, self.0.stop.child_token()).await
    }

    /// The folder that holds all of the cluster's state.
    pub fn state_dir(&self) -> &Path {
        self.0.janitor.state()
    }

    /// The folder that holds the log of every process and pod.
    pub fn log_dir(&self) -> &Path {
        self.0.janitor.logs()
    }

    /// Spares [`log_dir`](Self::log_dir) when the cluster is removed, and returns it.
    pub fn keep_logs(&self) -> &Path {
        self.0.janitor.keep_logs()
    }

    /// Removes the cluster now, for all clones, and reports if anything could not be removed.
    pub async fn shutdown(&self) -> Result<()> {
        self.0.stop.cancel();
        let janitor = self.0.janitor.clone();
        tokio::task::spawn_blocking(move || janitor.clean_up()).await?
    }

    pub(crate) fn janitor(&self) -> &Arc<Janitor> {
        &self.0.janitor
    }

    pub(crate) fn control_plane(&self) -> &ControlPlane {
        &self.0.control_plane
    }

    pub(crate) fn keep_reserved(&self, port: Port) {
        lock(&self.0.proxy_ports).push(port);
    }

    /// Makes a port of the host's loopback answer on every node's, until `stop` is cancelled.
    pub(crate) fn share_port(&self, port: u16, stop: &CancellationToken) -> Result<()> {
        let mut fleet = lock(&self.0.fleet);
        fleet.shared_ports.push((port, stop.clone()));
        fleet.nodes.iter().try_for_each(|node| node.share_host_port(port, stop))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.stop.cancel();
        // Nodes, disks and commands share the janitor, but must not keep the cluster alive.
        let _ = self.janitor.clean_up();
    }
}

/// Fetches side by side what the cluster would otherwise fetch one by one.
async fn fetch_programs(options: &Options) -> Result<()> {
    let mut programs = vec![Program::Etcd, Program::ApiServer, Program::Kubectl];
    if options.needs_root() {
        tokio::task::spawn_blocking(debian::install_packages).await??;
    }
    if options.guests {
        tokio::task::spawn_blocking(debian::guest_system).await??;
    }
    if options.nodes > 0 {
        programs.push(Program::Kubelet);
    }
    try_join_all(programs.into_iter().map(Program::path)).await.map(drop)
}
