//! A volume's name in its pool. It says what the volume holds, so that the volume can be used again if its objects are lost.

use std::fmt;
use std::str::FromStr;

use crate::disk::{DiskKind, Identity};

const IDENTITY_PREFIX: &str = "pool:";
const ENCRYPTED: &str = ".luks";
const LONGEST_STEM: usize = 63;
const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Content {
    Block,
    Ext4,
    Xfs,
}

impl Content {
    /// As `mount` and a PV name it.
    pub fn filesystem(self) -> Option<&'static str> {
        match self {
            Self::Block => None,
            Self::Ext4 => Some("ext4"),
            Self::Xfs => Some("xfs"),
        }
    }

    /// A smaller claim gets this much.
    pub fn smallest_size(self) -> u64 {
        match self {
            Self::Block => MIB,
            Self::Ext4 => 16 * MIB,
            Self::Xfs => 300 * MIB,
        }
    }

    fn word(self) -> &'static str {
        self.filesystem().unwrap_or("block")
    }
}

/// Such as `pvc-UID.ext4` or `pvc-UID.block.luks`. It is the name of the file or logical volume, and the CSI handle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeName {
    stem: String,
    pub content: Content,
    pub encrypted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not the name of a volume in a pool")]
pub struct InvalidVolumeName(String);

impl VolumeName {
    /// The room for a LUKS2 header.
    pub const HEADER_BYTES: u64 = 16 * MIB;

    pub fn for_claim(
        uid: &str,
        content: Content,
        encrypted: bool,
    ) -> Result<Self, InvalidVolumeName> {
        Self { stem: format!("pvc-{uid}"), content, encrypted }.to_string().parse()
    }

    pub fn of(identity: &Identity) -> Option<Self> {
        identity.id.strip_prefix(IDENTITY_PREFIX)?.parse().ok()
    }

    pub fn identity(&self) -> Identity {
        Identity { kind: DiskKind::Device, id: format!("{IDENTITY_PREFIX}{self}"), weak: false }
    }

    /// The name of its PV.
    pub fn stem(&self) -> &str {
        &self.stem
    }

    /// What it takes of its pool besides the bytes that its claim can use.
    pub fn overhead(&self) -> u64 {
        if self.encrypted { Self::HEADER_BYTES } else { 0 }
    }
}

impl fmt::Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = if self.encrypted { ENCRYPTED } else { "" };
        write!(f, "{}.{}{ending}", self.stem, self.content.word())
    }
}

impl FromStr for VolumeName {
    type Err = InvalidVolumeName;

    /// What passes is safe as a file's name and as a program's argument.
    fn from_str(text: &str) -> Result<Self, InvalidVolumeName> {
        let invalid = || InvalidVolumeName(text.chars().take(2 * LONGEST_STEM).collect());
        let plain = text.strip_suffix(ENCRYPTED);
        let (stem, word) = plain.unwrap_or(text).split_once('.').ok_or_else(invalid)?;
        let contents = [Content::Block, Content::Ext4, Content::Xfs];
        let content = contents.into_iter().find(|it| it.word() == word).ok_or_else(invalid)?;
        let is_valid = stem.starts_with("pvc-")
            && !stem.ends_with('-')
            && stem.len() <= LONGEST_STEM
            && stem.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
        if !is_valid {
            return Err(invalid());
        }
        Ok(Self { stem: stem.to_owned(), content, encrypted: plain.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_what_the_volume_holds() {
        for (text, content, encrypted) in [
            ("pvc-0a-1.ext4", Content::Ext4, false),
            ("pvc-0a-1.xfs.luks", Content::Xfs, true),
            ("pvc-0a-1.block", Content::Block, false),
        ] {
            let name = VolumeName::for_claim("0a-1", content, encrypted).unwrap();
            assert_eq!((name.to_string(), name.stem()), (text.to_owned(), "pvc-0a-1"));
            assert_eq!(VolumeName::of(&name.identity()), Some(name));
        }
    }

    #[test]
    fn nothing_else_in_a_pool_is_taken_for_a_volume() {
        for text in [
            "",
            "root",
            "pvc-1",
            "pvc-1.luks",
            "pvc-1.ext4.new",
            "pvc-/1.ext4",
            "-pvc-1.xfs",
            "pvc-.xfs",
        ] {
            assert!(text.parse::<VolumeName>().is_err(), "{text}");
        }
    }
}
