//! Which ordinals of a set should have a pod.
//!
//! The stock controller ignores [`SKIP_ORDINALS`]. So Holystone's controller copies the list into a condition before it
//! acts on it, and everything goes by that condition. The stock controller erases it when it takes the set back.

use std::collections::BTreeSet;

use holystone_api::Wait;
use holystone_api::kubernetes::true_condition;
use holystone_api::names::{SKIP_ORDINALS, START_TOGETHER};

use super::{Ordinal, Reason, StatefulSet};

/// The type of the condition whose message lists the ordinals that are left out, as the annotation does.
pub(super) const SKIPPED: &str = "SkippedOrdinals";
const MOST_SKIPPED: usize = 1000;

/// As many ordinals as the set has replicas, from its first, without those that are skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedOrdinals {
    start: Ordinal,
    end: Ordinal,
    skipped: BTreeSet<Ordinal>,
}

impl WantedOrdinals {
    pub fn contains(&self, ordinal: &Ordinal) -> bool {
        (self.start..self.end).contains(ordinal) && !self.skipped.contains(ordinal)
    }

    /// The ordinal that has `position` wanted ones below it. Past the last one, it is what a scale-up would add.
    pub fn at(&self, position: i64) -> Ordinal {
        let mut ordinal = self.start + position;
        for skipped in self.skipped.range(self.start..) {
            if *skipped <= ordinal {
                ordinal += 1;
            }
        }
        ordinal
    }

    /// How many wanted ordinals are higher than this one.
    pub(super) fn count_above(&self, ordinal: Ordinal) -> i64 {
        let skipped = self.skipped.range(ordinal + 1..).take_while(|it| **it < self.end).count();
        self.end - 1 - ordinal - skipped as i64
    }

    /// Ascending.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Ordinal> + use<> {
        let skipped = self.skipped.clone();
        (self.start..self.end).filter(move |ordinal| !skipped.contains(ordinal))
    }
}

impl StatefulSet {
    /// The ordinals that should have a pod. Members outside them are surplus.
    pub fn ordinals(&self) -> WantedOrdinals {
        let start = self.wanted().start;
        let mut ordinals = WantedOrdinals { start, end: start, skipped: self.skipped() };
        ordinals.end = ordinals.at(self.replicas());
        ordinals
    }

    /// The ordinals that the set's controller leaves out.
    pub fn skipped(&self) -> BTreeSet<Ordinal> {
        let condition = true_condition(&self.status.conditions, SKIPPED);
        condition.and_then(|condition| parse(&condition.message)).unwrap_or_default()
    }

    /// The set as the stock controller sees it.
    pub(super) fn without_extensions(&self) -> Self {
        let mut set = self.clone();
        set.metadata.annotations.retain(|name, _| ![SKIP_ORDINALS, START_TOGETHER].contains(&name));
        set.status.conditions.retain(|condition| condition.r#type != SKIPPED);
        set
    }

    /// Those that its annotation asks to leave out.
    pub fn asks_to_skip(&self) -> Result<BTreeSet<Ordinal>, Wait> {
        parse(self.metadata.annotation(SKIP_ORDINALS).unwrap_or_default()).ok_or_else(|| {
            let message = format!(
                "{SKIP_ORDINALS} must list at most {MOST_SKIPPED} ordinals with commas, such as 1,4; until it does, \
                 the last valid list applies and no pod is scaled away"
            );
            Wait::new(Reason::INVALID_ANNOTATION, message)
        })
    }
}

fn parse(list: &str) -> Option<BTreeSet<Ordinal>> {
    let mut ordinals = BTreeSet::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let ordinal = item.parse::<i32>().ok().filter(|ordinal| *ordinal >= 0)?;
        ordinals.insert(Ordinal::from(ordinal));
        if ordinals.len() > MOST_SKIPPED {
            return None;
        }
    }
    Some(ordinals)
}

pub(super) fn format(ordinals: &BTreeSet<Ordinal>) -> String {
    ordinals.iter().map(Ordinal::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wanted(start: i32, replicas: i32, skipped: &str) -> WantedOrdinals {
        let set = json!({
            "spec": { "replicas": replicas, "ordinals": { "start": start } },
            "status": { "conditions": [{ "type": SKIPPED, "status": "True", "message": skipped }] },
        });
        serde_json::from_value::<StatefulSet>(set).unwrap().ordinals()
    }

    #[test]
    fn skipping_keeps_the_number_of_replicas() {
        for (start, replicas, skipped, expected) in [
            (0, 3, "", vec![0, 1, 2]),
            (0, 3, "1", vec![0, 2, 3]),
            (0, 3, "0,1,3", vec![2, 4, 5]),
            (0, 3, "3,9", vec![0, 1, 2]),
            (5, 2, "1,6", vec![5, 7]),
            (0, 0, "0", vec![]),
        ] {
            let ordinals = wanted(start, replicas, skipped);
            assert_eq!(ordinals.iter().collect::<Vec<_>>(), expected, "{skipped}");
            assert_eq!((0..12).filter(|it| ordinals.contains(it)).collect::<Vec<_>>(), expected);
            for (above, ordinal) in expected.iter().rev().enumerate() {
                assert_eq!(ordinals.count_above(*ordinal), above as i64, "{skipped}");
            }
        }
        assert_eq!(wanted(0, 3, "3,4").at(3), 5);
    }

    #[test]
    fn a_list_may_have_spaces_and_repeats_but_nothing_else() {
        assert_eq!(parse(" 4, 1,4,\n"), Some([1, 4].into()));
        let too_many = format(&(0..1001).collect());
        for list in ["1 4", "1-4", "-1", "[1]", "db-1", "2147483648", &too_many] {
            assert_eq!(parse(list), None, "{list}");
        }
    }
}
