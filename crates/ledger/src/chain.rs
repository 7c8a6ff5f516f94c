//! What is signed: a statement for each record, and a head for each chain. Both are stored, so fields can only be added.

use std::io;

use holystone_api::record::{RecordChain, Signed};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::signing::{HANDOVER, HEAD, Key, RECORD, hash_of_record, is_signed_by};

/// How the name of a node's chain begins.
pub const NODE_PREFIX: &str = "node-";
/// Five years' worth, at the default rotation.
const KEPT_HANDOVERS: usize = 20;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    /// See [`Head::chain`].
    pub chain: String,
    /// From 1.
    pub sequence: u64,
    /// The hash of the record before it.
    pub previous: String,
    pub public_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    pub name: String,
    pub spec: Value,
}

/// A key's signature of the public key that takes its place.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    pub old_key: String,
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// `NAME@TIME`, so that a chain that was deleted and begun again is another.
    pub chain: String,
    pub node: Option<String>,
    pub started_at: Timestamp,
    /// The records before this one were pruned.
    pub first: u64,
    pub last: u64,
    /// Of the last record.
    pub hash: String,
    /// When the newest of the pruned erasures ended.
    pub pruned_until: Option<Timestamp>,
    pub public_key: String,
    pub key_since: Timestamp,
    /// Kept here too, as the record that has it is pruned in time.
    pub handover: Option<Handover>,
    /// Those before it, oldest first, so that an old export still leads to this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_handovers: Vec<Handover>,
    /// When a key last took over with no handover.
    pub taken_over_at: Option<Timestamp>,
}

impl Statement {
    /// What it says, signed or not.
    pub fn unchecked(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn is_signed(&self, signed: &Signed) -> bool {
        is_signed_by(&self.public_key, RECORD, &signed.text, &signed.signature)
    }
}

impl Handover {
    pub fn new(old: &Key, new: &Key) -> io::Result<Self> {
        let signature = old.sign(HANDOVER, new.public.clone())?.signature;
        Ok(Self { old_key: old.public.clone(), signature })
    }

    pub fn is_to(&self, public_key: &str) -> bool {
        is_signed_by(&self.old_key, HANDOVER, public_key, &self.signature)
    }
}

impl Head {
    pub fn start(name: &str, node: Option<&str>, key: &Key, now: Timestamp) -> Self {
        Self {
            chain: format!("{name}@{now}"),
            node: node.map(str::to_owned),
            started_at: now,
            first: 1,
            last: 0,
            hash: String::new(),
            pruned_until: None,
            public_key: key.public.clone(),
            key_since: now,
            handover: None,
            earlier_handovers: Vec::new(),
            taken_over_at: None,
        }
    }

    /// `None` unless it is signed by the key that it names.
    pub fn open(signed: &Signed) -> Option<Self> {
        let head: Self = serde_json::from_str(&signed.text).ok()?;
        // Only a head that names its node has its keys checked.
        if head.chain.starts_with(NODE_PREFIX) && head.node.is_none() {
            return None;
        }
        is_signed_by(&head.public_key, HEAD, &signed.text, &signed.signature).then_some(head)
    }

    /// `None` unless it is signed, and is this object's own.
    pub fn of(chain: &RecordChain) -> Option<Self> {
        let is_own = |head: &Self| {
            name_in(&head.chain) == chain.metadata.name && head.node == chain.spec.node
        };
        Self::open(&chain.spec.head).filter(is_own)
    }

    /// Makes `key` the one that signs from now on.
    #[must_use]
    pub fn passed_to(mut self, key: &Key, handover: Option<Handover>, now: Timestamp) -> Self {
        if self.public_key == key.public {
            return self;
        }
        self.earlier_handovers.extend(self.handover.take());
        let kept = if handover.is_some() { KEPT_HANDOVERS } else { 0 };
        self.earlier_handovers.drain(..self.earlier_handovers.len().saturating_sub(kept));
        let taken_over_at = if handover.is_some() { self.taken_over_at } else { Some(now) };
        Self { public_key: key.public.clone(), key_since: now, handover, taken_over_at, ..self }
    }

    /// Signs the next record, and moves on to it.
    pub fn append(
        &mut self,
        key: &Key,
        name: &str,
        spec: Value,
        handover: Option<Handover>,
    ) -> io::Result<Signed> {
        let statement = Statement {
            chain: self.chain.clone(),
            sequence: self.last.saturating_add(1),
            previous: self.hash.clone(),
            public_key: key.public.clone(),
            handover,
            name: name.to_owned(),
            spec,
        };
        let signed = key.sign(RECORD, serde_json::to_string(&statement)?)?;
        (self.last, self.hash) = (statement.sequence, hash_of_record(&signed.text));
        Ok(signed)
    }

    pub fn sign(&self, key: &Key) -> io::Result<Signed> {
        key.sign(HEAD, serde_json::to_string(self)?)
    }
}

/// The name of a chain's object.
pub fn name_in(chain: &str) -> &str {
    chain.split_once('@').map_or(chain, |(name, _)| name)
}
