//! How a command reaches the cluster.

use std::path::PathBuf;

use anyhow::Result;
use holystone_runtime::{Client, ClientOptions};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// Use this kubeconfig file instead of KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// Use this context of the kubeconfig
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
}

impl ClusterArgs {
    pub fn options(&self) -> ClientOptions {
        ClientOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            ..ClientOptions::default()
        }
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.options()).await?)
    }
}
