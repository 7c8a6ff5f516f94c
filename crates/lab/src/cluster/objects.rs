//! Creating and reading a cluster's objects.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::Cluster;
use crate::network::loopback;
use crate::{Program, eventually};

impl Cluster {
    /// Runs kubectl as the admin and returns its standard output. Any status but 0 is an error.
    pub async fn kubectl(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String> {
        self.command(Program::Kubectl.path().await?).args(args).run().await
    }

    /// Applies YAML text, which may hold several documents, or a `serde_json::Value`.
    ///
    /// The apply is server-side and wins conflicts. It returns once any CRDs in it are served.
    pub async fn apply(&self, manifest: impl Display) -> Result<()> {
        let kubectl = self.command(Program::Kubectl.path().await?).stdin(manifest.to_string());
        let flags = [
            "--server-side",
            "--force-conflicts",
            "--validate=false",
            "--output=name",
            "--filename=-",
        ];
        let applied = kubectl.arg("apply").args(flags).run().await?;
        for crd in applied
            .lines()
            .filter_map(|name| name.strip_prefix("customresourcedefinition.apiextensions.k8s.io/"))
        {
            let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
            eventually(&format!("{crd} to be established"), async || {
                let crd = self.get(&path).await?;
                let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
                anyhow::ensure!(
                    conditions.any(|c| c["type"] == "Established" && c["status"] == "True"),
                    "{crd}"
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// GETs an API path, such as `/api/v1/persistentvolumes/a`. It costs far less than kubectl, so
    /// it suits polling.
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.0.client.request(http::Request::get(path).body(vec![])?).await?)
    }

    /// `stem` with a number that makes it unique in this cluster, for cluster-scoped objects and
    /// folders on nodes.
    pub fn unique_name(&self, stem: &str) -> String {
        self.0.janitor.unique(stem)
    }

    /// Creates a namespace with a unique name that starts with `stem`, ready for pods, and returns
    /// the name.
    pub async fn namespace(&self, stem: &str) -> Result<String> {
        let name = self.unique_name(stem);
        let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        Api::all(self.client())
            .create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() })
            .await?;
        self.create_default_service_account(&name).await?;
        Ok(name)
    }

    /// Writes a kubeconfig that acts as an existing ServiceAccount, and returns its path.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        self.token_kubeconfig(&[name, "--namespace", namespace]).await
    }

    /// The same with a token that names an existing Node, as that of a pod on it does.
    pub async fn service_account_kubeconfig_on(
        &self,
        node: &str,
        namespace: &str,
        name: &str,
    ) -> Result<PathBuf> {
        let bound = format!("--bound-object-name={node}");
        self.token_kubeconfig(&[name, "--namespace", namespace, "--bound-object-kind=Node", &bound])
            .await
    }

    /// A client that acts as the user of one of this cluster's kubeconfigs.
    pub async fn client_as(&self, kubeconfig: &Path) -> Result<kube::Client> {
        anyhow::ensure!(
            kubeconfig.starts_with(self.state_dir()),
            "{} is not this cluster's",
            kubeconfig.display()
        );
        super::credentials::connect(kubeconfig).await
    }

    async fn token_kubeconfig(&self, args: &[&str]) -> Result<PathBuf> {
        let token = self.kubectl(["create", "token", "--duration=24h"].iter().chain(args)).await?;
        let path = self.temp_dir()?.join("kubeconfig");
        self.control_plane().credentials.write_kubeconfig(
            &path,
            loopback(self.0.port.number),
            token.trim(),
        )?;
        Ok(path)
    }

    /// Pods are refused until it exists, and the controller that would create it may be slow or
    /// switched off.
    pub(super) async fn create_default_service_account(&self, namespace: &str) -> Result<()> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        let account = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
        );
        let create =
            async || Ok(accounts.patch("default", &PatchParams::apply("lab"), &account).await?);
        eventually("the default ServiceAccount", create).await.map(drop)
    }
}
