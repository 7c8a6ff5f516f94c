//! One entry of `storageClassMap`: a folder of disks.

use std::path::{Component, Path, PathBuf};

use holystone_api::kubernetes::{NodeSelectorTerm, Requirement};
use holystone_erase::{Cleaner, Verification};

use super::devices::DeviceSelector;
use super::field::{Field, Result};
use super::pattern::NamePattern;

const FIELDS: [&str; 12] = [
    "hostDir",
    "mountDir",
    "volumeMode",
    "accessMode",
    "fsType",
    "blockCleanerCommand",
    "namePattern",
    "selector",
    "allowPlainFolders",
    "newDisks",
    "verify",
    "devices",
];
const ACCESS_MODES: [&str; 4] =
    ["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"];
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

#[derive(Clone, Debug, PartialEq)]
pub struct ClassConfig {
    pub host_dir: PathBuf,
    pub mount_dir: PathBuf,
    pub block: bool,
    pub access_mode: &'static str,
    pub fs_type: Option<String>,
    pub cleaner_command: Vec<String>,
    pub cleaner: Option<Cleaner>,
    pub name_pattern: NamePattern,
    pub selector: Vec<NodeSelectorTerm>,
    pub allow_plain_folders: bool,
    pub new_disks: NewDisks,
    pub verification: Verification,
    pub(crate) devices: Option<DeviceSelector>,
}

/// What makes a disk clean that has no history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewDisks {
    Check,
    Trust,
    Erase,
}

impl ClassConfig {
    pub(super) fn read(class: &Field) -> Result<Self> {
        let mut config = Self {
            host_dir: PathBuf::new(),
            mount_dir: PathBuf::new(),
            block: false,
            access_mode: ACCESS_MODES[0],
            fs_type: None,
            cleaner_command: Vec::new(),
            cleaner: None,
            name_pattern: NamePattern::default(),
            selector: Vec::new(),
            allow_plain_folders: false,
            new_disks: NewDisks::Check,
            verification: Verification::Sampled,
            devices: None,
        };
        class.fields(&FIELDS, |name, field| {
            if field.yaml.text() == Some("") { Ok(()) } else { config.set(name, field) }
        })?;
        config.devices = DeviceSelector::of(class)?;
        if config.devices.is_some() && config.new_disks != NewDisks::Check {
            class.warn("newDisks is ignored, since a class with devices takes only blank disks");
            config.new_disks = NewDisks::Check;
        }
        for (name, folder) in [("hostDir", &config.host_dir), ("mountDir", &config.mount_dir)] {
            if folder.as_os_str().is_empty() {
                return Err(class.error(format_args!("{name} is required")));
            }
        }
        Ok(config)
    }

    fn set(&mut self, name: &str, field: &Field) -> Result<()> {
        match name {
            "hostDir" => self.host_dir = field.parsed(absolute_folder)?,
            "mountDir" => self.mount_dir = field.parsed(absolute_folder)?,
            "volumeMode" => self.block = field.choice(&[("Filesystem", false), ("Block", true)])?,
            "accessMode" => {
                self.access_mode = field.choice(&ACCESS_MODES.map(|mode| (mode, mode)))?
            }
            "fsType" => self.fs_type = Some(field.string()?),
            "blockCleanerCommand" => {
                self.cleaner_command = field.list(Field::string)?;
                self.cleaner = Some(
                    Cleaner::from_command(&self.cleaner_command)
                        .map_err(|error| field.error(error))?,
                );
            }
            "namePattern" => {
                let text = field.string()?;
                if text.split(',').any(|glob| glob != glob.trim()) {
                    field.warn("a space beside a comma or at an end is part of the glob");
                }
                self.name_pattern =
                    NamePattern::parse(&text).map_err(|error| field.error(error))?;
            }
            "selector" => self.selector = field.list(selector_term)?,
            // It is read apart, since it must not be blank.
            "devices" => {}
            "allowPlainFolders" => self.allow_plain_folders = field.boolean()?,
            "newDisks" => {
                let choices = [
                    ("check", NewDisks::Check),
                    ("trust", NewDisks::Trust),
                    ("erase", NewDisks::Erase),
                ];
                self.new_disks = field.choice(&choices)?;
            }
            _ => {
                self.verification = field
                    .choice(&[("sampled", Verification::Sampled), ("full", Verification::Full)])?
            }
        }
        Ok(())
    }

    /// The entry's name, if this path on the node is one that the class takes.
    pub fn entry_name<'a>(&self, host_path: &'a str) -> Option<&'a str> {
        let path = Path::new(host_path);
        let name = path.file_name()?.to_str()?;
        (path.parent() == Some(&self.host_dir) && self.name_pattern.matches(name)).then_some(name)
    }
}

/// Cleaned without looking at the disk, as the static provisioner does, so that PV paths come out the same.
pub(super) fn absolute_folder(text: &str) -> std::result::Result<PathBuf, String> {
    if !text.starts_with('/') {
        return Err(format!("{text:?} is not an absolute path"));
    }
    let mut folder = PathBuf::new();
    for component in Path::new(text).components() {
        match component {
            Component::ParentDir => drop(folder.pop()),
            _ => folder.push(component),
        }
    }
    Ok(folder)
}

fn selector_term(term: &Field) -> Result<NodeSelectorTerm> {
    let mut read = NodeSelectorTerm::default();
    term.fields(&["matchExpressions", "matchFields"], |name, field| {
        *if name == "matchFields" { &mut read.match_fields } else { &mut read.match_expressions } =
            field.list(requirement)?;
        Ok(())
    })?;
    Ok(read)
}

fn requirement(requirement: &Field) -> Result<Requirement> {
    let mut read = Requirement::default();
    requirement.fields(&["key", "operator", "values"], |name, field| {
        match name {
            "key" => read.key = field.string()?,
            "operator" => {
                read.operator =
                    field.choice(&OPERATORS.map(|operator| (operator, operator)))?.to_owned()
            }
            _ => read.values = field.list(Field::string)?,
        }
        Ok(())
    })?;
    if read.key.is_empty() || read.admits(None).is_none() {
        return Err(
            requirement.error("needs a key, an operator and the values that the operator takes")
        );
    }
    Ok(read)
}
