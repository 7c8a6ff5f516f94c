//! The programs that the lab runs, and where they come from.

mod conda;
pub(crate) mod debian;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

use conda::Package;

/// A program that the lab fetches from conda-forge on first use.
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
    Promtool,
}

impl Program {
    /// Its path: in `KUBEBUILDER_ASSETS` if it is there, else in the cache, which is filled if need
    /// be.
    pub async fn path(self) -> Result<PathBuf> {
        let (name, package) = self.source();
        if let Some(present) =
            assets().map(|assets| assets.join(name)).filter(|path| path.is_file())
        {
            return Ok(present);
        }
        let folder = tokio::task::spawn_blocking(|| package.install()).await?;
        Ok(folder
            .with_context(|| format!("fetching {name}; or put it in $KUBEBUILDER_ASSETS"))?
            .join(name))
    }

    fn source(self) -> (&'static str, &'static Package) {
        match self {
            Self::Etcd => ("etcd", &conda::ETCD),
            Self::ApiServer => ("kube-apiserver", &conda::KUBERNETES_SERVER),
            Self::ControllerManager => ("kube-controller-manager", &conda::KUBERNETES_SERVER),
            Self::Scheduler => ("kube-scheduler", &conda::KUBERNETES_SERVER),
            Self::Kubelet => ("kubelet", &conda::KUBERNETES_NODE),
            Self::Kubectl => ("kubectl", &conda::KUBERNETES_CLIENT),
            Self::Helm => ("helm", &conda::HELM),
            Self::Promtool => ("promtool", &conda::PROMETHEUS),
        }
    }
}

/// The folders that fetched programs can be in.
pub(crate) fn folders() -> impl Iterator<Item = PathBuf> {
    assets().into_iter().chain(cache().ok())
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

fn cache() -> Result<PathBuf> {
    let configured =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = configured.or_else(|| env::home_dir().map(|home| home.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("holystone-lab"))
}
