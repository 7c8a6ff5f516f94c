//! Stands in for local-path-provisioner. It reads that one's ConfigMap; the agents make, erase and remove the folders.
//!
//! | Module | Job |
//! |---|---|
//! | `config` | The ConfigMap |
//! | `pattern` | The templates in a class's parameters |
//! | `wanted` | The folder that a claim is to get |
//! | `request` | Plans: asks the chosen node for that folder |
//! | `takeover` | Plans: makes one of local-path-provisioner's PVs an agent's |
//! | `helper` | The pod of a `setup` or `teardown` script |
//! | `scripts` | Plans: runs that pod when a folder is ready for it |
//! | `rival` | Whether local-path-provisioner still runs |

mod config;
mod helper;
mod pattern;
mod request;
mod rival;
mod run;
mod scripts;
mod takeover;
#[cfg(test)]
mod tests;
mod wanted;

pub use config::Config;
pub use run::run;
pub use wanted::{Wanted, folder};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "local-path-flags")]
pub struct Flags {
    /// The provisioner that its StorageClasses name
    #[arg(
        long = "local-path-provisioner",
        value_name = "NAME",
        default_value = "rancher.io/local-path"
    )]
    provisioner: String,
    /// The namespace of its ConfigMap and its pod; kube-system in k3s
    #[arg(
        id = "local-path-namespace",
        long,
        value_name = "NAME",
        default_value = "local-path-storage"
    )]
    namespace: String,
    /// Its ConfigMap
    #[arg(
        long = "local-path-config-map",
        value_name = "NAME",
        default_value = "local-path-config"
    )]
    config_map: String,
    /// Accept that a teardown script of your own finds its folder empty, and so cannot archive or keep the data
    #[arg(long = "local-path-erase-before-teardown")]
    erase_before_teardown: bool,
    /// Let helperPod.yaml ask for privileges, volumes and the node's namespaces
    #[arg(long = "local-path-allow-unsafe-helper-pod")]
    allow_unsafe_helper_pod: bool,
}
