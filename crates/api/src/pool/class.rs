//! A pool's StorageClass.

use serde::Deserialize;

use super::{Content, DRIVER};
use crate::kubernetes::Class;
use crate::{Labels, Meta, Object, object};

const POOL: &str = "pool";
const ENCRYPTED: &str = "encrypted";
const FILESYSTEM: &str = "csi.storage.k8s.io/fstype";

/// A StorageClass with its parameters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolClass {
    pub metadata: Meta,
    pub provisioner: String,
    pub parameters: Labels,
    pub volume_binding_mode: String,
}
object!(PoolClass, Class::KIND.api_version, Class::KIND.name, Class::KIND.plural);

/// What a class's parameters say.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parameters<'a> {
    pub pool: &'a str,
    pub filesystem: Content,
    pub encrypted: bool,
}

impl PoolClass {
    pub fn is_for_a_pool(&self) -> bool {
        self.provisioner == DRIVER
    }

    pub fn pool(&self) -> Option<&str> {
        self.parameters.get(POOL).map(|name| name.trim()).filter(|_| self.is_for_a_pool())
    }

    /// An unknown parameter is an error: a misspelt `encrypted` must not give a plain volume.
    pub fn parameters(&self) -> Result<Parameters<'_>, String> {
        let invalid = |problem: String| {
            format!("StorageClass {} {problem}; delete it and create it anew", self.name())
        };
        let mut read = Parameters { pool: "", filesystem: Content::Ext4, encrypted: false };
        for (name, value) in self.parameters.iter() {
            let wrong =
                |allowed| invalid(format!("has {name}: {value:?}, which must be {allowed}"));
            match (name.as_str(), value.trim().to_ascii_lowercase().as_str()) {
                (POOL, _) => read.pool = value.trim(),
                (FILESYSTEM, "ext4") => read.filesystem = Content::Ext4,
                (FILESYSTEM, "xfs") => read.filesystem = Content::Xfs,
                (FILESYSTEM, _) => return Err(wrong("ext4 or xfs")),
                (ENCRYPTED, flag) => {
                    read.encrypted = flag.parse().map_err(|_| wrong("true or false"))?
                }
                _ => {
                    return Err(invalid(format!(
                        "has the unknown parameter {name:?}; the known ones are {POOL}, {ENCRYPTED} and {FILESYSTEM}"
                    )));
                }
            }
        }
        if read.pool.is_empty() {
            return Err(invalid(format!("lacks the parameter {POOL}")));
        }
        if self.volume_binding_mode != "WaitForFirstConsumer" {
            return Err(invalid("needs volumeBindingMode: WaitForFirstConsumer, so that a volume is made where its pod can run".into()));
        }
        Ok(read)
    }
}
