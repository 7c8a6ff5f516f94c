//! Annotations that were meant to set policy and do not, and each class's undo period.

use holystone_api::kubernetes::Class;
use holystone_api::policy::Policy;
use holystone_api::reason::Reason;
use holystone_api::{Object, names};
use serde::Serialize;

use crate::text::quoted;
use crate::why::{Code, Finding, Verdict, kubectl};

const VOLUME_OR_CLASS: &[&str] = &["PersistentVolume", "StorageClass"];
const SET: &[&str] = &["StatefulSet"];

/// Each key that an admin writes, and the kinds on which it counts.
const POLICY: [(&str, &[&str]); 12] = [
    (names::RECLAIM, VOLUME_OR_CLASS),
    (names::UNDO_PERIOD, VOLUME_OR_CLASS),
    (names::ERASE_METHOD, VOLUME_OR_CLASS),
    (names::FREE_SPACE, VOLUME_OR_CLASS),
    (names::PLAIN_FOLDER, VOLUME_OR_CLASS),
    (names::REBIND, VOLUME_OR_CLASS),
    (names::NODE_LOCAL_IDS, &["StorageClass"]),
    (names::REPLACE_LOST_AFTER, &["StatefulSet", "StorageClass"]),
    (names::CLAIM_SIZE, SET),
    (names::UNSTICK, SET),
    (names::SKIP_ORDINALS, SET),
    (names::START_TOGETHER, SET),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassSummary {
    pub name: String,
    /// As it is written. `None` if it has none.
    pub undo_period: Option<String>,
    pub reclaim_policy: String,
}

impl ClassSummary {
    pub fn of(class: &Class) -> Self {
        let stated = |key| class.metadata.annotation(key).map(String::from);
        Self {
            name: class.name().to_owned(),
            undo_period: stated(names::UNDO_PERIOD),
            reclaim_policy: stated(names::RECLAIM)
                .unwrap_or_else(|| format!("{:?}", class.reclaim_policy)),
        }
    }
}

/// A value that does not parse. A class that has volumes shows through them.
pub fn invalid_value(class: &Class) -> Option<Finding> {
    let invalid = Policy::of_class(Some(class)).err()?;
    Some(Finding::new(class, Verdict::NeedsPerson, Reason::InvalidPolicy, invalid.to_string()))
}

/// The first key that is misspelt, is a label, or is on a kind that it does not count on.
pub fn ignored_key(object: &impl Object) -> Option<Finding> {
    let (meta, kind) = (object.meta(), object.reference().kind.name);
    let annotations = meta.annotations.iter().map(|entry| (entry, "annotate"));
    for ((key, value), verb) in annotations.chain(meta.labels.iter().map(|entry| (entry, "label")))
    {
        let Some((meant, kinds)) = nearest(key) else { continue };
        let counts_here = kinds.contains(&kind);
        let problem = match (key == meant, counts_here) {
            (true, true) if verb == "annotate" => continue,
            // A label beside the annotation is a way to select the object.
            (true, true) if meta.annotation(meant).is_some() => continue,
            (true, true) => "is a label, and counts only as an annotation".to_owned(),
            (true, false) => format!("counts only on a {}", kinds.join(" or ")),
            (false, true) => format!("is no key of Holystone's; the nearest is {meant}"),
            (false, false) => format!(
                "is no key of Holystone's; the nearest is {meant}, for a {}",
                kinds.join(" or ")
            ),
        };
        let mut finding = Finding::new(
            object,
            Verdict::NeedsPerson,
            Code::IgnoredKey,
            format!("{key} has no effect: it {problem}"),
        );
        if counts_here && meta.annotation(meant).is_none() {
            let command =
                format!("{} {}", kubectl("annotate", object), quoted(&format!("{meant}={value}")));
            // The others can have data erased, or a claim deleted.
            finding = match meant {
                names::UNDO_PERIOD => finding.remedy("If that was meant, to set it", command),
                _ => finding.risky_remedy("If that was meant, to set it", command),
            };
        }
        let removal = format!("{} {}", kubectl(verb, object), quoted(&format!("{key}-")));
        return Some(finding.remedy("To remove the wrong key", removal));
    }
    None
}

/// The policy key that `key` is or is most like. `None` for other people's keys, and for those that Holystone writes.
fn nearest(key: &str) -> Option<(&'static str, &'static [&'static str])> {
    let lower = key.to_lowercase();
    let (domain, name) = lower.split_once('/')?;
    let is_holystones = strsim::damerau_levenshtein(domain.split('.').next()?, "holystone") <= 1;
    if !is_holystones || names::STATE.contains(&key) {
        return None;
    }
    let likeness =
        |known: &str| strsim::jaro_winkler(name, known.trim_start_matches("holystone.dev/"));
    POLICY.into_iter().max_by(|(one, _), (other, _)| likeness(one).total_cmp(&likeness(other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_is_defined_is_known() {
        let source = include_str!("../../../api/src/names.rs");
        for line in source
            .lines()
            .filter(|line| line.starts_with("pub const") && !line.contains("_FINALIZER"))
        {
            let Some(key) = line.split('"').nth(1).filter(|it| it.starts_with("holystone.dev/"))
            else {
                continue;
            };
            assert!(
                nearest(key).is_none_or(|(meant, _)| meant == key),
                "add {key} to POLICY or names::STATE"
            );
        }
    }

    #[test]
    fn a_misspelling_leads_to_its_key() {
        for key in [
            "holystone.dev/undo_period",
            "holystone.io/undo-period",
            "Holystone.dev/undoPeriod",
            "holystone/undo",
            "holyston.dev/undo-period",
        ] {
            assert_eq!(nearest(key).unwrap().0, names::UNDO_PERIOD, "{key}");
        }
        assert_eq!(nearest("holystone.dev/reclaim-policy").unwrap().0, names::RECLAIM);
        assert!(nearest("example.com/undo-period").is_none() && nearest("holystone").is_none());
    }
}
