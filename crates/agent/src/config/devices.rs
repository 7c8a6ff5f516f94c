//! `devices`: which of the node's disks a class or a pool may take.

use holystone_api::quantity;
use holystone_erase::ListedDevice;

use super::field::{Field, Result, recognise};
use super::pattern::NamePattern;
use super::yaml::Value;

const FIELDS: [&str; 6] = ["model", "vendor", "minSize", "maxSize", "rotational", "path"];
/// A smaller size has lost its unit.
const LEAST_SIZE: u64 = 1 << 20;

/// A device must meet every field that is set, and one glob of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceSelector {
    model: Vec<Glob>,
    vendor: Vec<Glob>,
    path: Vec<Glob>,
    min_size: Option<u64>,
    max_size: Option<u64>,
    rotational: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
struct Glob {
    text: String,
    pattern: NamePattern,
}

impl DeviceSelector {
    /// The `devices` of a class or a pool. An unknown, blank or stray field is an error, since leaving it out would
    /// select more disks.
    pub(super) fn of(owner: &Field) -> Result<Option<Self>> {
        let fields = owner.map(|field| Ok(field.clone()))?;
        let among = |names| fields.iter().find(|(name, _)| recognise(name, names).is_some());
        match (among(&["devices"]), among(&FIELDS)) {
            (None, _) => Ok(None),
            (Some(_), Some((_, stray))) => Err(stray.error("belongs under devices; indent it")),
            (Some((_, devices)), None) => Self::read(devices).map(Some),
        }
    }

    fn read(devices: &Field) -> Result<Self> {
        let (mut selector, names) = (Self::default(), FIELDS.join(", "));
        let given =
            if devices.is_null() { Vec::new() } else { devices.map(|it| Ok(it.clone()))? };
        for (name, field) in &given {
            if recognise(name, &FIELDS).is_none() {
                return Err(field.error(format_args!("unknown key; the known ones are {names}")));
            } else if field.is_null() {
                return Err(field.error("has no value"));
            }
        }
        if given.is_empty() {
            return Err(devices.error(format_args!("is empty; set at least one of {names}")));
        }
        devices.fields(&FIELDS, |name, field| selector.set(name, field))?;
        if selector.min_size.zip(selector.max_size).is_some_and(|(min, max)| min > max) {
            return Err(devices.error("minSize is larger than maxSize"));
        }
        Ok(selector)
    }

    fn set(&mut self, name: &str, field: &Field) -> Result<()> {
        match name {
            "model" => self.model = globs(field, |text| Ok(text.to_lowercase()))?,
            "vendor" => self.vendor = globs(field, |text| Ok(text.to_lowercase()))?,
            "path" => self.path = globs(field, device_path)?,
            "minSize" => self.min_size = Some(field.parsed(size)?),
            "maxSize" => self.max_size = Some(field.parsed(size)?),
            _ => self.rotational = Some(field.boolean()?),
        }
        Ok(())
    }

    /// What a device does not report meets no field. Only `path` reaches beyond the local drives.
    pub fn matches(&self, device: &ListedDevice) -> bool {
        let fits = |globs: &[Glob], text: &str| globs.iter().any(|it| it.pattern.matches(text));
        let describes = |globs: &[Glob], text: &Option<String>| {
            globs.is_empty() || text.as_ref().is_some_and(|it| fits(globs, &it.to_lowercase()))
        };
        let is_in_reach = match &self.path[..] {
            [] => device.is_local_drive,
            globs => paths(device).any(|path| fits(globs, path)),
        };
        is_in_reach
            && describes(&self.model, &device.model)
            && describes(&self.vendor, &device.vendor)
            && self.min_size.is_none_or(|min| device.size >= min)
            && self.max_size.is_none_or(|max| device.size <= max)
            && self.rotational.is_none_or(|wanted| device.rotational == Some(wanted))
    }

    /// Whether `path` has the device with no wildcard.
    pub fn names(&self, device: &ListedDevice) -> bool {
        paths(device).any(|path| self.path.iter().any(|glob| glob.text == *path))
    }
}

fn paths(device: &ListedDevice) -> impl Iterator<Item = &String> {
    device.links.iter().chain([&device.path])
}

/// A list, or text with commas between the globs.
fn globs(
    field: &Field,
    spell: fn(&str) -> std::result::Result<String, String>,
) -> Result<Vec<Glob>> {
    let glob = |text: &str| {
        let text = if text.is_empty() { Err("a glob is empty".into()) } else { spell(text) }?;
        NamePattern::parse(&text).map(|pattern| Glob { text, pattern })
    };
    let read = |item: &Field| -> Result<Vec<Glob>> {
        item.parsed(|text| text.split(',').map(str::trim).map(glob).collect())
    };
    let is_list = matches!(field.yaml.value, Value::List(_));
    let globs = if is_list { field.list(read)?.concat() } else { read(field)? };
    if globs.is_empty() { Err(field.error("the list is empty")) } else { Ok(globs) }
}

fn device_path(text: &str) -> std::result::Result<String, String> {
    let name = text.strip_prefix("/dev/").unwrap_or(text);
    if name.is_empty() || (name.contains('/') && !text.starts_with("/dev/disk/")) {
        return Err(format!("{text:?} is neither a kernel name such as sdb nor in /dev/disk"));
    }
    Ok(format!("/dev/{name}"))
}

fn size(text: &str) -> std::result::Result<u64, String> {
    match quantity::parse(text).map_err(|error| error.to_string())? {
        ..LEAST_SIZE => Err(format!("{text:?} is less than 1Mi; give a unit, as in 500Gi")),
        bytes => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, NewDisks};

    fn parse(devices: &str) -> Result<(Config, Vec<String>)> {
        let classes = format!("fast: {{hostDir: /d, mountDir: /d, devices: {devices}}}");
        Config::from_texts(&[("storageClassMap", &classes)])
    }

    #[test]
    fn a_device_must_meet_every_field() {
        let mut drive = ListedDevice::default();
        (drive.path, drive.is_local_drive) = ("/dev/nvme0n1".into(), true);
        drive.links = vec!["/dev/disk/by-path/pci-0000:01:00.0-nvme-1".into()];
        (drive.model, drive.size, drive.rotational) =
            (Some("SAMSUNG MZQL2".into()), 500 << 30, Some(false));
        for (devices, expected) in [
            ("{model: 'Samsung*', minSize: 500Gi, maxSize: 500Gi, rotational: no}", true),
            ("{model: Samsung}", false),
            ("{model: 'Intel*, Samsung*'}", true),
            ("{vendor: '*'}", false),
            ("{minSize: 501Gi}", false),
            ("{MaxSize: 500G}", false),
            ("{model: '*', rotational: true}", false),
            ("{path: [sdb, 'nvme*n1']}", true),
            ("{path: /dev/nvme0n1}", true),
            ("{path: '/dev/disk/by-path/pci-0000:01:*'}", true),
            ("{path: 'sd*', minSize: 1Gi}", false),
        ] {
            let selector = parse(devices).unwrap().0.classes["fast"].devices.clone().unwrap();
            assert_eq!(selector.matches(&drive), expected, "{devices}");
        }
    }

    #[test]
    fn a_mistake_never_widens_the_selector() {
        for (devices, words) in [
            ("{}", "devices: is empty"),
            ("null", "devices: is empty"),
            ("''", "expected a map"),
            ("[sdb]", "expected a map"),
            ("{modle: X1, minSize: 1Gi}", "devices.modle: unknown key"),
            ("{model: null, minSize: 1Gi}", "devices.model: has no value"),
            ("{model: ' ', minSize: 1Gi}", "a glob is empty"),
            ("{path: [], minSize: 1Gi}", "the list is empty"),
            ("{path: 'sd['}", "not a valid glob"),
            ("{path: /mnt/disks/a}", "neither a kernel name"),
            ("{model: X1}, minSize: 1Gi", "fast.minSize: belongs under devices"),
            ("{minSize: 500}", "give a unit"),
            ("{minSize: 500GB}", "not a size"),
            ("{minSize: 2Ti, maxSize: 1Ti}", "larger than maxSize"),
            ("{rotational: ssd}", "true or false"),
        ] {
            let error = parse(devices).unwrap_err().to_string();
            assert!(error.contains(words), "{devices}: {error}");
        }
    }

    #[test]
    fn a_class_with_a_selector_checks_every_new_disk() {
        for choice in ["erase", "trust"] {
            let (config, warnings) = parse(&format!("{{path: sdb}}, newDisks: {choice}")).unwrap();
            assert_eq!(config.classes["fast"].new_disks, NewDisks::Check);
            assert!(warnings[0].contains("newDisks is ignored"), "{warnings:?}");
        }
    }
}
