//! The folder that local-path-provisioner would have given a claim.

use std::path::{Path, PathBuf};

use holystone_api::local_path::Terms;
use holystone_api::pool::PoolClass;
use holystone_api::{Meta, Object, names};

use super::config::Config;
use super::pattern;
use crate::provision::claim::{PoolClaim, refuse};

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 2048;
/// The script's variables, and the class's settings that they come from.
const OWNERSHIP: [(&str, &str); 3] =
    [("VOL_USER", "userPattern"), ("VOL_GROUP", "groupPattern"), ("VOL_PERM", "permPattern")];

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// `None` if the node is to have no such volumes.
    pub path: Option<String>,
    pub terms: Terms,
}

pub fn volume_name(claim: &Meta) -> String {
    format!("pvc-{}", claim.uid)
}

/// The error says why the claim cannot be served.
pub fn folder(
    claim: &PoolClaim,
    class: &PoolClass,
    node: &str,
    config: &Config,
) -> Result<Wanted, String> {
    if claim.spec.volume_mode == "Block" {
        return refuse("it asks for Block, but a folder is no device");
    }
    claim.refuse_unsupported("a folder", "a new folder is empty")?;
    let parameter = |name| class.parameters.get(name).filter(|value| !value.is_empty());
    if let Some(key) = parameter("nodeAffinityKey").filter(|key| *key != names::HOSTNAME) {
        return Err(format!(
            "its class has the nodeAffinityKey {key}, but Holystone ties a folder to one node, by {}",
            names::HOSTNAME
        ));
    }
    let mut terms = Terms::default();
    terms.provisioner.clone_from(&class.provisioner);
    terms.bytes =
        claim.spec.resources.requests.bytes().ok_or("its size is too large to be read")?;
    terms.setup = config.how_to_set_up();
    let kind =
        claim.metadata.annotation("volumeType").or(class.metadata.annotation("defaultVolumeType"));
    terms.is_local = match kind {
        Some(kind) if kind.eq_ignore_ascii_case("local") => true,
        Some(kind) if !kind.eq_ignore_ascii_case("hostPath") => {
            return Err(format!("the volume type {kind:?} is neither hostPath nor local"));
        }
        _ => false,
    };
    ownership(&claim.metadata, class)?;
    let (below, bases) =
        (below_base(&claim.metadata, class)?, config.base_folders(class.name(), node)?);
    let base = match parameter("nodePath") {
        Some(path) => bases.iter().find(|base| *base == Path::new(path)),
        // As good as by chance, and the same at every look.
        None => bases
            .iter()
            .min_by_key(|base| names::digest(&[&base.to_string_lossy(), &claim.metadata.uid])),
    };
    Ok(Wanted { path: base.map(|base| base.join(below).to_string_lossy().into_owned()), terms })
}

/// Variables for the setup script.
pub fn ownership(claim: &Meta, class: &PoolClass) -> Result<Vec<(&'static str, String)>, String> {
    let variable = |(variable, name)| {
        let filled =
            pattern::fill(setting(class, name).unwrap_or_default(), &volume_name(claim), claim);
        Ok((variable, filled.map_err(|cause| format!("{name}: {cause}"))?.trim().to_owned()))
    };
    OWNERSHIP.into_iter().map(variable).collect()
}

pub fn no_ownership() -> Vec<(&'static str, String)> {
    OWNERSHIP.map(|(variable, _)| (variable, String::new())).to_vec()
}

fn setting<'a>(class: &'a PoolClass, name: &str) -> Option<&'a str> {
    class.parameters.get(name).map(String::as_str).or(class.metadata.annotation(name))
}

/// A tenant writes most of what goes into it, so it never leads out of the base folder, whatever the class allows.
fn below_base(claim: &Meta, class: &PoolClass) -> Result<PathBuf, String> {
    let volume = volume_name(claim);
    let text = match class.parameters.get("pathPattern") {
        None => format!("{volume}_{}_{}", claim.namespace, claim.name),
        Some(pattern) => {
            let text = pattern::fill(pattern, &volume, claim)
                .map_err(|cause| format!("pathPattern: {cause}"))?;
            let is_free = matches!(
                setting(class, "allowUnsafePathPattern"),
                Some("1" | "t" | "T" | "true" | "True" | "TRUE")
            );
            if !is_free && !text.starts_with(&format!("{}/{}/", claim.namespace, claim.name)) {
                return Err("pathPattern must start with {{ .PVC.Namespace }}/{{ .PVC.Name }}/, unless the class has allowUnsafePathPattern".into());
            }
            text
        }
    };
    let names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let problem = if text.len() > LONGEST_PATH || names.iter().any(|name| name.len() > LONGEST_NAME)
    {
        "is too long"
    } else if names.is_empty() || names.contains(&"..") {
        "is not below the base folder"
    } else if text.contains(char::is_control) {
        "has a control character"
    } else if names.iter().any(|name| *name == "lost+found" || name.starts_with(".holystone-")) {
        "has a name that is reserved"
    } else {
        return Ok(names.iter().collect());
    };
    Err(format!(
        "its folder's path, {:?}, {problem}",
        text.chars().take(LONGEST_NAME).collect::<String>()
    ))
}
