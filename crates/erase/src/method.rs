//! The ways to erase a device and to check it, and their names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const DEFAULT_SHRED_PASSES: u8 = 3;

/// How to erase a block device. A folder is emptied, whatever the method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    /// Overwrite with zeros, by the device's own command where it has one.
    #[default]
    Zero,
    /// Discard every block. Falls back to `Zero` unless the device then reads as zeros.
    Discard,
    /// Overwrite with random bytes, then once with zeros.
    Shred {
        /// How many random passes.
        passes: u8,
    },
    /// Zero only the places where filesystems and partition tables are recognised. Data remains.
    Signatures,
    /// Run this program and its arguments, with `LOCAL_PV_BLKDEVICE` naming the device.
    Command(Vec<String>),
}

/// How much of a device is read back after erasing it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verification {
    /// Both ends, and random places spread between them.
    #[default]
    Sampled,
    /// Every byte.
    Full,
}

/// A method, verification or cleaner command that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMethod(String);

impl FromStr for Method {
    type Err = InvalidMethod;

    fn from_str(text: &str) -> Result<Self, InvalidMethod> {
        let passes = text.strip_prefix("shred:").and_then(parse_passes);
        match (text, passes) {
            ("zero", _) => Ok(Self::Zero),
            ("discard", _) => Ok(Self::Discard),
            ("signatures", _) => Ok(Self::Signatures),
            ("shred", _) => Ok(Self::Shred { passes: DEFAULT_SHRED_PASSES }),
            (_, Some(passes @ 1..)) => Ok(Self::Shred { passes }),
            _ => Err(InvalidMethod(format!(
                "{text:?} is not zero, discard, signatures, shred or shred:N with N from 1 to 255"
            ))),
        }
    }
}

/// Parses back to the same method, except for an external command, which shows as `command`.
impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Zero | Self::Shred { passes: 0 } => formatter.write_str("zero"),
            Self::Discard => formatter.write_str("discard"),
            Self::Shred { passes } => write!(formatter, "shred:{passes}"),
            Self::Signatures => formatter.write_str("signatures"),
            Self::Command(_) => formatter.write_str("command"),
        }
    }
}

impl FromStr for Verification {
    type Err = InvalidMethod;

    fn from_str(text: &str) -> Result<Self, InvalidMethod> {
        match text {
            "sampled" => Ok(Self::Sampled),
            "full" => Ok(Self::Full),
            _ => Err(InvalidMethod(format!("{text:?} is neither sampled nor full"))),
        }
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Sampled => "sampled",
            Self::Full => "full",
        })
    }
}

/// What a static provisioner's `blockCleanerCommand` asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cleaner {
    /// The method that stands in for the command.
    pub method: Method,
    /// Whether the script ran at idle I/O priority.
    pub idle_priority: bool,
}

impl Cleaner {
    /// Maps the stock `/scripts/*.sh` to methods that leave no data, and anything else to
    /// [`Method::Command`].
    pub fn from_command(argv: &[String]) -> Result<Self, InvalidMethod> {
        let Some((program, arguments)) = argv.split_first().filter(|(name, _)| !name.is_empty())
        else {
            return Err(InvalidMethod("the cleaner command is empty".to_owned()));
        };
        let invalid = |takes| InvalidMethod(format!("{program} takes {takes}, not {arguments:?}"));
        let bare = |method| arguments.is_empty().then_some(method).ok_or(invalid("no arguments"));
        let passes = || {
            match arguments {
                [] => Some(DEFAULT_SHRED_PASSES),
                [passes] => parse_passes(passes),
                _ => None,
            }
            .ok_or(invalid("a number of passes up to 255"))
        };
        let (method, idle_priority) = match program.as_str() {
            "/scripts/blkdiscard.sh" => (bare(Method::Discard)?, false),
            // Its mkfs discards where it can, and elsewhere leaves the data readable.
            "/scripts/quick_reset.sh" => (bare(Method::Discard)?, true),
            "/scripts/fsclean.sh" => (bare(Method::Zero)?, true),
            "/scripts/dd_zero.sh" => (passes().map(|_| Method::Zero)?, true),
            "/scripts/shred.sh" => match passes()? {
                0 => (Method::Zero, true),
                passes => (Method::Shred { passes }, true),
            },
            _ => (Method::Command(argv.to_vec()), false),
        };
        Ok(Self { method, idle_priority })
    }
}

fn parse_passes(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
