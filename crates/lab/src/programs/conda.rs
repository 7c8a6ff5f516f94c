//! Pinned conda-forge packages, fetched once into the user's cache.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ureq::tls::{RootCerts, TlsConfig};

use super::cache;

const CHANNEL: &str = "conda-forge";
const DOWNLOAD_ATTEMPTS: usize = 3;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(900);

/// A linux-64 package. These are Go programs that need no other package, so there is nothing to
/// solve.
pub(super) struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

pub(super) const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};
pub(super) const KUBERNETES_SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
};
pub(super) const KUBERNETES_NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    programs: &["kubelet"],
};
pub(super) const KUBERNETES_CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &["kubectl"],
};
pub(super) const HELM: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    programs: &["helm"],
};
pub(super) const HELM_4: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};
pub(super) const OLDEST_KUBERNETES_SERVER: Package = Package {
    file: "kubernetes-server-1.30.3-haa56f51_0.conda",
    sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
    programs: &["kube-apiserver", "kube-controller-manager"],
};

impl Package {
    /// Returns the folder with the package's programs, after fetching them if need be.
    pub fn install(&self) -> Result<PathBuf> {
        let architecture = std::env::consts::ARCH;
        ensure!(
            architecture == "x86_64",
            "the lab pins its programs for x86_64 only, and this is {architecture}"
        );
        let name = self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        cache::fill(name, |folder| self.unpack(&self.download(folder)?, folder))
    }

    fn download(&self, folder: &Path) -> Result<Vec<u8>> {
        let channel =
            Channel::from_str(CHANNEL, &ChannelConfig::default_with_root_dir(folder.into()))?;
        let url = channel.platform_url(Subdir::Linux64).join(self.file)?;
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the download is public and pinned"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = ureq::config::Config::builder()
            .tls_config(tls.build())
            .timeout_global(Some(DOWNLOAD_TIMEOUT));
        let agent = config.build().new_agent();
        let get = || agent.get(url.as_str()).call()?.body_mut().with_config().read_to_vec();
        let archive = (1..DOWNLOAD_ATTEMPTS).fold(get(), |outcome, _| outcome.or_else(|_| get()));
        archive.with_context(|| format!("downloading {url}"))
    }

    fn unpack(&self, archive: &[u8], folder: &Path) -> Result<()> {
        let digest = crate::sha256(archive);
        ensure!(
            digest == self.sha256,
            "{} has the SHA-256 digest {digest}, not {}",
            self.file,
            self.sha256
        );
        match self.file.strip_suffix(".conda") {
            Some(stem) => {
                let mut zip = zip::ZipArchive::new(Cursor::new(archive))?;
                self.unpack_programs(
                    zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?,
                    folder,
                )
            }
            None => self.unpack_programs(bzip2::read::BzDecoder::new(archive), folder),
        }
    }

    fn unpack_programs(&self, tar: impl Read, folder: &Path) -> Result<()> {
        let mut missing = self.programs.to_vec();
        let mut tar = tar::Archive::new(tar);
        let mut entries = tar.entries()?;
        while !missing.is_empty() {
            let mut entry =
                entries.next().with_context(|| format!("{} lacks {missing:?}", self.file))??;
            let path = entry.path()?.into_owned();
            if let Some(index) = missing.iter().position(|name| path == Path::new("bin").join(name))
            {
                entry.unpack(folder.join(missing.swap_remove(index)))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_archive_with_another_digest_is_not_unpacked() {
        let folder = tempfile::tempdir().unwrap();
        let error = super::ETCD.unpack(b"something else", folder.path()).unwrap_err();
        assert!(error.to_string().contains("has the SHA-256 digest"), "{error}");
    }
}
