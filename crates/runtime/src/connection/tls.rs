//! X.509 v1 client certificates, which `openssl x509 -req` makes and the API server accepts.
//!
//! rustls parses a client's certificate only to compare its public key with the private one, and cannot parse v1. It
//! skips that for a key that does not show its public half.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

/// Does nothing if the program has chosen a provider already.
pub fn accept_old_client_certificates() {
    let _ = CryptoProvider { key_provider: &OpaqueKeys, ..ring() }.install_default();
}

#[allow(deprecated, reason = "it is the provider that kube uses")]
fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug)]
struct OpaqueKeys;

impl KeyProvider for OpaqueKeys {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(OpaqueKey(ring().key_provider.load_private_key(key)?)))
    }
}

#[derive(Debug)]
struct OpaqueKey(Arc<dyn SigningKey>);

impl SigningKey for OpaqueKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
