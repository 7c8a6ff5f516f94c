//! The annotations that set a volume's policy. [`crate::fate`] decides what follows from them.

mod treatment;

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::treatment::{DriveErase, FreeSpace, Treatment};
use crate::kubernetes::{Class, Volume};
use crate::{Object, Reference, VolumeEdit, Write, duration, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Reclaim {
    #[default]
    Retain,
    Recycle,
    Delete,
}

/// Ordered by length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UndoPeriod {
    For(Duration),
    Forever,
}

impl fmt::Display for UndoPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::For(period) => {
                write!(f, "{:#}", SignedDuration::try_from(period).unwrap_or(SignedDuration::MAX))
            }
            Self::Forever => f.write_str("forever"),
        }
    }
}

impl UndoPeriod {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "forever" => Some(Self::Forever),
            _ => duration::parse(text).ok().map(Self::For),
        }
    }

    /// When a hold that began at `released_at` ends; `None` if it never does.
    pub fn end(self, released_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::For(period) => Some(duration::after(released_at, period)),
            Self::Forever => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EraseMethod {
    Zero,
    Discard,
    Shred,
    Signatures,
}

impl EraseMethod {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        // What the drive does is in the `Treatment`. It too ends in zeros.
        if DriveErase::parse(text).is_some() {
            return Some(Self::Zero);
        }
        let methods = [Self::Zero, Self::Discard, Self::Shred, Self::Signatures];
        methods.into_iter().find(|method| method.to_string().eq_ignore_ascii_case(text))
    }
}

impl fmt::Display for EraseMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Zero => "zero",
            Self::Discard => "discard",
            Self::Shred => "shred",
            Self::Signatures => "signatures",
        })
    }
}

/// An annotation that does not parse. It stops all destruction of the volume; there is no default to fall back on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{annotation} on {on} is {value:?}; it must be {expected}")]
pub struct InvalidPolicy {
    on: Box<Reference>,
    annotation: &'static str,
    value: String,
    expected: &'static str,
}

impl InvalidPolicy {
    /// For an annotation of Holystone's own that sets policy.
    pub(crate) fn damaged(volume: &Volume, annotation: &'static str, value: &str) -> Self {
        let expected = "as Holystone wrote it; remove it to go by the other annotations, which may have the data destroyed sooner";
        Self { on: Box::new(volume.reference()), annotation, value: value.to_owned(), expected }
    }
}

/// The annotations in force for one volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The `reclaim` annotation, where it applies.
    pub opt_in: Option<Reclaim>,
    pub undo_period: Option<UndoPeriod>,
    pub erase_method: Option<EraseMethod>,
}

impl Policy {
    #[deprecated = "it leaves out what was promised to the claim; use fate::Facts"]
    pub fn of(volume: &Volume, class: Option<&Class>) -> Result<Self, InvalidPolicy> {
        Self::stated(volume, class)
    }

    /// What the annotations say today. A PV's beats its class's. A claim has no say: tenants write those.
    pub(crate) fn stated(volume: &Volume, class: Option<&Class>) -> Result<Self, InvalidPolicy> {
        let inherited_opt_in = || {
            let opt_in = read(class, &RECLAIM)?;
            Ok(opt_in
                .filter(|opt_in| *opt_in == Reclaim::Retain || class_opt_in_applies(volume, class)))
        };
        Ok(Self {
            opt_in: read(Some(volume), &RECLAIM)?
                .map_or_else(inherited_opt_in, |own| Ok(Some(own)))?,
            undo_period: own_or_inherited(volume, class, &UNDO_PERIOD)?,
            erase_method: own_or_inherited(volume, class, &ERASE_METHOD)?,
        })
    }

    /// What a class alone says, for a disk that has no PV.
    pub fn of_class(class: Option<&Class>) -> Result<Self, InvalidPolicy> {
        Ok(Self {
            opt_in: read(class, &RECLAIM)?,
            undo_period: read(class, &UNDO_PERIOD)?,
            erase_method: read(class, &ERASE_METHOD)?,
        })
    }
}

/// A class's opt-in skips a PV whose policy an admin changed, and one that was to be kept when it was released.
fn class_opt_in_applies(volume: &Volume, class: Option<&Class>) -> bool {
    let native = volume.native_policy();
    class.is_some_and(|class| class.reclaim_policy == native)
        && (native == Reclaim::Delete || volume.metadata.annotation(names::ENROLLED).is_some())
}

/// Sets [`names::ENROLLED`] while the class's opt-in would cover the volume's next release, and removes it when that
/// lapses: a later opt-in must not reach back to a release that took place without one.
pub fn update_enrolment(volume: &Volume, class: Option<&Class>) -> Option<Write> {
    with_enrolment(VolumeEdit::of(volume), volume, class).write()
}

pub(crate) fn with_enrolment<'a>(
    edit: VolumeEdit<'a>,
    volume: &Volume,
    class: Option<&Class>,
) -> VolumeEdit<'a> {
    // A class that is being made anew, or has a typo, has said nothing yet.
    let (Ok(opt_in), Some(class)) = (read(class, &RECLAIM), class) else { return edit };
    let is_covered = matches!(opt_in, Some(Reclaim::Recycle | Reclaim::Delete))
        && class.reclaim_policy == volume.native_policy()
        && class.reclaim_policy != Reclaim::Delete;
    if is_covered && volume.release().is_some() {
        return edit;
    }
    edit.annotate(names::ENROLLED, is_covered.then_some("true"))
}

struct Setting<T> {
    annotation: &'static str,
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

const RECLAIM: Setting<Reclaim> = Setting {
    annotation: names::RECLAIM,
    expected: "Recycle, Delete or Retain",
    parse: |text| match text.to_ascii_lowercase().as_str() {
        "recycle" => Some(Reclaim::Recycle),
        "delete" => Some(Reclaim::Delete),
        "retain" => Some(Reclaim::Retain),
        _ => None,
    },
};

const UNDO_PERIOD: Setting<UndoPeriod> = Setting {
    annotation: names::UNDO_PERIOD,
    expected: "a duration such as 30m, 24h or 7d, or forever",
    parse: UndoPeriod::parse,
};

const ERASE_METHOD: Setting<EraseMethod> = Setting {
    annotation: names::ERASE_METHOD,
    expected: "zero, discard, shred, signatures, nvme-format or nvme-sanitize",
    parse: EraseMethod::parse,
};

fn own_or_inherited<T>(
    volume: &Volume,
    class: Option<&Class>,
    setting: &Setting<T>,
) -> Result<Option<T>, InvalidPolicy> {
    read(Some(volume), setting)?.map_or_else(|| read(class, setting), |own| Ok(Some(own)))
}

fn read<T>(object: Option<&impl Object>, setting: &Setting<T>) -> Result<Option<T>, InvalidPolicy> {
    let &Setting { annotation, expected, parse } = setting;
    let Some(object) = object else { return Ok(None) };
    let Some(value) = object.meta().annotation(annotation) else { return Ok(None) };
    let invalid = || InvalidPolicy {
        on: Box::new(object.reference()),
        annotation,
        value: value.to_owned(),
        expected,
    };
    parse(value.trim()).map(Some).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn volume(native: &str, annotations: Value) -> Volume {
        let metadata = json!({ "name": "pv", "annotations": annotations });
        serde_json::from_value(
            json!({ "metadata": metadata, "spec": { "persistentVolumeReclaimPolicy": native } }),
        )
        .unwrap()
    }

    fn class(native: &str, annotations: Value) -> Class {
        let metadata = json!({ "name": "fast", "annotations": annotations });
        serde_json::from_value(json!({ "metadata": metadata, "reclaimPolicy": native })).unwrap()
    }

    fn opt_in(volume: &Volume, class: &Class) -> Option<Reclaim> {
        Policy::stated(volume, Some(class)).unwrap().opt_in
    }

    #[test]
    fn a_volume_beats_its_class_setting_by_setting() {
        let class =
            class("Delete", json!({ names::UNDO_PERIOD: "1h", names::ERASE_METHOD: "shred" }));
        let policy = Policy::stated(
            &volume("Delete", json!({ names::UNDO_PERIOD: " Forever" })),
            Some(&class),
        )
        .unwrap();
        assert_eq!(
            (policy.undo_period, policy.erase_method),
            (Some(UndoPeriod::Forever), Some(EraseMethod::Shred))
        );
    }

    #[test]
    fn a_bad_value_never_falls_back() {
        let class = class("Delete", json!({ names::UNDO_PERIOD: "1h" }));
        let error =
            Policy::stated(&volume("Delete", json!({ names::UNDO_PERIOD: "1mo" })), Some(&class))
                .unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("holystone.dev/undo-period on PersistentVolume pv is \"1mo\""),
            "{error}"
        );
    }

    #[test]
    fn patching_a_volume_to_retain_beats_its_class() {
        let class = class("Delete", json!({ names::RECLAIM: "Recycle" }));
        assert_eq!(opt_in(&volume("Delete", json!({})), &class), Some(Reclaim::Recycle));
        assert_eq!(opt_in(&volume("Retain", json!({ names::ENROLLED: "true" })), &class), None);
    }

    #[test]
    fn a_volume_that_was_patched_to_retain_is_not_enrolled() {
        let class = class("Delete", json!({ names::RECLAIM: "Recycle" }));
        assert_eq!(update_enrolment(&volume("Retain", json!({})), Some(&class)), None);
    }

    #[test]
    fn enrolment_ends_with_the_opt_in_but_not_with_a_typo_or_a_missing_class() {
        let enrolled = volume("Retain", json!({ names::ENROLLED: "true" }));
        let ends = |class: Option<Class>| update_enrolment(&enrolled, class.as_ref()).is_some();
        let saying = |native, opt_in: Option<&str>| {
            Some(class(native, opt_in.map_or(json!({}), |it| json!({ names::RECLAIM: it }))))
        };
        assert!(ends(saying("Retain", None)) && ends(saying("Retain", Some("Retain"))));
        assert!(ends(saying("Delete", Some("Recycle"))));
        assert!(!ends(saying("Retain", Some("Delete"))));
        assert!(!ends(saying("Retain", Some("Recyle"))) && !ends(None));
    }

    #[test]
    fn a_retained_volume_follows_its_class_only_if_enrolled_before_its_release() {
        let class = class("Retain", json!({ names::RECLAIM: "Recycle" }));
        let mut unseen = volume("Retain", json!({}));
        assert_eq!(opt_in(&unseen, &class), None);
        assert!(update_enrolment(&unseen, Some(&class)).is_some());
        unseen.status.phase = crate::kubernetes::Phase::Released;
        unseen.spec.claim_ref =
            Some(crate::kubernetes::ClaimRef { uid: "c1".into(), ..Default::default() });
        assert_eq!(update_enrolment(&unseen, Some(&class)), None);
        assert_eq!(
            opt_in(&volume("Retain", json!({ names::ENROLLED: "true" })), &class),
            Some(Reclaim::Recycle)
        );
    }
}
