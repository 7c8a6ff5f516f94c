//! Follows one chain from its head back to its first record.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Findings, Trouble};
use crate::chain::Head;

/// A record whose signature fits the key that it names. That alone proves nothing: anyone can make a key.
pub struct Link {
    pub sequence: u64,
    pub name: Box<str>,
    pub hash: Box<str>,
    pub previous: Box<str>,
    pub key: Rc<str>,
    pub node: Option<Rc<str>>,
}

#[derive(Default)]
pub struct Chain {
    /// Several, where several exports are read together.
    pub heads: Vec<Head>,
    /// Those of an export that the admin trusts.
    pub earlier: Vec<Head>,
    pub links: Vec<Link>,
    /// The numbers of records that have been reported as edited.
    pub damaged: BTreeSet<u64>,
    /// From an old key to a new one.
    pub handovers: BTreeSet<(String, String)>,
}

fn newest(heads: &[Head]) -> Option<&Head> {
    heads.iter().max_by_key(|head| (head.last, head.first))
}

impl Chain {
    pub fn check(mut self, name: &str, findings: &mut Findings) {
        self.links
            .sort_by(|one, other| (other.sequence, &other.hash).cmp(&(one.sequence, &one.hash)));
        self.links.dedup_by(|one, other| one.hash == other.hash);
        let Some(head) = newest(&self.heads) else {
            if !self.earlier.is_empty() {
                findings.add(
                    Trouble::Removed,
                    name,
                    "the earlier export has this chain, and it is gone",
                );
            }
            let message = format!(
                "its chain {name} has no valid head: that was removed or altered, or never existed"
            );
            return self
                .links
                .iter()
                .for_each(|link| findings.add(Trouble::Forged, &link.name, &*message));
        };
        let first = self.heads.iter().map(|head| head.first).min().unwrap_or(head.first).max(1);
        let sound = self.walk(name, head, first, findings);
        findings.chains += 1;
        findings.verified += sound.len();
        findings.pruned = findings.pruned.saturating_add(first - 1);

        for other in self.heads.iter().chain(&self.earlier) {
            // Its last record, or the one after it.
            let at = |sequence| {
                sound
                    .binary_search_by(|link| u64::cmp(&sequence, &link.sequence))
                    .ok()
                    .map(|index| sound[index])
            };
            let hash = at(other.last)
                .map(|link| &*link.hash)
                .or(at(other.last.saturating_add(1)).map(|link| &*link.previous));
            if other.last > head.last {
                findings.add(
                    Trouble::Removed,
                    name,
                    format!("the earlier export has {}", numbers(head.last + 1, other.last)),
                );
            } else if hash
                .or((other.last == head.last).then_some(&*head.hash))
                .is_some_and(|hash| hash != other.hash)
            {
                findings.add(
                    Trouble::Edited,
                    name,
                    format!("up to record {} it differs from an earlier export", other.last),
                );
            }
        }
        if let Some(earlier) = newest(&self.earlier).filter(|earlier| earlier.last < first - 1) {
            let missed = numbers(earlier.last + 1, first - 1);
            findings
                .warnings
                .push(format!("{name}: pruning took {missed} since the earlier export"));
        }
        if let Some(node) = head.node.as_ref().filter(|_| self.has_new_key(head, &sound)) {
            let message = format!(
                "a key took over without the old one's signature: {node} lost its key, or someone else has signed"
            );
            findings.add(Trouble::NewKey, name, message);
        }
    }

    /// Returns the links that are in order, newest first.
    fn walk(&self, name: &str, head: &Head, first: u64, findings: &mut Findings) -> Vec<&Link> {
        let mut sound: Vec<&Link> = Vec::new();
        // The number and hash of the record that must come next.
        let (mut sequence, mut hash) = (head.last, &*head.hash);
        for rivals in self.links.chunk_by(|one, other| one.sequence == other.sequence) {
            let key = sound.last().map_or(&*head.public_key, |link| &link.key);
            let genuine = rivals.iter().find(|link| match link.sequence {
                _ if head.node.is_some() && link.node.as_deref() != head.node.as_deref() => false,
                own if own >= sequence => own == sequence && *link.hash == *hash,
                // Behind a gap no hash can tell. Among the records that must be there, the gap is reported.
                own => own > 0 && (*link.key == *key || (own >= first && rivals.len() == 1)),
            });
            for link in rivals.iter().filter(|link| genuine.is_none_or(|it| it.hash != link.hash)) {
                findings.add(
                    Trouble::Forged,
                    &link.name,
                    format!("it is not record {} of {name}, as it says", link.sequence),
                );
            }
            if let Some(link) = genuine {
                if link.sequence < sequence {
                    self.report_gap(name, first.max(link.sequence + 1), sequence, findings);
                }
                (sequence, hash) = (link.sequence.saturating_sub(1), &link.previous);
                sound.push(link);
            }
        }
        self.report_gap(name, first, sequence, findings);
        sound
    }

    fn report_gap(&self, name: &str, from: u64, to: u64, findings: &mut Findings) {
        if from <= to && self.damaged.range(from..=to).count() as u64 <= to - from {
            findings.add(Trouble::Removed, name, format!("it lacks {}", numbers(from, to)));
        }
    }

    /// A change that the earlier export has already is accepted.
    fn has_new_key(&self, head: &Head, sound: &[&Link]) -> bool {
        let earlier = newest(&self.earlier);
        let is_news = |sequence| earlier.is_none_or(|earlier| sequence > earlier.last);
        let among_records = sound
            .windows(2)
            .any(|pair| is_news(pair[0].sequence) && !self.leads(&pair[1].key, &pair[0].key));
        let at_head = match (earlier, sound.first()) {
            (Some(earlier), _) => {
                !self.leads(&earlier.public_key, &head.public_key)
                    || earlier.taken_over_at != head.taken_over_at
            }
            (None, last) => {
                last.is_some_and(|last| !self.leads(&last.key, &head.public_key))
                    || head.taken_over_at > head.pruned_until
            }
        };
        among_records || at_head
    }

    /// Whether handovers lead from one key to the other.
    fn leads(&self, old: &str, new: &str) -> bool {
        let (mut reached, mut open) = (BTreeSet::from([old]), vec![old]);
        while let Some(key) = open.pop().filter(|_| !reached.contains(new)) {
            let from_it = self
                .handovers
                .range((key.to_owned(), String::new())..)
                .take_while(|(from, _)| from == key);
            open.extend(from_it.map(|(_, to)| to.as_str()).filter(|to| reached.insert(to)));
        }
        reached.contains(new)
    }
}

fn numbers(from: u64, to: u64) -> String {
    if from == to { format!("record {from}") } else { format!("records {from} to {to}") }
}
