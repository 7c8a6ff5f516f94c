//! From what annotations and flags ask for to what the eraser takes.

use std::fmt;
use std::str::FromStr;

use holystone_api::policy::{DriveErase, EraseMethod, FreeSpace};
use holystone_erase::{self as erase, Method, Options};

/// The value of `--method`.
#[derive(Clone, Debug, PartialEq)]
pub enum How {
    Method(Method),
    Drive(DriveErase),
}

impl Default for How {
    fn default() -> Self {
        Self::Method(Method::default())
    }
}

impl FromStr for How {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(command) = DriveErase::parse(text) {
            return Ok(Self::Drive(command));
        }
        text.parse()
            .map(Self::Method)
            .map_err(|error| format!("{error}, nor nvme-format or nvme-sanitize"))
    }
}

impl fmt::Display for How {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Method(method) => method.fmt(formatter),
            Self::Drive(command) => command.fmt(formatter),
        }
    }
}

impl How {
    pub(crate) fn for_eraser(&self, free_space: Option<FreeSpace>) -> (Method, Options) {
        let mut options = Options::default();
        options.free_space = free_space.map(|how| match how {
            FreeSpace::Discard => erase::FreeSpace::Discard,
            _ => erase::FreeSpace::Zero,
        });
        options.drive_erase = match self {
            Self::Method(method) => return (method.clone(), options),
            Self::Drive(DriveErase::NvmeFormat) => Some(erase::DriveErase::NvmeFormat),
            Self::Drive(_) => Some(erase::DriveErase::NvmeSanitize),
        };
        (Method::default(), options)
    }
}

/// The method that an `erase-method` annotation names.
pub fn method_of(annotated: EraseMethod) -> Method {
    match annotated {
        EraseMethod::Zero => Method::Zero,
        EraseMethod::Discard => Method::Discard,
        EraseMethod::Shred => "shred".parse().unwrap_or_default(),
        EraseMethod::Signatures => Method::Signatures,
    }
}
