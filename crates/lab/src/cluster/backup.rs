//! Backups of etcd, taken and restored with the control plane stopped.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Cluster, Component};

impl Cluster {
    /// Copies etcd's data, and returns the copy. The API server is away meanwhile.
    pub async fn back_up_etcd(&self) -> Result<PathBuf> {
        let backup = self.temp_dir()?.join("etcd");
        self.copy_while_stopped(&self.state_dir().join("etcd"), &backup).await?;
        Ok(backup)
    }

    /// Puts a backup in place, with its lower resourceVersions. kube-controller-manager is left stopped.
    pub async fn restore_etcd(&self, backup: &Path) -> Result<()> {
        self.stop_controller_manager().await?;
        self.copy_while_stopped(backup, &self.state_dir().join("etcd")).await
    }

    async fn copy_while_stopped(&self, from: &Path, to: &Path) -> Result<()> {
        self.stop_api_server().await?;
        // Killed, it would lose what it has not written out yet.
        self.component(Component::Etcd)?.terminate().await?;
        if to.exists() {
            std::fs::remove_dir_all(to)?;
        }
        self.command("cp").arg("-a").arg(from).arg(to).run().await?;
        self.0.control_plane.start_etcd().await?;
        self.start_api_server().await
    }
}
