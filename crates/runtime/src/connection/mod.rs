//! Reaches the API server as kubectl would, and renews credentials that expire.

mod credentials;
mod kubeconfig;
mod proxy;
mod tls;

use http::HeaderValue;
use http::header::USER_AGENT;
use jiff::Timestamp;
use tokio::sync::Mutex;

use self::kubeconfig::Target;
use crate::{ClientOptions, Error};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// kubectl's `--as` and `--as-group`. The default is the kubeconfig's own user.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Impersonation {
    pub user: Option<String>,
    pub groups: Vec<String>,
}

pub(crate) struct Connection {
    /// Chosen once: a command must not follow a change of the current context to another cluster.
    target: Target,
    session: Mutex<Session>,
}

struct Session {
    client: kube::Client,
    renew_at: Option<Timestamp>,
}

impl Connection {
    pub async fn open(options: &ClientOptions, as_whom: Impersonation) -> Result<Self, Error> {
        tls::accept_old_client_certificates();
        let mut target = Target::choose(options).map_err(config_error)?;
        let config = &mut target.config;
        // kube's own retries can hold one call for minutes, and repeat writes that may have been applied.
        config.default_retry = false;
        let agent = HeaderValue::from_static(concat!("holystone/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
        if as_whom.user.is_some() {
            config.auth_info.impersonate = as_whom.user;
            config.auth_info.impersonate_groups = Some(as_whom.groups);
        }
        Self::to(target).await
    }

    /// One to the same cluster that shares no socket with this one.
    pub async fn another(&self) -> Result<Self, Error> {
        Self::to(self.target.clone()).await
    }

    async fn to(target: Target) -> Result<Self, Error> {
        let session = Session::start(&target).await.map_err(config_error)?;
        Ok(Self { target, session: session.into() })
    }

    pub fn default_namespace(&self) -> &str {
        &self.target.config.default_namespace
    }

    pub async fn client(&self) -> Result<kube::Client, Error> {
        let mut session = self.session.lock().await;
        if session.renew_at.is_some_and(|time| time <= Timestamp::now()) {
            *session = Session::start(&self.target).await.map_err(config_error)?;
        }
        Ok(session.client.clone())
    }
}

impl Session {
    async fn start(target: &Target) -> Result<Self, Failure> {
        let mut config = target.config.clone();
        let renew_at = credentials::obtain(&mut config.auth_info, target).await?;
        Ok(Self { client: config.try_into()?, renew_at })
    }
}

fn config_error(failure: Failure) -> Error {
    Error::Config(failure.to_string())
}
