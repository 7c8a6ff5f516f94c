//! Running the binary under test.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use holystone_lab::{Cluster, Command};

/// `HOLYSTONE_BINARY` is the path of another build, such as a release build. Its file must be named `holystone`.
pub fn binary() -> &'static str {
    static OTHER: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("HOLYSTONE_BINARY").ok());
    OTHER.as_deref().unwrap_or(env!("CARGO_BIN_EXE_holystone"))
}

/// `holystone` on the host, as the cluster's admin.
pub fn holystone(cluster: &Cluster, args: &[&str]) -> Command {
    cluster.command(binary()).args(args)
}

pub async fn install_crds(cluster: &Cluster) -> Result<()> {
    cluster.apply(holystone(cluster, &["crds"]).run().await?).await
}

/// `holystone controller` with no listener and no lease. A flag that is added later overrides these.
pub fn controller_command(cluster: &Cluster, controllers: &str) -> Command {
    holystone(
        cluster,
        &["controller", "--listen-address=", "--leader-elect=false", "--controllers", controllers],
    )
}

/// `holystone agent` with no listener: in the real node of that name, or else on the host.
pub fn agent_command(cluster: &Cluster, node: &str, config: &AgentConfig) -> Command {
    let command = cluster
        .node(node)
        .map_or_else(|_| cluster.command(binary()), |node| node.command(binary()));
    command
        .args(["agent", "--listen-address=", "--config-dir"])
        .arg(config.path())
        .arg("--state-dir")
        .arg(config.state_dir())
        .env("MY_NODE_NAME", node)
}

/// An agent's configuration folder.
#[derive(Clone)]
pub struct AgentConfig(PathBuf);

impl AgentConfig {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        cluster.temp_dir().map(Self)
    }

    /// One class whose disks are in `folder`; `fields` are further YAML fields, such as `volumeMode: Block`.
    pub fn with_class(cluster: &Cluster, class: &str, folder: &str, fields: &str) -> Result<Self> {
        let config = Self::new(cluster)?;
        config.set(
            "storageClassMap",
            &format!("{class}: {{hostDir: {folder}, mountDir: {folder}, {fields}}}"),
        )?;
        Ok(config)
    }

    /// For its agents to keep their state in, instead of the machine's `/var/lib`.
    pub fn state_dir(&self) -> PathBuf {
        self.0.with_extension("state")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Replaces a key's file in one step, as the kubelet does.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        let draft = self.0.join(format!(".{key}"));
        std::fs::write(&draft, value)?;
        Ok(std::fs::rename(draft, self.0.join(key))?)
    }
}
