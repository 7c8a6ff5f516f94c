//! Every identifier of a disk, to recognise it when its [`Identity`](crate::Identity) has changed.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::identity::escape;

/// Starts the kinds that a folder takes from the device below it.
const BELOW: &str = "on.";
/// Starts those that a dm-crypt mapping does.
const ENCRYPTED: &str = "crypt:";
const FILESYSTEM: &str = "fs";
const PARTITION: &str = "part";

/// Parts of identifiers that clouds and hypervisors give to whichever disk is in a slot.
const SLOT_MARKS: [&str; 6] =
    ["nvme_card", "local-ssd-", "persistent-disk-", "drive-scsi", "qm0000", "sn: 0"];
const MADE_UP_SERIALS: [&str; 6] =
    ["0123456789abcdef", "123456789abc", "defaultstring", "none", "notspecified", "unknown"];

/// All that tells a disk from others, by kind, and spelt the same on every kernel. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identifiers {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    trusted: BTreeMap<String, String>,
    /// Placeholders, slots, and what another disk of the machine has too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    untrusted: BTreeMap<String, String>,
    /// Its slot, bus address or name.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<String>,
}

/// What two sets of [`Identifiers`] say about their disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Likeness {
    /// A trusted identifier agrees, or else the place, and no trusted one of the same kind differs.
    Same,
    /// Only untrusted identifiers agree, and the place is not known.
    Alike,
    /// They have nothing to compare, they contradict each other, or the same filesystem is on another device.
    Unsure,
    /// An identifier of the same kind differs, or the place of a disk that has none.
    Different,
}

/// What one identifier is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Worth {
    Unique,
    /// Any disk in that slot has it.
    Slot,
    Placeholder,
    /// A bus address or a name.
    Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identifier {
    pub kind: String,
    pub value: String,
    pub worth: Worth,
}

impl Identifier {
    /// From an identity such as `wwid:naa.5000c500a1b2c3d4`.
    pub fn of(id: &str) -> Self {
        let (prefix, value) = id.split_once(':').unwrap_or(("id", id));
        let new = |kind: &str, value: &str, worth| Self {
            kind: kind.to_owned(),
            value: value.to_owned(),
            worth,
        };
        match prefix {
            "bus" | "name" | "dm-name" | "dev" => new(prefix, id, Worth::Place),
            "wwid" => {
                let (form, rest) = value.split_once('.').unwrap_or(("", value));
                new(&format!("wwid.{form}"), rest, worth_of_wwid(form, rest))
            }
            "serial" => {
                let bytes: Vec<u8> = percent_decode_str(value).collect();
                let serial = serial_in(&bytes);
                new(prefix, &escape(serial), worth_of_serial(&String::from_utf8_lossy(serial)))
            }
            // cryptsetup ends the UUID with the mapping's name, and only LUKS has more than that.
            "dm" => match value.splitn(4, '-').collect::<Vec<_>>()[..] {
                ["CRYPT", "LUKS1" | "LUKS2", uuid, ..] => new("luks", uuid, Worth::Unique),
                ["CRYPT", ..] => new(prefix, value, Worth::Placeholder),
                _ => new(prefix, value, Worth::Unique),
            },
            "md" if is_filler(value) => new(prefix, value, Worth::Placeholder),
            _ => new(prefix, value, Worth::Unique),
        }
    }
}

/// Some kernels give the serial number only with the header of SCSI's page 0x80.
fn serial_in(bytes: &[u8]) -> &[u8] {
    let mut serial = match bytes {
        [0, 0x80, ..] => bytes.get(4..).unwrap_or_default(),
        _ => bytes,
    };
    while let [0 | b' ', rest @ ..] | [rest @ .., 0 | b' '] = serial {
        serial = rest;
    }
    serial
}

fn worth_of_wwid(form: &str, value: &str) -> Worth {
    match form {
        // The vendor, the serial number and the model in hex, and the namespace.
        "nvme" => {
            let hex = value.split('-').nth(1).unwrap_or_default();
            let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            let serial: Vec<u8> = (0..hex.len()).step_by(2).filter_map(byte).collect();
            worth_of_serial(&String::from_utf8_lossy(&serial))
        }
        // The vendor, the model and the serial number.
        "t10" if is_slot(&percent_decode_str(value).decode_utf8_lossy()) => Worth::Slot,
        "t10" => worth_of_serial(value.rsplit("%20").next().unwrap_or_default()),
        // The first digit gives the format.
        _ if is_filler(value.get(1..).unwrap_or_default()) => Worth::Placeholder,
        _ => Worth::Unique,
    }
}

fn worth_of_serial(serial: &str) -> Worth {
    // An NVMe namespace's number follows the slash.
    let own = serial.split('/').next().unwrap_or_default();
    if is_slot(own) {
        Worth::Slot
    } else if is_filler(own) || MADE_UP_SERIALS.contains(&letters_and_digits(own).as_str()) {
        Worth::Placeholder
    } else {
        Worth::Unique
    }
}

fn is_slot(text: &str) -> bool {
    SLOT_MARKS.iter().any(|mark| text.to_lowercase().contains(mark))
}

/// All zeros or all ones, but for the last digit.
fn is_filler(text: &str) -> bool {
    let mut digits = letters_and_digits(text);
    digits.pop();
    digits.chars().all(|digit| digit == '0') || digits.chars().all(|digit| digit == 'f')
}

fn letters_and_digits(text: &str) -> String {
    text.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect()
}

impl Identifiers {
    /// What can be told from an [`Identity::id`](crate::Identity::id) alone.
    pub fn of_id(id: &str) -> Self {
        let offset = id.rsplit_once('@').and_then(|(whole, at)| Some((whole, at.parse().ok()?)));
        if let Some((whole, offset)) = offset {
            return Self::of_id(whole).starting_at(offset);
        }
        let mut identifiers = Self::default();
        match id.strip_prefix(ENCRYPTED) {
            Some(below) => identifiers.encrypt(Self::of_id(below)),
            None => identifiers.add(Identifier::of(id), true),
        }
        identifiers
    }

    /// Whether `found` are those of this disk.
    pub fn compare(&self, found: &Self) -> Likeness {
        let (mut agrees, mut is_proven, mut has_moved) = (false, false, false);
        let (mut trusted_differs, mut untrusted_differs) = (false, false);
        for (kind, value) in self.trusted.iter().chain(&self.untrusted) {
            let Some(other) = found.trusted.get(kind).or(found.untrusted.get(kind)) else {
                continue;
            };
            let trusted = (self.trusted.contains_key(kind), found.trusted.contains_key(kind));
            if other == value {
                agrees = true;
                is_proven |= trusted == (true, true);
            } else if kind == FILESYSTEM {
                return Likeness::Different;
            } else if kind.starts_with(BELOW) {
                has_moved = true;
            } else if trusted == (false, false) {
                untrusted_differs = true;
            } else {
                trusted_differs = true;
            }
        }
        // Older kernels do not show a partition's UUID.
        let both_are_nameless =
            self.trusted.is_empty() && found.trusted.keys().all(|kind| kind == PARTITION);
        match self.place.as_ref().zip(found.place.as_ref()).map(|(one, other)| one == other) {
            _ if has_moved || (is_proven && trusted_differs) => Likeness::Unsure,
            _ if is_proven => Likeness::Same,
            _ if trusted_differs || untrusted_differs => Likeness::Different,
            Some(true) if agrees || both_are_nameless => Likeness::Same,
            Some(false) if self.trusted.is_empty() => Likeness::Different,
            None if agrees => Likeness::Alike,
            _ => Likeness::Unsure,
        }
    }

    /// Whether two machines that both see these see one device. Filesystems are often copied.
    pub fn is_one_device_with(&self, other: &Self) -> bool {
        let agrees = |(kind, value): (&String, &String)| {
            kind != FILESYSTEM && kind != PARTITION && other.trusted.get(kind) == Some(value)
        };
        self.compare(other) == Likeness::Same && self.trusted.iter().any(agrees)
    }

    /// Those of the device that this folder's filesystem is on.
    pub fn of_device_below(&self) -> Self {
        let own = |(kind, value): (&String, &String)| {
            Some((kind.strip_prefix(BELOW)?.to_owned(), value.rsplit_once(':')?.0.to_owned()))
        };
        Self { trusted: self.trusted.iter().filter_map(own).collect(), ..Self::default() }
    }

    /// For a folder whose filesystem has a copy on the same machine.
    pub fn distrust_filesystem(&mut self) {
        self.untrusted.extend(self.trusted.remove_entry(FILESYSTEM));
    }

    /// Whether `name` ends in a trusted one, however that is punctuated.
    pub(crate) fn is_ending_of(&self, name: &str) -> bool {
        let plain = |value| letters_and_digits(&percent_decode_str(value).decode_utf8_lossy());
        let mut values = self.trusted.values().map(|value| plain(value));
        values.any(|value| !value.is_empty() && letters_and_digits(name).ends_with(&value))
    }

    /// The first of each kind counts.
    pub(crate) fn add(&mut self, Identifier { kind, value, worth }: Identifier, is_own: bool) {
        if matches!(worth, Worth::Slot | Worth::Place) {
            self.place.get_or_insert_with(|| value.clone());
        }
        let is_known = self.trusted.contains_key(&kind) || self.untrusted.contains_key(&kind);
        match worth {
            _ if is_known => {}
            Worth::Unique if is_own => drop(self.trusted.insert(kind, value)),
            Worth::Place => {}
            _ => drop(self.untrusted.insert(kind, value)),
        }
    }

    /// Those of the part of this device that starts at `offset`.
    pub(crate) fn starting_at(mut self, offset: u64) -> Self {
        let values = self.trusted.values_mut().chain(self.untrusted.values_mut());
        for value in values.chain(&mut self.place) {
            *value = format!("{value}@{offset}");
        }
        self
    }

    /// Adds those of the device that holds this dm-crypt mapping.
    pub(crate) fn encrypt(&mut self, device: Self) {
        let own = |(kind, value)| (format!("{ENCRYPTED}{kind}"), value);
        self.trusted.extend(device.trusted.into_iter().map(own));
        self.untrusted.extend(device.untrusted.into_iter().map(own));
        self.place = device.place.map(|place| format!("{ENCRYPTED}{place}"));
    }

    /// Adds those of the device that this folder's filesystem is on.
    pub(crate) fn rest_on(&mut self, device: Self, inode: u64) {
        for (kind, value) in device.trusted {
            self.trusted.insert(format!("{BELOW}{kind}"), format!("{value}:{inode}"));
        }
        self.place = self.place.take().or(device.place.map(|place| format!("{place}:{inode}")));
    }
}

#[cfg(test)]
mod tests {
    use super::Likeness::*;
    use super::*;

    /// An id that ends in `!` is one that another device has too.
    fn disk(ids: &[&str]) -> Identifiers {
        let mut identifiers = Identifiers::default();
        for id in ids {
            identifiers.add(Identifier::of(id.trim_end_matches('!')), !id.ends_with('!'));
        }
        identifiers
    }

    #[test]
    fn placeholders_and_slots_are_not_unique() {
        let google = "wwid:nvme.1ae0-6e766d655f63617264-6e766d655f63617264-00000001";
        for (worth, ids) in [
            (Worth::Slot, &[google, "serial:nvme_card/2", "serial:SN:%20000001"][..]),
            (Worth::Slot, &["wwid:t10.Google%20%20EphemeralDisk%20%20%20local-ssd-0"]),
            (Worth::Placeholder, &["wwid:naa.0000000000000000", "wwid:naa.5000000000000001"]),
            (Worth::Placeholder, &["md:00000000-0000-0000-0000-000000000000"]),
            (Worth::Placeholder, &["serial:%00%80%00%14", "serial:0123456789ABCDEF"]),
            (Worth::Placeholder, &["dm:CRYPT-PLAIN-data", "wwid:t10.ATA%20%20SSD%20%2000000000"]),
            (Worth::Unique, &["wwid:eui.00000000000000010025388b91c1b2a4", "serial:vol-1"]),
            (Worth::Unique, &["wwid:nvme.1b36-6469736b2d37-51454d55-00000001", "dm:LVM-a"]),
        ] {
            for id in ids {
                assert_eq!(Identifier::of(id).worth, worth, "{id}");
            }
        }
    }

    #[test]
    fn a_disk_is_recognised_under_another_name_and_a_twin_is_not() {
        let (eui, quirk) = ("wwid:eui.0025388b91c1b2a4", "wwid:nvme.144d-4131-58-00000001");
        let luks = |name| format!("dm:CRYPT-LUKS2-0b5e6f1c-{name}");
        for (known, found, expected) in [
            (&["serial:%00%80%00%06%20%20ZA12"][..], &["serial:ZA12", "bus:1"][..], Same),
            (&[eui, "serial:A1/1", "bus:1"], &[quirk, "serial:A1/1", "bus:2"], Same),
            (&[&luks("old-name")], &[&luks("new"), "dm-name:new"], Same),
            (&["bus:1"], &["part:ab-01", "bus:1"], Same),
            (&["serial:A1", "bus:1"], &["serial:A1!", "bus:1"], Same),
            (&["wwid:naa.0000000000000000"], &["wwid:naa.0000000000000000", "bus:1"], Alike),
            (&[eui], &[quirk, "serial:A1/1", "bus:1"], Unsure),
            (&["serial:A1", "bus:1"], &["serial:A1!", "bus:2"], Unsure),
            (&["serial:A1", "bus:1"], &["bus:1"], Unsure),
            (&["bus:1"], &["serial:A1", "bus:1"], Unsure),
            (&[eui, "serial:A1/1"], &[eui, "serial:B2/1"], Unsure),
            (&[eui, "serial:nvme_card-pd/2"], &[eui, "serial:nvme_card-pd/3"], Same),
            (&["dm:CRYPT-PLAIN-data"], &["dm:CRYPT-PLAIN-data", "dm-name:data"], Alike),
            (&["serial:%00%80%00%14"], &["serial:%00%80%00%14", "bus:1"], Alike),
            (&["serial:A1"], &["serial:B2"], Different),
            (&["serial:A1!", "bus:1"], &["serial:A1!", "bus:2"], Different),
            (&["serial:nvme_card/1", "bus:1"], &["serial:nvme_card/2", "bus:1"], Different),
        ] {
            assert_eq!(disk(known).compare(&disk(found)), expected, "{known:?} {found:?}");
        }
    }

    #[test]
    fn plain_encryption_is_known_by_the_device_below_however_that_is_spelt() {
        let on = |serial| Identifiers::of_id(&format!("crypt:serial:{serial}"));
        assert_eq!(on("%00%80%00%02A1").compare(&on("A1")), Same);
        assert_eq!(on("A1").compare(&on("B2")), Different);
        assert_eq!(on("A1").compare(&disk(&["serial:A1"])), Unsure);
    }

    #[test]
    fn a_partition_is_not_its_disk() {
        let (whole, part) = (disk(&["serial:A1"]), Identifiers::of_id("serial:A1@1024"));
        assert_eq!(part.compare(&whole), Different);
        assert_eq!(part.compare(&whole.starting_at(1024)), Same);
    }

    #[test]
    fn a_copy_of_a_filesystem_is_not_taken_for_the_original() {
        let on = |device: &[&str]| {
            let mut folder = disk(&["fs:0b5e:2"]);
            folder.rest_on(disk(device), 2);
            folder
        };
        assert_eq!(on(&["serial:A1"]).compare(&on(&["serial:B2"])), Unsure);
        assert_eq!(on(&["serial:A1"]).of_device_below(), disk(&["serial:A1"]));
        assert!(on(&["serial:A1"]).is_one_device_with(&on(&["serial:A1"])));

        let (mut one, mut other) = (on(&["bus:1"]), on(&["bus:2"]));
        assert!(one.compare(&other) == Same && !one.is_one_device_with(&other));
        one.distrust_filesystem();
        other.distrust_filesystem();
        assert_eq!((one.compare(&other), one.compare(&one)), (Different, Same));
    }
}
