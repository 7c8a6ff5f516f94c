//! What annotations ask of an erasure that an [`EraseMethod`] cannot say.

use std::fmt;
use std::str::FromStr;

use super::{ERASE_METHOD, EraseMethod, InvalidPolicy, Setting, read};
use crate::kubernetes::{Class, Volume};
use crate::names;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Treatment {
    /// Takes the place of the [`EraseMethod`].
    pub drive_erase: Option<DriveErase>,
    pub free_space: Option<FreeSpace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriveErase {
    NvmeFormat,
    NvmeSanitize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FreeSpace {
    Zero,
    Discard,
}

impl DriveErase {
    pub fn parse(text: &str) -> Option<Self> {
        named([Self::NvmeFormat, Self::NvmeSanitize], text)
    }
}

impl FromStr for FreeSpace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        named([Self::Zero, Self::Discard], text).ok_or("it must be zero or discard")
    }
}

fn named<T: ToString>(values: [T; 2], text: &str) -> Option<T> {
    values.into_iter().find(|value| value.to_string().eq_ignore_ascii_case(text))
}

impl fmt::Display for DriveErase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::NvmeFormat { "nvme-format" } else { "nvme-sanitize" })
    }
}

impl fmt::Display for FreeSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Zero { "zero" } else { "discard" })
    }
}

const DRIVE_ERASE: Setting<Option<DriveErase>> = Setting {
    annotation: ERASE_METHOD.annotation,
    expected: ERASE_METHOD.expected,
    parse: |text| EraseMethod::parse(text).map(|_| DriveErase::parse(text)),
};

const FREE_SPACE: Setting<FreeSpace> = Setting {
    annotation: names::FREE_SPACE,
    expected: "zero or discard",
    parse: |text| text.parse().ok(),
};

impl Treatment {
    /// What the annotations say today, setting by setting. A PV's beats its class's.
    pub(crate) fn stated(
        volume: Option<&Volume>,
        class: Option<&Class>,
    ) -> Result<Self, InvalidPolicy> {
        let drive_erase = match read(volume, &DRIVE_ERASE)? {
            Some(own) => own,
            None => read(class, &DRIVE_ERASE)?.flatten(),
        };
        let free_space = match read(volume, &FREE_SPACE)? {
            None => read(class, &FREE_SPACE)?,
            own => own,
        };
        Ok(Self { drive_erase, free_space })
    }

    /// What a class alone says, for a disk that has no PV.
    pub fn of_class(class: Option<&Class>) -> Result<Self, InvalidPolicy> {
        Self::stated(None, class)
    }
}
