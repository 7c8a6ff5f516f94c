//! The cluster-wide switch of `holystone pause`.

use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::{Wait, names};

use crate::{Cache, Client, Error};

/// Made by [`crate::Context::pause`].
#[derive(Clone)]
pub struct Pause {
    pub(crate) client: Client,
    pub(crate) definitions: Cache<Definition>,
}

impl Pause {
    pub async fn synced(&self) {
        self.definitions.synced().await;
    }

    /// What destruction waits for, if it is paused.
    pub fn cached(&self) -> Result<Option<Wait>, Error> {
        Ok(wait(self.definitions.get(LOCAL_DISKS)?.as_deref()))
    }

    /// The same by a live read, for the moment before something is destroyed.
    pub async fn live(&self) -> Result<Option<Wait>, Error> {
        read(&self.client).await
    }

    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.definitions.on_change(move |old, new| {
            if wait(old) != wait(new) {
                listener();
            }
        });
    }
}

pub(crate) async fn read(client: &Client) -> Result<Option<Wait>, Error> {
    Ok(wait(client.get::<Definition>("", LOCAL_DISKS).await?.as_ref()))
}

fn wait(definition: Option<&Definition>) -> Option<Wait> {
    let Some(definition) = definition else {
        return Some(Wait::new(
            "NoCRDs",
            "the CRDs are not installed; run: holystone crds | kubectl apply -f -",
        ));
    };
    let reason = definition.metadata.annotation(names::PAUSED)?;
    Some(Wait::new(
        "Paused",
        format!("all destruction is paused ({reason}); to go on, run: holystone resume"),
    ))
}
