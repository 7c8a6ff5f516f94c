//! What is wrong with a set of records. They come in any order, and only their links are kept.

mod walk;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use holystone_api::names;
use holystone_api::record::Signed;
use jiff::Timestamp;
use serde::Serialize;

use self::walk::{Chain, Link};
use crate::RECLAIM;
use crate::bundle::{Entry, Unsigned};
use crate::chain::{Handover, Head, Statement, name_in};
use crate::signing::hash_of_record;
use crate::stored::StoredRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Trouble {
    /// It is not as it was signed.
    Edited,
    Removed,
    /// No head vouches for it.
    Forged,
    /// It has no signature, although its writer had begun to sign.
    NotSigned,
    /// A node's chain passed to another key without the old one's signature.
    NewKey,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub trouble: Trouble,
    /// The name of a record, or of a chain.
    pub name: String,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub verified: usize,
    pub chains: usize,
    pub pruned: u64,
    /// The names of the records from before signing.
    pub unsigned: BTreeSet<String>,
    pub problems: BTreeSet<Finding>,
    pub warnings: Vec<String>,
}

impl Findings {
    fn add(&mut self, trouble: Trouble, name: &str, message: impl Into<String>) {
        self.problems.insert(Finding { trouble, name: name.to_owned(), message: message.into() });
    }
}

#[derive(Default)]
pub struct Audit {
    chains: BTreeMap<String, Chain>,
    unsigned: Vec<UnsignedRecord>,
    /// Most links share their key and node with others.
    texts: HashSet<Rc<str>>,
    findings: Findings,
}

struct UnsignedRecord {
    name: String,
    created_at: Option<Timestamp>,
    why: Option<String>,
    node: Option<Rc<str>>,
    has_disk: bool,
}

impl Audit {
    pub fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::Record(signed) => self.add_record(signed, None),
            Entry::Head(signed) => match Head::open(signed) {
                Some(head) => self.add_head(head),
                None => self.add_damaged_head("a chain", signed),
            },
            Entry::Unsigned(Unsigned { name, created_at, not_signed, spec }) => {
                let (name, why) = (name.clone(), not_signed.clone());
                let (node, has_disk) =
                    (spec["node"].as_str().map(|it| self.shared(it)), spec["disk"].is_string());
                self.unsigned.push(UnsignedRecord {
                    name,
                    created_at: *created_at,
                    why,
                    node,
                    has_disk,
                });
            }
        }
    }

    /// Of an earlier export only the heads count, so that its records cannot stand in for ones that are gone.
    pub fn compare_with(&mut self, earlier: &Entry) {
        let Entry::Head(signed) = earlier else { return };
        match Head::open(signed) {
            Some(head) => self.chains.entry(head.chain.clone()).or_default().earlier.push(head),
            None => self.findings.add(
                Trouble::Edited,
                "the earlier export",
                "a head in it is not as it was signed",
            ),
        }
    }

    /// Also compares the object with what was signed. Returns what a bundle holds of it.
    pub(crate) fn add_stored(&mut self, record: &StoredRecord) -> Entry {
        if let Some(signed) = record.signed() {
            self.add_record(&signed, Some(record));
            return Entry::Record(signed);
        }
        let entry = Entry::Unsigned(Unsigned {
            name: record.metadata.name.clone(),
            created_at: record.metadata.creation_timestamp,
            not_signed: record.metadata.annotation(names::NOT_SIGNED).map(str::to_owned),
            spec: record.spec.clone(),
        });
        self.add(&entry);
        entry
    }

    pub(crate) fn add_head(&mut self, head: Head) {
        let mut key = &head.public_key;
        for handover in head.earlier_handovers.iter().chain(&head.handover).rev() {
            self.note_handover(&head.chain, Some(handover), key);
            key = &handover.old_key;
        }
        self.chains.entry(head.chain.clone()).or_default().heads.push(head);
    }

    pub(crate) fn add_damaged_head(&mut self, name: &str, signed: &Signed) {
        let claimed = serde_json::from_str::<Head>(&signed.text).map(|head| head.chain);
        let name = claimed.as_deref().map_or(name, name_in);
        self.findings.add(Trouble::Edited, name, "the chain's head is not as it was signed");
    }

    fn add_record(&mut self, signed: &Signed, stored: Option<&StoredRecord>) {
        let object_name = stored.map(|record| &*record.metadata.name);
        let Some(statement) = Statement::unchecked(&signed.text) else {
            return self.findings.add(
                Trouble::Edited,
                object_name.unwrap_or("a record"),
                "its signed text cannot be read",
            );
        };
        let name = object_name.unwrap_or(&statement.name);
        if name != statement.name {
            return self.findings.add(
                Trouble::Forged,
                name,
                format!("it has the signature of {}", statement.name),
            );
        }
        if !statement.is_signed(signed) {
            self.chains
                .entry(statement.chain.clone())
                .or_default()
                .damaged
                .insert(statement.sequence);
            return self.findings.add(Trouble::Edited, name, "its signature does not fit its text");
        }
        if stored.is_some_and(|record| record.spec != statement.spec) {
            self.findings.add(Trouble::Edited, name, "its spec is not the one that was signed");
        }
        self.note_handover(&statement.chain, statement.handover.as_ref(), &statement.public_key);
        let link = Link {
            sequence: statement.sequence,
            hash: hash_of_record(&signed.text).into(),
            key: self.shared(&statement.public_key),
            node: statement.spec["node"].as_str().map(|node| self.shared(node)),
            previous: statement.previous.into(),
            name: statement.name.into(),
        };
        self.chains.entry(statement.chain).or_default().links.push(link);
    }

    fn note_handover(&mut self, chain: &str, handover: Option<&Handover>, key: &str) {
        if let Some(handover) = handover.filter(|handover| handover.is_to(key)) {
            let handovers = &mut self.chains.entry(chain.to_owned()).or_default().handovers;
            handovers.insert((handover.old_key.clone(), key.to_owned()));
        }
    }

    fn shared(&mut self, text: &str) -> Rc<str> {
        let shared = self.texts.get(text).cloned().unwrap_or_else(|| text.into());
        self.texts.insert(shared.clone());
        shared
    }

    pub fn finish(self) -> Findings {
        let Self { chains, unsigned, mut findings, .. } = self;
        // When each node's agent began to sign, and with no node, the controller.
        let mut began = BTreeMap::new();
        for head in chains.values().flat_map(|chain| &chain.heads) {
            if head.node.is_some() || name_in(&head.chain) == RECLAIM {
                let known = began.entry(head.node.as_deref()).or_insert(head.started_at);
                *known = head.started_at.min(*known);
            }
        }
        for UnsignedRecord { name, created_at, why, node, has_disk } in unsigned {
            let by_controller = began.get(&None).filter(|_| !has_disk);
            let by_agent = node.as_deref().and_then(|node| began.get(&Some(node)));
            if by_agent
                .into_iter()
                .chain(by_controller)
                .any(|began| created_at.is_none_or(|at| at > *began))
            {
                let why = why.map_or("it may be forged".into(), |why| format!("it says: {why}"));
                findings.add(
                    Trouble::NotSigned,
                    &name,
                    format!("it was created after signing began; {why}"),
                );
            } else {
                findings.unsigned.insert(name);
            }
        }
        chains.into_iter().for_each(|(id, chain)| chain.check(name_in(&id), &mut findings));
        findings
    }
}
