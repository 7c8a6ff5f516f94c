//! A cluster's keys and certificates, and kubeconfigs that use them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use super::SERVICE_ADDRESS;

pub(super) const AUTHORITY: &str = "ca.crt";
pub(super) const SERVING_CERTIFICATE: &str = "serving.crt";
pub(super) const SERVING_KEY: &str = "serving.key";
pub(super) const SIGNING_KEY: &str = "service-accounts.key";
pub(super) const VERIFYING_KEY: &str = "service-accounts.pub";
pub(super) const TOKENS: &str = "tokens.csv";

pub(crate) struct Credentials {
    folder: PathBuf,
    pub admin_token: String,
}

impl Credentials {
    pub fn generate(folder: PathBuf) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "holystone-lab");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let names = ["127.0.0.1", &SERVICE_ADDRESS.ip().to_string(), "kubernetes.default.svc"]
            .map(String::from);
        let serving_key = KeyPair::generate()?;
        let serving = CertificateParams::new(names)?.signed_by(&serving_key, &authority)?;

        let signing_key = KeyPair::generate()?;
        let random =
            generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?;
        let admin_token = crate::hex(&random.expose());

        for (name, content) in [
            (AUTHORITY, authority.pem()),
            (SERVING_CERTIFICATE, serving.pem()),
            (SERVING_KEY, serving_key.serialize_pem()),
            (SIGNING_KEY, signing_key.serialize_pem()),
            (VERIFYING_KEY, signing_key.public_key_pem()),
            (TOKENS, format!("{admin_token},admin,admin,system:masters\n")),
        ] {
            fs::write(folder.join(name), content)?;
        }
        Ok(Self { folder, admin_token })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Writes a kubeconfig for the API server at `address`.
    pub fn write_kubeconfig(
        &self,
        path: &Path,
        address: std::net::SocketAddr,
        token: &str,
    ) -> Result<()> {
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority": self.file(AUTHORITY)});
        write_kubeconfig(path, cluster, json!({"token": token}))
    }
}

pub(crate) fn write_kubeconfig(path: &Path, cluster: Value, user: Value) -> Result<()> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    });
    Ok(fs::write(path, format!("{kubeconfig:#}\n"))?)
}

/// A client for one of the lab's kubeconfigs.
pub(crate) async fn connect(path: &Path) -> Result<kube::Client> {
    let kubeconfig = Kubeconfig::read_from(path)?;
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The user's HTTPS_PROXY cannot reach a cluster on loopback.
    config.proxy_url = None;
    // Tests must see a failure when it happens, and a proxy must pass it on.
    config.default_retry = false;
    config.read_timeout = None;
    Ok(config.try_into()?)
}
