//! The static provisioner's configuration folder, with Holystone's own keys.

mod class;
mod devices;
mod field;
mod files;
mod pattern;
mod pool;
#[cfg(test)]
mod tests;
mod yaml;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::time::Duration;

pub use class::{ClassConfig, NewDisks};
pub use devices::DeviceSelector;
pub use field::ConfigError;
use field::{Field, Result};
pub use files::Files;
use holystone_api::record::Retention;
use holystone_api::{Labels, duration, quantity};
pub use pool::{PoolConfig, Pools};
use serde_json::Value;

const KEYS: [&str; 17] = [
    "storageClassMap",
    "nodeLabelsForPV",
    "labelsForPV",
    "useNodeNameOnly",
    "setPVOwnerRef",
    "useAlphaAPI",
    "useJobForCleaning",
    "jobTolerations",
    "minResyncPeriod",
    "removeNodeNotReadyTaint",
    "provisionerNotReadyNodeTaintKey",
    "jobBackoffLimit",
    "maxConcurrentErasures",
    "eraseBandwidth",
    "recordMaxAge",
    "recordMaxCount",
    "pools",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub classes: BTreeMap<String, ClassConfig>,
    pub node_labels_for_pv: Vec<String>,
    pub labels_for_pv: Labels,
    pub use_node_name_only: bool,
    pub set_pv_owner_ref: bool,
    pub use_alpha_api: bool,
    pub use_job_for_cleaning: bool,
    pub job_tolerations: Vec<Value>,
    pub job_backoff_limit: u16,
    pub min_resync_period: Duration,
    pub remove_taint: bool,
    pub taint_key: String,
    pub max_concurrent_erasures: usize,
    /// Bytes per second for the whole node; zero is no limit.
    pub erase_bandwidth: u64,
    pub retention: Retention,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            classes: BTreeMap::new(),
            node_labels_for_pv: Vec::new(),
            labels_for_pv: Labels::default(),
            use_node_name_only: false,
            set_pv_owner_ref: false,
            use_alpha_api: false,
            use_job_for_cleaning: false,
            job_tolerations: Vec::new(),
            job_backoff_limit: 3,
            min_resync_period: Duration::from_secs(300),
            remove_taint: false,
            taint_key: String::new(),
            max_concurrent_erasures: 4,
            erase_bandwidth: 0,
            retention: Retention::default(),
        }
    }
}

impl Config {
    /// The configuration, and warnings about what it ignores.
    pub fn parse(files: &Files) -> Result<(Self, Vec<String>)> {
        Self::parse_with_pools(files).map(|(config, _, warnings)| (config, warnings))
    }

    #[doc(hidden)]
    pub fn parse_with_pools(files: &Files) -> Result<(Self, Pools, Vec<String>)> {
        let mut pools = None;
        let (mut config, warnings, mut seen) =
            (Self::default(), RefCell::new(Vec::new()), HashSet::new());
        for (file, content) in &files.0 {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let Some(key) = field::recognise(&name, &KEYS) else {
                warnings.borrow_mut().push(format!(
                    "{}: {}",
                    file.display(),
                    field::unknown_key(&name, &KEYS)
                ));
                continue;
            };
            let broken = |line, problem: &str| {
                ConfigError(format!("{}, line {line}: {key}: {problem}", file.display()))
            };
            if !seen.insert(key) {
                return Err(broken(1, "given in two files"));
            }
            let text = files::decode(content).map_err(|line| broken(line, "not UTF-8 text"))?;
            let yaml = yaml::parse(&text).map_err(|error| broken(error.line, &error.problem))?;
            let field = Field { file, key: key.to_owned(), yaml, warnings: &warnings };
            match key {
                _ if field.is_null() => {}
                "pools" => pools = Some(field),
                _ => config.set(key, &field)?,
            }
        }
        // Last, as they are checked against the classes.
        let pools = pools.map(|field| pool::read_all(&field, &config)).transpose()?;
        Ok((config, pools.unwrap_or_default(), warnings.into_inner()))
    }

    fn set(&mut self, key: &str, field: &Field) -> Result<()> {
        match key {
            "storageClassMap" => self.classes = field.map(ClassConfig::read)?.into_iter().collect(),
            "nodeLabelsForPV" => self.node_labels_for_pv = field.list(Field::string)?,
            "labelsForPV" => self.labels_for_pv = field.map(label_value)?.into_iter().collect(),
            "useNodeNameOnly" => self.use_node_name_only = field.boolean()?,
            "setPVOwnerRef" => self.set_pv_owner_ref = field.boolean()?,
            "useAlphaAPI" => self.use_alpha_api = field.boolean()?,
            "useJobForCleaning" => self.use_job_for_cleaning = field.boolean()?,
            "jobTolerations" => self.job_tolerations = field.list(toleration)?,
            "jobBackoffLimit" => self.job_backoff_limit = field.number()?,
            "minResyncPeriod" => self.min_resync_period = field.parsed(duration::parse)?,
            "removeNodeNotReadyTaint" => self.remove_taint = field.boolean()?,
            "provisionerNotReadyNodeTaintKey" => self.taint_key = field.string()?.trim().to_owned(),
            "maxConcurrentErasures" => {
                let limit = NonZeroUsize::new(field.number()?)
                    .ok_or_else(|| field.error("must be at least 1"))?;
                self.max_concurrent_erasures = limit.get();
            }
            "eraseBandwidth" => self.erase_bandwidth = field.parsed(quantity::parse)?,
            "recordMaxAge" => self.retention.max_age = field.parsed(duration::parse)?,
            _ => self.retention.max_count = field.number()?,
        }
        Ok(())
    }
}

/// The API server would refuse every new PV.
fn label_value(field: &Field) -> Result<String> {
    let (value, marks) = (field.string()?, ['-', '_', '.']);
    let is_valid = value.len() <= 63
        && value.trim_matches(marks) == value
        && value.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c));
    let rule = "a label has up to 63 ASCII letters and digits, with -, _ or . only between them";
    if is_valid { Ok(value) } else { Err(field.error(format_args!("found {value:?}, but {rule}"))) }
}

fn toleration(toleration: &Field) -> Result<Value> {
    let mut read = serde_json::Map::new();
    toleration.fields(
        &["key", "operator", "value", "effect", "tolerationSeconds"],
        |name, field| {
            let spelled = |choices: &[&'static str]| {
                field.choice(&choices.iter().map(|c| (*c, *c)).collect::<Vec<_>>())
            };
            let value = match name {
                "tolerationSeconds" => field.number::<i64>()?.into(),
                "operator" => spelled(&["Exists", "Equal", ""])?.into(),
                "effect" => spelled(&["NoSchedule", "PreferNoSchedule", "NoExecute", ""])?.into(),
                _ => field.string()?.into(),
            };
            read.insert(name.to_owned(), value);
            Ok(())
        },
    )?;
    Ok(read.into())
}

#[cfg(test)]
impl Config {
    pub(crate) fn from_texts(files: &[(&str, &str)]) -> Result<(Self, Vec<String>)> {
        let file = |(name, text): &(&str, &str)| {
            (std::path::Path::new("/config").join(name), text.as_bytes().to_vec())
        };
        Self::parse(&Files(files.iter().map(file).collect()))
    }
}
