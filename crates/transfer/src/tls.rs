//! Mutual TLS 1.3 with raw public keys (RFC 7250). Each side accepts exactly one key, and no authority is involved.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::Ed25519KeyPair;
use rustix::net::sockopt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

pub type Connection = TlsStream<BufReader<TcpStream>>;

pub struct Key {
    own: Arc<CertifiedKey>,
    /// A SubjectPublicKeyInfo, in base64.
    pub public: String,
}

impl Key {
    pub fn generate() -> io::Result<Self> {
        let document = Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new())
            .map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
        let document = PrivatePkcs8KeyDer::from(document.as_ref().to_vec());
        let key =
            provider().key_provider.load_private_key(document.into()).map_err(io::Error::other)?;
        let public = key.public_key().ok_or(io::ErrorKind::InvalidData)?.to_vec();
        Ok(Self {
            public: BASE64_STANDARD.encode(&public),
            own: CertifiedKey::new(vec![public.into()], key).into(),
        })
    }

    pub async fn accept(&self, socket: TcpStream, peers_key: &str) -> io::Result<Connection> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(Arc::new(Peer(peers_key.into())))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.own.clone())));
        config.send_tls13_tickets = 0;
        let mut connection = TlsAcceptor::from(Arc::new(config)).accept(prepare(socket)?).await?;
        // This side sends the data, and rustls would write 64 KiB at a time.
        connection.get_mut().1.set_buffer_limit(Some(2 * crate::BUFFER));
        Ok(connection.into())
    }

    pub async fn connect(&self, address: SocketAddr, peers_key: &str) -> io::Result<Connection> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Peer(peers_key.into())))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.own.clone(),
            )));
        config.resumption = Resumption::disabled();
        let socket = prepare(TcpStream::connect(address).await?)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket).await?.into())
    }
}

/// rsync can be silent for long, so only the kernel can tell that the other side is gone. That takes it a minute.
fn prepare(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    let period = Duration::from_secs(10);
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, period)?;
    sockopt::set_tcp_keepintvl(&socket, period)?;
    sockopt::set_tcp_keepcnt(&socket, 5)?;
    socket.set_nodelay(true)?;
    // rustls reads 4 KiB at a time.
    Ok(BufReader::with_capacity(crate::BUFFER, socket))
}

#[allow(deprecated, reason = "it is the provider that kube uses")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The other side's [`Key::public`].
#[derive(Debug)]
struct Peer(String);

type Verdict<T = HandshakeSignatureValid> = Result<T, Error>;

impl Peer {
    fn check(&self, key: &CertificateDer) -> Verdict<()> {
        if BASE64_STANDARD.encode(key) == self.0 {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }
}

fn verify(message: &[u8], key: &CertificateDer, signature: &DigitallySignedStruct) -> Verdict {
    verify_tls13_signature_with_raw_key(
        message,
        &key.as_ref().into(),
        signature,
        &provider().signature_verification_algorithms,
    )
}

/// The methods that rustls asks of both kinds of verifier.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verdict {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Verdict {
            verify(message, key, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Peer {
    signature_checks!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Peer {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// The source's end and the target's. Each side expects the key that is given for it.
    pub async fn connect(
        keys: [&Key; 2],
        expected: [&str; 2],
    ) -> (io::Result<Connection>, io::Result<Connection>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let accept = async { keys[0].accept(listener.accept().await?.0, expected[1]).await };
        tokio::join!(accept, keys[1].connect(listener.local_addr().unwrap(), expected[0]))
    }

    #[tokio::test]
    async fn each_side_accepts_only_the_others_key() {
        let [source, target, stranger] = [(); 3].map(|()| Key::generate().unwrap());
        let expected = [&*source.public, &*target.public];
        assert!(matches!(connect([&source, &target], expected).await, (Ok(_), Ok(_))));
        assert!(connect([&source, &stranger], expected).await.0.is_err());
        assert!(connect([&stranger, &target], expected).await.1.is_err());
        assert!(connect([&source, &target], [&source.public, ""]).await.0.is_err());
    }
}
