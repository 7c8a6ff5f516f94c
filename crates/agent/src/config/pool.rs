//! The key `pools`: space from which sized volumes are made.

use std::collections::BTreeMap;
use std::path::Path;

use holystone_pool::Location;

use super::class::absolute_folder;
use super::field::{Field, Result};
use super::{Config, DeviceSelector};

const FIELDS: [&str; 5] = ["name", "hostDir", "mountDir", "volumeGroup", "devices"];
/// It is part of a `LocalPool`'s name.
const LONGEST_NAME: usize = 63;
const LONGEST_GROUP_NAME: usize = 64;

/// By name.
pub type Pools = BTreeMap<String, PoolConfig>;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolConfig {
    pub location: Location,
    /// The blank disks that may join its volume group.
    pub(crate) devices: Option<DeviceSelector>,
}

impl PoolConfig {
    pub fn host_dir(&self) -> Option<&Path> {
        match &self.location {
            Location::Folder { on_host, .. } => Some(on_host),
            Location::VolumeGroup(_) => None,
        }
    }
}

pub(super) fn read_all(list: &Field, config: &Config) -> Result<Pools> {
    let mut pools = Pools::new();
    for (entry, name, pool) in
        list.list(|entry| read(entry).map(|(name, pool)| (entry.clone(), name, pool)))?
    {
        let overlaps = |other: &Path| {
            pool.host_dir().is_some_and(|own| own.starts_with(other) || other.starts_with(own))
        };
        for (other_name, other) in &pools {
            if *other_name == name {
                return Err(entry.error(format_args!("the name {name} is given twice")));
            }
            if other.location == pool.location || other.host_dir().is_some_and(overlaps) {
                return Err(entry.error(format_args!(
                    "it overlaps pool {other_name}; give each pool its own space"
                )));
            }
        }
        // A disk of that class would be erased with the pool in it.
        if let Some((class, _)) = config.classes.iter().find(|(_, class)| overlaps(&class.host_dir))
        {
            return Err(entry.error(format_args!(
                "its hostDir overlaps that of class {class}; give each its own folder"
            )));
        }
        pools.insert(name, pool);
    }
    Ok(pools)
}

fn read(entry: &Field) -> Result<(String, PoolConfig)> {
    let (mut name, mut on_host, mut in_agent, mut group) = (None, None, None, None);
    entry.fields(&FIELDS, |key, field| {
        match key {
            _ if field.yaml.text() == Some("") => {}
            "name" => name = Some(field.parsed(pool_name)?),
            "hostDir" => on_host = Some(field.parsed(pool_folder)?),
            "mountDir" => in_agent = Some(field.parsed(pool_folder)?),
            "devices" => {}
            _ => group = Some(field.parsed(group_name)?),
        }
        Ok(())
    })?;
    let devices = DeviceSelector::of(entry)?;
    if devices.is_some() && group.is_none() {
        return Err(entry.error("devices needs a volumeGroup for the disks to join"));
    }
    let location = match (on_host, in_agent, group) {
        (Some(on_host), in_agent, None) => {
            Location::Folder { in_agent: in_agent.unwrap_or(on_host.clone()), on_host }
        }
        (None, None, Some(group)) => Location::VolumeGroup(group),
        _ => return Err(entry.error("needs either hostDir or volumeGroup")),
    };
    Ok((name.ok_or_else(|| entry.error("name is required"))?, PoolConfig { location, devices }))
}

fn pool_name(text: &str) -> std::result::Result<String, String> {
    let is_valid = (1..=LONGEST_NAME).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !is_valid {
        return Err(format!(
            "found {text:?}, but a pool's name has up to {LONGEST_NAME} small letters and digits, with - only between them"
        ));
    }
    Ok(text.to_owned())
}

fn pool_folder(text: &str) -> std::result::Result<std::path::PathBuf, String> {
    let folder = absolute_folder(text)?;
    if folder == Path::new("/")
        || ["/dev", "/proc", "/sys"].iter().any(|system| folder.starts_with(system))
    {
        return Err(format!(
            "{text:?} cannot hold a pool; name a folder on a disk, or use volumeGroup"
        ));
    }
    Ok(folder)
}

fn group_name(text: &str) -> std::result::Result<String, String> {
    let is_valid = (1..=LONGEST_GROUP_NAME).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+_.-".contains(c));
    if !is_valid {
        return Err(format!("{text:?} is not the name of a volume group, as vgs shows it"));
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(pools: &str) -> String {
        let classes = ("storageClassMap", "disks: {hostDir: /mnt/disks, mountDir: /d}");
        Config::from_texts(&[classes, ("pools", pools)])
            .err()
            .map_or(String::new(), |it| it.to_string())
    }

    #[test]
    fn bad_settings_name_their_cause() {
        assert_eq!(problem("[{name: a, hostDir: /mnt/pool}, {name: b, volumeGroup: vg_0}]"), "");
        for (pools, words) in [
            ("a: {hostDir: /p}", "expected a list"),
            ("[{hostDir: /p}]", "name is required"),
            ("[{name: Fast, hostDir: /p}]", "small letters"),
            ("[{name: a}]", "either hostDir or volumeGroup"),
            ("[{name: a, hostDir: /p, volumeGroup: g}]", "either hostDir or volumeGroup"),
            ("[{name: a, hostDir: /p, devices: {model: x}}]", "needs a volumeGroup"),
            ("[{name: a, hostDir: p}]", "not an absolute path"),
            ("[{name: a, hostDir: /dev/sdb}]", "cannot hold a pool"),
            ("[{name: a, volumeGroup: --all}]", "not the name of a volume group"),
            ("[{name: a, hostDir: /p}, {name: a, hostDir: /q}]", "given twice"),
            ("[{name: a, hostDir: /p}, {name: b, hostDir: /p/q}]", "overlaps pool a"),
            ("[{name: a, volumeGroup: g}, {name: b, volumeGroup: g}]", "overlaps pool a"),
            ("[{name: a, hostDir: /mnt/disks/a}]", "class disks"),
        ] {
            assert!(problem(pools).contains(words), "{pools}: {}", problem(pools));
        }
    }
}
