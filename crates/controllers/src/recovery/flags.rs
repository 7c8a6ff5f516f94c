//! The controller's flags, and the opt-in that follows from them and from annotations.

use std::time::Duration;

use holystone_api::kubernetes::{Class, Volume};
use holystone_api::names::REPLACE_LOST_AFTER;
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, duration};

use super::presence::Located;

const CLAIM_DELAY: Duration = Duration::from_secs(60);
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
const KEEP_ABANDONED: Duration = Duration::from_secs(24 * 3600);
const MAX_LOST_PERCENT: u8 = 25;
const WORKERS: usize = 10;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "recovery-flags")]
pub struct Flags {
    /// Stop and wait for an admin when more than this share of the storage nodes is lost at once
    #[arg(long, value_name = "PERCENT", default_value_t = MAX_LOST_PERCENT, value_parser = clap::value_parser!(u8).range(..=100))]
    pub max_lost_nodes_percent: u8,
    /// How long a node is gone before the PVs of its replaced claims are retired [default: 24h, or 0 for --storageclass-names]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub retire_abandoned_after: Option<Duration>,
    /// Classes that opt in without an annotation, with --pvc-deletion-delay as their delay
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub storageclass_names: Vec<String>,
    /// The delay for --storageclass-names, and before a deleted PV of a lost node is let go
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    pub pvc_deletion_delay: Duration,
    /// How often a lost volume that a guard holds back is looked at again
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub stale_pv_discovery_interval: Duration,
    /// How many volumes, and how many sets, are worked on at once
    #[arg(long, value_name = "COUNT", default_value_t = WORKERS)]
    pub worker_threads: usize,
    /// Accepted for the node-cleanup controller's sake; changes are watched, so it has no effect
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub resync: Option<Duration>,
    /// Accepted for the node-cleanup controller's sake; the kubeconfig names the server
    #[arg(long, value_name = "URL")]
    pub kube_api_endpoint: Option<String>,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            max_lost_nodes_percent: MAX_LOST_PERCENT,
            retire_abandoned_after: None,
            storageclass_names: Vec::new(),
            pvc_deletion_delay: CLAIM_DELAY,
            stale_pv_discovery_interval: RECHECK_INTERVAL,
            worker_threads: WORKERS,
            resync: None,
            kube_api_endpoint: None,
        }
    }
}

impl Flags {
    /// How long the volume's class lets it be lost before it is given up; `None` if it never is. The class's
    /// annotation beats the flags.
    pub(super) fn delay(&self, located: &Located) -> Result<Option<Duration>, Wait> {
        self.class_delay(&located.volume.spec.storage_class_name, located.class.as_deref())
    }

    pub(super) fn class_delay(
        &self,
        name: &str,
        class: Option<&Class>,
    ) -> Result<Option<Duration>, Wait> {
        let listed = || Ok(self.lists(name).then_some(self.pvc_deletion_delay));
        class.and_then(annotated_delay).unwrap_or_else(listed)
    }

    pub(super) fn keep_abandoned(&self, volume: &Volume) -> Duration {
        let default = if self.lists(&volume.spec.storage_class_name) {
            Duration::ZERO
        } else {
            KEEP_ABANDONED
        };
        self.retire_abandoned_after.unwrap_or(default)
    }

    pub(super) fn recheck_interval(&self) -> Duration {
        self.stale_pv_discovery_interval.max(Duration::from_secs(1))
    }

    fn lists(&self, class: &str) -> bool {
        !class.is_empty() && self.storageclass_names.iter().any(|listed| listed == class)
    }
}

/// What the object's annotation says, if it has one.
pub(super) fn annotated_delay(object: &impl Object) -> Option<Result<Option<Duration>, Wait>> {
    let value = object.meta().annotation(REPLACE_LOST_AFTER)?;
    if value.trim().eq_ignore_ascii_case("never") {
        return Some(Ok(None));
    }
    Some(duration::parse(value).map(Some).map_err(|_| {
        let message = format!(
            "{REPLACE_LOST_AFTER} on {} is {value:?}; it must be a duration such as 15m or 2h, or never",
            object.reference()
        );
        Reason::InvalidPolicy.wait(message)
    }))
}
