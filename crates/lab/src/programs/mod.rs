//! The programs that the lab runs, and where they come from.

mod cache;
mod conda;
pub(crate) mod debian;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// A program that the lab fetches on first use: from conda-forge, but for promtool and the registry,
/// which are Debian's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    Kubectl,
    Helm,
    Helm4,
    Promtool,
    Registry,
    /// It is installed, as its other programs and files lie around it.
    Postgres,
    /// Of the oldest Kubernetes that the chart accepts.
    OldestApiServer,
    OldestControllerManager,
}

impl Program {
    /// Its path: in `KUBEBUILDER_ASSETS` if it is there, else in the cache, which is filled if need
    /// be.
    pub async fn path(self) -> Result<PathBuf> {
        let name = self.name();
        if let Some(present) =
            assets().map(|assets| assets.join(name)).filter(|path| path.is_file())
        {
            return Ok(present);
        }
        let folder = tokio::task::spawn_blocking(move || self.fetch()).await?;
        Ok(folder
            .with_context(|| format!("fetching {name}; or put it in $KUBEBUILDER_ASSETS"))?
            .join(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer | Self::OldestApiServer => "kube-apiserver",
            Self::ControllerManager | Self::OldestControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Helm | Self::Helm4 => "helm",
            Self::Postgres => "postgres",
            Self::Registry => "docker-registry",
            Self::Promtool => "promtool",
        }
    }

    /// Returns the folder that holds it.
    fn fetch(self) -> Result<PathBuf> {
        match self {
            Self::Etcd => conda::ETCD.install(),
            Self::ApiServer | Self::ControllerManager | Self::Scheduler => {
                conda::KUBERNETES_SERVER.install()
            }
            Self::Kubelet => conda::KUBERNETES_NODE.install(),
            Self::Kubectl => conda::KUBERNETES_CLIENT.install(),
            Self::Helm => conda::HELM.install(),
            Self::Postgres => debian::postgres_folder(),
            Self::Helm4 => conda::HELM_4.install(),
            Self::OldestApiServer | Self::OldestControllerManager => {
                conda::OLDEST_KUBERNETES_SERVER.install()
            }
            // It has had a package of its own since Debian 13.
            Self::Promtool => debian::unpacked(self.name(), &["promtool", "prometheus"]),
            Self::Registry => debian::unpacked(self.name(), &["docker-registry"]),
        }
    }
}

/// The folders that fetched programs can be in.
pub(crate) fn folders() -> impl Iterator<Item = PathBuf> {
    assets().into_iter().chain(cache::root().ok())
}

/// The caller's `PATH` with the system folders, which hold `losetup` and `mkfs` and are not on
/// everyone's.
pub(crate) fn search_path() -> OsString {
    let mut path = OsString::from("/usr/sbin:/usr/bin:/sbin:/bin");
    if let Some(own) = env::var_os("PATH") {
        path.push(":");
        path.push(own);
    }
    path
}

/// Where a system program is.
pub(crate) fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn assets() -> Option<PathBuf> {
    std::path::absolute(env::var_os("KUBEBUILDER_ASSETS")?).ok()
}
