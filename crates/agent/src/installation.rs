//! Which disks are this agent's, where several installations share a node.

use std::path::Path;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Volume;
use holystone_api::{Meta, names};

use crate::Settings;
use crate::config::Config;

/// The same for all agents of one DaemonSet. The default has no name, and marks nothing.
#[derive(Clone, Debug, Default)]
pub struct Installation(Option<String>);

impl Installation {
    pub fn new(name: Option<String>, settings: &Settings) -> Self {
        Self(Some(name.unwrap_or_else(|| {
            let pod = settings.pod_name.as_deref().unwrap_or_default();
            let daemon_set = pod.rsplit_once('-').map_or(pod, |(start, _)| start);
            format!("{}/{daemon_set}:{}", settings.namespace, settings.config_dir.display())
        })))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn looks_after(&self, disk: &LocalDisk, config: &Config) -> bool {
        config.has_folder_of(&disk.spec.storage_class, &disk.spec.path)
            || !self.is_anothers(&disk.metadata)
    }

    pub fn looks_after_volume(&self, volume: &Volume, config: &Config) -> bool {
        let path = volume.path().unwrap_or_default();
        config.has_folder_of(&volume.spec.storage_class_name, path)
            || !self.is_anothers(&volume.metadata)
    }

    /// An object is marked by the last agent that had its folder configured.
    pub fn is_anothers(&self, object: &Meta) -> bool {
        object.annotation(names::INSTALLATION).is_some_and(|owner| Some(owner) != self.name())
    }
}

impl Config {
    pub(crate) fn has_folder_of(&self, class: &str, host_path: &str) -> bool {
        self.classes
            .get(class)
            .is_some_and(|class| Path::new(host_path).parent() == Some(&class.host_dir))
    }
}
