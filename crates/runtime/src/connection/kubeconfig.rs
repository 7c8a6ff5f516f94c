//! Which cluster and user are meant. kube's own loader refuses files and variables that kubectl accepts.

use std::env;
use std::path::PathBuf;

use kube::Config;
use kube::config::{AuthInfo, ExecAuthCluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Failure, proxy};
use crate::ClientOptions;

#[derive(Clone)]
pub struct Target {
    pub config: Config,
    /// None for a pod's service account.
    pub files: Vec<PathBuf>,
    pub context: String,
    user: Option<String>,
}

impl Target {
    /// A kubeconfig that is broken never falls back to another cluster.
    pub fn choose(options: &ClientOptions) -> Result<Self, Failure> {
        let files = files(options)?;
        if files.is_empty() && options.context.is_none() {
            let config = Config::incluster()
                .map_err(|_| "set KUBECONFIG, or run in a pod with a service account")?;
            return Ok(Self { config, files, context: String::new(), user: None });
        }
        let merged = merge(&files)?;
        let name = options.context.as_ref().or(merged.current_context.as_ref());
        let name =
            name.filter(|it| !it.is_empty()).ok_or("the kubeconfig has no current context")?;
        let context = merged.contexts.iter().find(|it| it.name == *name);
        let context = (context.and_then(|it| it.context.as_ref()))
            .ok_or_else(|| format!("the kubeconfig has no context {name}"))?;
        let cluster = merged.clusters.iter().find(|it| it.name == context.cluster);
        let cluster = (cluster.and_then(|it| it.cluster.as_ref()))
            .ok_or_else(|| format!("the kubeconfig has no cluster {}", context.cluster))?;
        // This reads the authority's file.
        let cluster = ExecAuthCluster::try_from(cluster)?;

        let server = cluster.server.as_ref().ok_or("the kubeconfig's cluster has no server")?;
        let mut config = Config::new(server.parse()?);
        if let Some(namespace) = context.namespace.as_ref().filter(|it| !it.is_empty()) {
            config.default_namespace = namespace.clone();
        }
        if let Some(pem) = &cluster.certificate_authority_data {
            let certificates =
                CertificateDer::pem_slice_iter(pem).map(|it| it.map(|der| der.to_vec()));
            config.root_cert = Some(certificates.collect::<Result<_, _>>()?);
        }
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name = cluster.tls_server_name.clone();
        let variable = |name: &str| env::var(name).ok();
        config.proxy_url =
            proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variable)?;
        config.auth_info = user(&merged, context.user.as_ref());
        if let Some(exec) = config.auth_info.exec.as_mut().filter(|it| it.provide_cluster_info) {
            exec.cluster = Some(cluster);
        }
        Ok(Self { config, files, context: name.clone(), user: context.user.clone() })
    }

    /// Its user, as the files have it now.
    pub fn read_user(&self) -> Result<AuthInfo, Failure> {
        Ok(user(&merge(&self.files)?, self.user.as_ref()))
    }
}

fn files(options: &ClientOptions) -> Result<Vec<PathBuf>, Failure> {
    if let Some(file) = &options.kubeconfig {
        return Ok(vec![file.clone()]);
    }
    // One that cannot be looked at is kept, so that reading it names the cause.
    let may_exist = |file: &PathBuf| file.try_exists().unwrap_or(true);
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let default = env::home_dir().map(|home| home.join(".kube/config"));
        return Ok(Vec::from_iter(default.filter(|file| file.exists())));
    };
    let files: Vec<_> = env::split_paths(&list).filter(may_exist).collect();
    if files.is_empty() {
        return Err(format!("KUBECONFIG names no file that exists: {}", list.display()).into());
    }
    Ok(files)
}

fn merge(files: &[PathBuf]) -> Result<Kubeconfig, Failure> {
    let mut merged = Kubeconfig::default();
    for file in files {
        let mut next = Kubeconfig::read_from(file)?;
        // kubectl writes an empty one, which must not hide a later file's.
        next.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(next)?;
    }
    Ok(merged)
}

fn user(kubeconfig: &Kubeconfig, name: Option<&String>) -> AuthInfo {
    let named = kubeconfig.auth_infos.iter().find(|it| Some(&it.name) == name);
    named.and_then(|it| it.auth_info.clone()).unwrap_or_default()
}
