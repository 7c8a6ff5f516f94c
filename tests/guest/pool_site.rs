//! An agent in the guest with one pool, for a Node that has no kubelet.

use anyhow::{Result, ensure};
use holystone_api::names::SELECTED_NODE;
use holystone_lab::{Cluster, GUEST_DEADLINE, Guest, Process, eventually_within};
use serde_json::Value;

use crate::common::{self, AgentConfig, Objects, manifests};
use crate::tenant::Tenant;

/// Its Node, pool and class all have one name.
pub struct PoolSite {
    cluster: Cluster,
    guest: Guest,
    pub name: String,
    pub config: AgentConfig,
    _controller: Process,
}

impl PoolSite {
    /// `store` is the pool's fields, in which `NAME` stands for its name. `parameters` are its class's.
    pub async fn new(
        cluster: &Cluster,
        guest: &Guest,
        store: &str,
        parameters: Value,
    ) -> Result<Self> {
        let name = cluster.unique_name("pool");
        cluster.create(manifests::node(&name)).await?;
        cluster.create(manifests::pool_class(&name, &name, parameters)).await?;
        guest.sh(&format!("mkdir -p /var/lib/{name}/plugins_registry; sync")).await?;
        let config = AgentConfig::new(cluster)?;
        config.set("pools", &format!("- {{name: NAME, {store}}}").replace("NAME", &name))?;
        let controller = common::controller_command(cluster, "provision").spawn("controller")?;
        Ok(Self {
            cluster: cluster.clone(),
            guest: guest.clone(),
            name,
            config,
            _controller: controller,
        })
    }

    /// Waits until the pool has been seen with free space.
    pub async fn start(&self) -> Result<Process> {
        let name = &self.name;
        let agent = self.guest.command("holystone").args([
            "agent",
            "--listen-address=",
            "--node-name",
            name,
        ]);
        let agent = agent.args([
            format!("--kubelet-dir=/var/lib/{name}"),
            format!("--state-dir=/var/lib/{name}"),
        ]);
        let agent = agent.arg("--config-dir").arg(self.config.path()).spawn("agent")?;
        let pool = self.cluster.object("LocalPool", "", &format!("{name}.{name}"));
        eventually_within(GUEST_DEADLINE, "the pool", async || {
            let status = pool.get().await?["status"].take();
            ensure!(status["waiting"].is_null(), "{status}");
            Ok(())
        })
        .await?;
        Ok(agent)
    }

    /// This node is chosen for its claim.
    pub async fn tenant(&self, size: &str, mode: &str) -> Result<Tenant> {
        let tenant = Tenant::new(&self.cluster, &self.name, size, mode, GUEST_DEADLINE).await?;
        tenant.claim.annotate(SELECTED_NODE, Some(&self.name)).await?;
        Ok(tenant)
    }

    /// Waits until a script succeeds in the guest.
    pub async fn until(&self, script: &str) -> Result<String> {
        eventually_within(GUEST_DEADLINE, script, async || self.guest.sh(script).await).await
    }
}
