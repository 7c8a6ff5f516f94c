//! A virtual machine with Debian's kernel, systemd and udev, for what loop devices cannot show.

mod disks;
mod kubelet;
mod qemu;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use disks::{Bus, GuestDisk};
use kubelet::Kubelet;

use crate::janitor::Janitor;
use crate::namespaces::Namespaces;
use crate::node::wiring;
use crate::programs::debian::guest_system;
use crate::{Cluster, Command, Process, lock};

/// How long to wait for anything in a guest. Emulation on a busy machine is very slow.
pub const GUEST_DEADLINE: Duration = Duration::from_secs(1200);

/// What guest-system.sh has the guest print once it takes SSH connections.
const BOOTED: &str = "lab: the guest is up";

/// What a guest is [added](Cluster::add_guest) with.
#[derive(Clone, Debug)]
#[must_use]
pub struct GuestOptions {
    name: String,
    kubelet: bool,
}

impl GuestOptions {
    /// A guest with that host name. It reaches the API server, but has no Node object.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), kubelet: false }
    }

    /// Runs containerd and a kubelet in it, so that it joins the cluster as a node.
    pub fn with_kubelet(mut self) -> Self {
        self.kubelet = true;
        self
    }
}

/// A virtual machine. Clones share it.
///
/// It sees its cluster's [`state_dir`](Cluster::state_dir) at the same path, read-only, and no
/// other file of this machine.
#[derive(Clone)]
pub struct Guest(Arc<Parts>);

struct Parts {
    name: String,
    number: u8,
    janitor: Arc<Janitor>,
    hub: Arc<Namespaces>,
    /// QEMU, the kernel and the SSH key, which all guests share.
    system: PathBuf,
    /// Its disks and sockets.
    home: PathBuf,
    kubeconfig: PathBuf,
    kubelet: Option<Kubelet>,
    plugged: Mutex<Vec<GuestDisk>>,
    /// QEMU's monitor serves one client at a time.
    monitor: tokio::sync::Mutex<()>,
    running: Mutex<Option<Arc<Running>>>,
}

struct Running {
    qemu: Process,
    /// Commands share this SSH connection, as a key exchange takes seconds under emulation.
    connection: Process,
}

impl Guest {
    /// Sets it up, switched off.
    pub(crate) async fn create(
        cluster: &Cluster,
        number: u8,
        options: GuestOptions,
    ) -> Result<Self> {
        let (janitor, control_plane) = (cluster.janitor().clone(), cluster.control_plane());
        let hub = control_plane.network.clone().context("start the cluster `with_guests`")?;
        let system = tokio::task::spawn_blocking(guest_system).await??;
        let home = janitor.folder(format!("guest-{number}"))?;
        let copy = Command::new(&janitor, "cp").args(["--sparse=always", "--reflink=auto"]);
        copy.args([&system.join("root.img"), &home]).run().await?;
        wiring::connect_guest(&janitor, &hub, number).await?;
        Ok(Self(Arc::new(Parts {
            name: options.name,
            number,
            janitor,
            hub,
            system,
            home,
            kubeconfig: control_plane.direct_kubeconfig.clone(),
            kubelet: options.kubelet.then(|| Kubelet::new(cluster.client())),
            plugged: Mutex::default(),
            monitor: tokio::sync::Mutex::default(),
            running: Mutex::default(),
        })))
    }

    /// Its host name, and the name of its Node if it has a kubelet.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether it is switched on.
    pub fn is_running(&self) -> bool {
        lock(&self.0.running).is_some()
    }

    /// A program to run in the guest, as root.
    ///
    /// Its [`Process`] is an SSH client. When that ends, by a signal or by being dropped, the
    /// program gets SIGHUP.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(&self.0.janitor, program)
            .inside(Some(&self.0.hub))
            .through_ssh(self.ssh_arguments())
            .kubeconfig(&self.0.kubeconfig)
    }

    /// Runs a shell script in the guest and returns its standard output. Its first failing command
    /// is an error.
    pub async fn sh(&self, script: &str) -> Result<String> {
        self.command("sh").args(["-ec", script]).run().await
    }

    /// Copies a program of this machine onto the guest's `PATH`, where it outlasts a power cut.
    pub async fn install(&self, program: impl AsRef<Path>) -> Result<()> {
        let name = program.as_ref().file_name().context("the program has no name")?;
        let shared = self.0.home.join(name);
        tokio::fs::copy(&program, &shared).await?;
        let script = r#"dd if="$1" of="$2" bs=1M conv=fsync status=none; chmod +x "$2"; sync"#;
        let copy = self.command("sh").args(["-ec", script, "sh"]).arg(&shared);
        copy.arg(Path::new("/usr/local/bin").join(name)).run().await?;
        Ok(std::fs::remove_file(shared)?)
    }

    /// Starts it with what its disks hold. Waits until udev has settled and its Node, if it has a
    /// kubelet, is Ready.
    pub async fn power_on(&self) -> Result<()> {
        ensure!(!self.is_running(), "{} is already running", self.name());
        let qemu = self.qemu().spawn(&format!("{}-console", self.name()))?;
        let booted = async || qemu.log().contains(BOOTED).then_some(()).context("not yet");
        qemu.wait_until_within(GUEST_DEADLINE, "the guest to boot", booted).await?;

        // A connection that was killed leaves its socket behind.
        let socket = self.0.home.join("ssh");
        let _ = std::fs::remove_file(&socket);
        let ssh = Command::new(&self.0.janitor, "ssh").inside(Some(&self.0.hub));
        let connection = ssh.args(["-M", "-N"]).args(self.ssh_arguments()).spawn("ssh")?;
        let connected = async || Ok(std::fs::metadata(&socket)?);
        connection.wait_until_within(GUEST_DEADLINE, "a connection", connected).await?;
        *lock(&self.0.running) = Some(Arc::new(Running { qemu, connection }));

        let script = r#"mkdir -p "$1"; mount -t 9p -o ro,trans=virtio,msize=512000 lab "$1"
            udevadm settle --timeout "$2""#;
        let prepare = self.command("sh").args(["-ec", script, "sh"]).arg(self.0.janitor.state());
        prepare.arg(GUEST_DEADLINE.as_secs().to_string()).run().await?;
        self.start_kubelet().await
    }

    /// Stops it at once. What its kernel has not yet written to a disk is lost.
    pub async fn cut_power(&self) -> Result<()> {
        let running = self.stop_using()?;
        tokio::try_join!(running.qemu.kill(), running.connection.kill()).map(drop)
    }

    /// Shuts it down in good order, and [starts it again](Self::power_on).
    pub async fn reboot(&self) -> Result<()> {
        let running = self.stop_using()?;
        // In another job mode, a service that starts meanwhile cancels the shutdown, as dmeventd does.
        let power_off =
            "systemctl start --no-block --job-mode=replace-irreversibly poweroff.target";
        // The connection may close before the answer, so only QEMU's end shows success.
        let asked = self.sh(power_off).await;
        let ended = tokio::time::timeout(GUEST_DEADLINE, running.qemu.ended()).await;
        ended.with_context(|| format!("{} did not shut down: {asked:?}", self.name()))??;
        running.connection.kill().await?;
        self.power_on().await
    }

    fn stop_using(&self) -> Result<Arc<Running>> {
        lock(&self.0.running).take().with_context(|| format!("{} is not running", self.name()))
    }

    /// Only the cluster's own network leads to the guest, so its host key need not be checked.
    fn ssh_arguments(&self) -> Vec<OsString> {
        let options = [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "KexAlgorithms=curve25519-sha256",
            "LogLevel=ERROR",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ];
        let mut arguments: Vec<OsString> = vec!["-F".into(), "none".into()];
        arguments.extend(options.map(|option| format!("-o{option}").into()));
        arguments.extend(["-i".into(), self.0.system.join("key").into()]);
        arguments.extend(["-S".into(), self.0.home.join("ssh").into()]);
        arguments.push(format!("root@{}", wiring::node_address(self.0.number)).into());
        arguments
    }
}
