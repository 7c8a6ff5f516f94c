//! The controller's flags.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use holystone_api::duration;
use holystone_api::kubernetes::Volume;
use holystone_api::record::Retention;

use super::Template;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);
/// `activeDeadlineSeconds` must fit in 32 bits, with the time for starting added.
const LONGEST_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "reclaim-flags")]
pub struct Flags {
    /// The image of recycler pods, unless their template names one
    #[arg(long, value_name = "IMAGE", env = "HOLYSTONE_IMAGE", default_value = concat!("holystone:", env!("CARGO_PKG_VERSION")))]
    pub recycler_image: String,
    /// A Pod manifest with the image, tolerations, resources and security context for recycler pods
    #[arg(long, value_name = "FILE", value_parser = |path: &str| Template::read(Path::new(path)).map(Arc::new))]
    recycler_pod_template: Option<Arc<Template>>,
    /// How long a recycler pod may take to start
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive)]
    pub recycler_start_timeout: Duration,
    /// How long a recycler pod may run, before the increment
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive)]
    pub recycler_minimum_timeout: Duration,
    /// How much longer it may run for each GiB of the volume
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub recycler_timeout_increment: Duration,
    /// The least time between a network volume's release and its erasure, for a force-deleted pod to stop in
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub recycler_network_wait: Duration,
    /// The kubelet's folder on the nodes
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    pub kubelet_dir: String,
    /// The most volumes that are emptied at once
    #[arg(long, value_name = "COUNT", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_recyclers: u16,
    /// How often a failed erasure is tried again before the volume is marked Failed
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    pub max_retries: u32,
    /// The wait before the first retry; it doubles each time, up to 5m
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive)]
    pub retry_delay: Duration,
    /// How long ErasureRecords that belong to no agent are kept
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = positive)]
    pub record_max_age: Duration,
    /// How many of them are kept
    #[arg(long, value_name = "COUNT", default_value_t = Retention::default().max_count)]
    pub record_max_count: usize,
}

impl Flags {
    pub(crate) fn image_pull_secrets(&self) -> Option<&serde_json::Value> {
        self.recycler_pod_template.as_ref()?.spec.get("imagePullSecrets")
    }
}

impl Default for Flags {
    fn default() -> Self {
        #[derive(clap::Parser)]
        struct Alone {
            #[command(flatten)]
            flags: Flags,
        }
        <Alone as clap::Parser>::parse_from(["reclaim"]).flags
    }
}

fn positive(text: &str) -> anyhow::Result<Duration> {
    Some(duration::parse(text)?)
        .filter(|parsed| !parsed.is_zero())
        .context("it must be more than zero")
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub flags: Flags,
    /// Where recycler pods and temporary claims are made.
    pub namespace: String,
    pub template: Arc<Template>,
}

impl Settings {
    pub fn new(namespace: &str, flags: &Flags) -> Self {
        let template = flags.recycler_pod_template.clone().unwrap_or_default();
        Self { flags: flags.clone(), namespace: namespace.to_owned(), template }
    }

    pub(super) fn time_limit(&self, volume: &Volume) -> Duration {
        let gibibytes =
            u32::try_from(volume.spec.capacity.bytes().unwrap_or(0) >> 30).unwrap_or(u32::MAX);
        let increment = self.flags.recycler_timeout_increment.saturating_mul(gibibytes);
        self.flags.recycler_minimum_timeout.saturating_add(increment).min(LONGEST_LIMIT)
    }

    pub(super) fn start_limit(&self) -> Duration {
        self.flags.recycler_start_timeout.min(LONGEST_LIMIT)
    }

    pub(super) fn retry_delay(&self, failures: u32) -> Duration {
        let first = self.flags.retry_delay;
        let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(LONGEST_RETRY_DELAY.max(first))
    }
}
