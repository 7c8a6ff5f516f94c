//! How a command reaches the cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use holystone_admin::text::quoted;
use holystone_runtime::{Client, ClientOptions, Impersonation};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// Use this kubeconfig file instead of KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// Use this context of the kubeconfig
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
    /// Act as this user or service account
    #[arg(long, visible_alias = "as", value_name = "USER", global = true)]
    as_user: Option<String>,
    /// With --as-user: act as a member of this group; it can be given several times
    #[arg(long, value_name = "GROUP", global = true, requires = "as_user")]
    as_group: Vec<String>,
    /// How long to wait for each answer of the API server [default: 30s]
    #[arg(long, value_name = "DURATION", global = true, value_parser = crate::moment::period)]
    request_timeout: Option<Duration>,
}

impl ClusterArgs {
    pub fn options(&self) -> ClientOptions {
        ClientOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            deadline: self.request_timeout.unwrap_or(ClientOptions::default().deadline),
            ..ClientOptions::default()
        }
    }

    /// The flags that lead kubectl to the same cluster, each after a space.
    pub fn flags(&self) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.to_string_lossy());
        let mut flags = vec![
            ("kubeconfig", kubeconfig.as_deref()),
            ("context", self.context.as_deref()),
            ("as", self.as_user.as_deref()),
        ];
        flags.extend(self.as_group.iter().map(|group| ("as-group", Some(group.as_str()))));
        let given = flags.into_iter().filter_map(|(flag, value)| Some((flag, quoted(value?))));
        given.map(|(flag, value)| format!(" --{flag} {value}")).collect()
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_with(self.options()).await
    }

    pub async fn connect_with(&self, options: ClientOptions) -> Result<Client> {
        let mut as_whom = Impersonation::default();
        (as_whom.user, as_whom.groups) = (self.as_user.clone(), self.as_group.clone());
        Ok(Client::connect_as(options, as_whom).await?)
    }
}
