//! A guest as a node, with cgroup v2 and the systemd driver.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::Api;

use super::{GUEST_DEADLINE, Guest};
use crate::image::Archive;
use crate::node::{self, config, wiring};
use crate::{Process, Program, lock};

const CNI_CONFIG: &str = "/etc/cni/net.d";

pub(super) struct Kubelet {
    nodes: Api<core::Node>,
    process: Mutex<Option<Arc<Process>>>,
    /// An image that comes while the guest is off is imported at its next start.
    images_to_import: tokio::sync::Mutex<Vec<Archive>>,
}

impl Kubelet {
    pub fn new(client: kube::Client) -> Self {
        let (process, images_to_import) = Default::default();
        Self { nodes: Api::all(client), process, images_to_import }
    }
}

impl Guest {
    pub(super) async fn start_kubelet(&self) -> Result<()> {
        let Some(kubelet) = &self.0.kubelet else { return Ok(()) };
        if lock(&kubelet.process).is_none() {
            self.install_kubelet().await?;
        }
        self.sh("systemctl start containerd").await?;
        self.import_images(kubelet).await?;

        let command = self
            .command("kubelet")
            .path_flag("config", self.0.home.join("kubelet.yaml"))
            .path_flag("kubeconfig", &self.0.kubeconfig)
            .args(["--node-ip", &wiring::node_address(self.0.number)])
            // At the default, cAdvisor takes most of an emulated processor.
            .arg("--housekeeping-interval=50s");
        let process = Arc::new(command.spawn(&format!("{}-kubelet", self.name()))?);
        *lock(&kubelet.process) = Some(process.clone());
        let boot = self.sh("cat /proc/sys/kernel/random/boot_id").await?;
        let ready = async || {
            let node = kubelet.nodes.get(self.name()).await?;
            let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
            ensure!(info.context("no status")?.boot_id == boot.trim(), "its status is old");
            node::ensure_ready(node)
        };
        process.wait_until_within(GUEST_DEADLINE, "the guest to be Ready", ready).await
    }

    async fn install_kubelet(&self) -> Result<()> {
        let mut settings = config::kubelet("/");
        // Without it the kubelet has no figures for its root filesystem, and then reports no volume's either.
        settings["localStorageCapacityIsolation"] = true.into();
        settings["cgroupDriver"] = "systemd".into();
        settings["runtimeRequestTimeout"] = format!("{}s", GUEST_DEADLINE.as_secs()).into();
        std::fs::write(self.0.home.join("kubelet.yaml"), settings.to_string())?;

        let containerd = config::containerd("/usr/lib/cni", Path::new(CNI_CONFIG))
            + r#"containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
                containerd.runtimes.runc.options.SystemdCgroup = true"#;
        for (path, content) in [
            ("/etc/containerd/config.toml".to_owned(), containerd),
            (format!("{CNI_CONFIG}/pods.conflist"), config::cni(self.0.number).to_string()),
        ] {
            self.command("install").args(["-D", "/dev/stdin", &path]).stdin(content).run().await?;
        }
        self.install(Program::Kubelet.path().await?).await
    }

    pub(crate) async fn import(&self, image: &Archive) -> Result<()> {
        let Some(kubelet) = &self.0.kubelet else { return Ok(()) };
        kubelet.images_to_import.lock().await.push(image.clone());
        if lock(&kubelet.process).is_none() {
            return Ok(());
        }
        let boot = || lock(&self.0.running).clone();
        let Some(before) = boot() else { return Ok(()) };
        let imported = self.import_images(kubelet).await;
        // Another test may have switched it off meanwhile.
        if boot().is_some_and(|now| Arc::ptr_eq(&before, &now)) { imported } else { Ok(()) }
    }

    async fn import_images(&self, kubelet: &Kubelet) -> Result<()> {
        let mut images = kubelet.images_to_import.lock().await;
        while let Some(image) = images.first() {
            let script = r#"systemctl start containerd
                ctr --namespace=k8s.io --connect-timeout=20m images import "$1"; sync"#;
            self.command("sh").args(["-ec", script, "sh"]).arg(&image.0).run().await?;
            images.remove(0);
        }
        Ok(())
    }
}
