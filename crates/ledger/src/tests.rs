//! Chains that are written, pruned and tampered with in memory.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::record::{Retention, Signed};
use holystone_api::{Operation, names};
use jiff::Timestamp;
use serde_json::json;

use crate::Trouble::*;
use crate::bundle::{self, Entry};
use crate::chain::Handover;
use crate::key_store::KeyFile;
use crate::stored::{StoredRecord, creation};
use crate::{Audit, Findings, Head, Key, Trouble, retention};

const NONE: [Trouble; 0] = [];

fn at(second: u64) -> Timestamp {
    Timestamp::from_second(second as i64).unwrap()
}

fn new_key() -> Arc<Key> {
    Key::generate().unwrap().into()
}

/// One node's chain. Record `rN` ends at second N.
#[derive(Clone)]
struct Scene {
    key: Arc<Key>,
    head: Head,
    records: Vec<StoredRecord>,
}

impl Scene {
    fn new(records: usize) -> Self {
        let key = new_key();
        let mut scene =
            Self { head: Head::start("c", Some("n1"), &key, at(0)), key, records: Vec::new() };
        (0..records).for_each(|_| scene.append(None));
        scene
    }

    fn append(&mut self, handover: Option<Handover>) {
        let number = self.head.last + 1;
        let spec = json!({ "node": "n1", "outcome": "Erased", "startedAt": at(0), "finishedAt": at(number) });
        let signed = self.head.append(&self.key, &format!("r{number}"), spec, handover).unwrap();
        let Operation::Create(body) = creation(&signed).unwrap().operation else { unreachable!() };
        self.records.push(serde_json::from_value(body).unwrap());
    }

    fn change_key(&mut self, is_handed_over: bool) {
        let old = std::mem::replace(&mut self.key, new_key());
        let handover = is_handed_over.then(|| Handover::new(&old, &self.key).unwrap());
        self.head =
            self.head.clone().passed_to(&self.key, handover.clone(), at(self.head.last + 1));
        self.append(handover);
    }

    /// Carries out no more than this many of the deletions, as after a crash.
    fn prune(&mut self, max_age: u64, max_count: usize, deletions: usize) {
        let retention = Retention { max_age: Duration::from_secs(max_age), max_count };
        let pruning =
            retention::plan("c", Some(&self.head), self.records.clone(), retention, at(100));
        self.head = pruning.head.unwrap_or(self.head.clone());
        for deletion in pruning.deletions.iter().take(deletions) {
            self.records.retain(|record| record.metadata.name != deletion.target.name);
        }
    }

    fn signed_head(&self) -> Entry {
        Entry::Head(self.head.sign(&self.key).unwrap())
    }

    fn audit(&self, earlier: Option<&Self>) -> Findings {
        let mut audit = Audit::default();
        self.records.iter().for_each(|record| drop(audit.add_stored(record)));
        audit.add(&self.signed_head());
        earlier.inspect(|earlier| audit.compare_with(&earlier.signed_head()));
        audit.finish()
    }

    fn troubles(&self, earlier: Option<&Self>) -> Vec<Trouble> {
        self.audit(earlier).problems.iter().map(|problem| problem.trouble).collect()
    }

    fn export(&self) -> Vec<u8> {
        let mut output = Vec::new();
        let records = self.records.iter().map(|record| Audit::default().add_stored(record));
        records
            .chain([self.signed_head()])
            .for_each(|entry| bundle::write(&mut output, &entry).unwrap());
        bundle::end(&mut output, at(100)).unwrap();
        output
    }

    fn reword(&mut self, index: usize, old: &str, new: &str) {
        let Signed { text, signature, .. } = self.records[index].signed().unwrap();
        let annotations =
            json!({ names::STATEMENT: text.replace(old, new), names::SIGNATURE: signature });
        self.records[index].metadata.annotations = serde_json::from_value(annotations).unwrap();
    }
}

fn audit_of(bundle: &[u8]) -> std::io::Result<Findings> {
    let mut audit = Audit::default();
    bundle::read(bundle, |entry| audit.add(&entry)).map(|()| audit.finish())
}

#[test]
fn pruning_passes_wherever_it_is_cut_off_and_so_does_a_rotation() {
    let mut whole = Scene::new(3);
    let earlier = whole.clone();
    whole.change_key(true);
    whole.append(None);
    for (max_age, max_count, kept) in
        [(1000, 9, 5), (1000, 2, 2), (97, 9, 3), (1000, 0, 0), (1, 9, 0)]
    {
        for deletions in 0..=5 {
            let mut scene = whole.clone();
            scene.prune(max_age, max_count, deletions);
            assert_eq!((scene.troubles(None), scene.troubles(Some(&earlier))), (vec![], vec![]));
            scene.prune(max_age, max_count, usize::MAX);
            let findings = scene.audit(Some(&earlier));
            assert_eq!((findings.verified, findings.pruned), (kept, 5 - kept as u64));
            assert_eq!(findings.warnings.len(), usize::from(kept < 2));
        }
    }
}

#[test]
fn an_export_leads_through_rotations_whose_records_were_pruned() {
    let mut scene = Scene::new(1);
    let earlier = scene.clone();
    (0..3).for_each(|_| scene.change_key(true));
    scene.prune(1000, 0, usize::MAX);
    assert_eq!(scene.troubles(Some(&earlier)), NONE);
}

#[test]
fn a_nodes_chain_cannot_pass_for_one_whose_keys_are_not_checked() {
    let (key, records) = (new_key(), Vec::new());
    let mut earlier = Scene { head: Head::start("node-a", Some("n1"), &key, at(0)), key, records };
    earlier.append(None);
    let key = new_key();
    let head =
        Head { node: None, first: 2, public_key: key.public.clone(), ..earlier.head.clone() };
    let emptied = Scene { key, head, records: Vec::new() };
    assert_eq!(emptied.troubles(Some(&earlier)), [Edited, Removed]);
}

#[test]
fn any_record_that_is_removed_or_edited_is_found() {
    for index in 0..4 {
        let (mut removed, mut edited, mut reworded) = (Scene::new(4), Scene::new(4), Scene::new(4));
        removed.records.remove(index);
        edited.records[index].spec["outcome"] = "Failed".into();
        reworded.reword(index, "Erased", "Failed");
        let problems = Vec::from_iter(removed.audit(None).problems);
        assert!(
            matches!(&problems[..], [it] if it.message == format!("it lacks record {}", index + 1))
        );
        assert_eq!([edited.troubles(None), reworded.troubles(None)], [[Edited], [Edited]]);
    }
    let emptied = Scene { records: Vec::new(), ..Scene::new(4) };
    assert_eq!(emptied.troubles(None), [Removed]);
}

#[test]
fn a_record_that_another_key_signed_is_forged_wherever_it_is_put() {
    let mut scene = Scene::new(5);
    scene.prune(1000, 2, usize::MAX);
    for last in 0..8 {
        let mut forger =
            Scene { key: new_key(), head: Head { last, ..scene.head.clone() }, ..scene.clone() };
        forger.append(None);
        let beside = Scene { records: forger.records, ..scene.clone() };
        assert_eq!(beside.troubles(None), [Forged], "{last}");
    }
    let mut copy = scene.records[0].clone();
    copy.metadata.name = "copy".into();
    scene.records.push(copy);
    assert_eq!(scene.troubles(None), [Forged]);
}

#[test]
fn a_node_cannot_vouch_for_another_nodes_erasure() {
    let mut scene = Scene::new(1);
    scene.head.node = Some("n2".into());
    assert_eq!(scene.troubles(None), [Removed, Forged]);
}

#[test]
fn a_key_that_takes_over_is_reported_until_an_export_with_it_is_trusted() {
    let before = Scene::new(2);
    let mut after = before.clone();
    after.change_key(false);
    assert_eq!([after.troubles(None), after.troubles(Some(&before))], [[NewKey], [NewKey]]);
    assert_eq!(after.troubles(Some(&after)), NONE);

    // Someone cuts the last record off and signs the head, and the agent then goes on.
    let mut cut = Scene::new(2);
    let (own_key, head) = (cut.key.clone(), cut.head.clone());
    cut.key = new_key();
    cut.head = Head { public_key: cut.key.public.clone(), ..head };
    assert_eq!(cut.troubles(None), [NewKey]);
    (cut.head, cut.key) = (cut.head.passed_to(&own_key, None, at(50)), own_key);
    cut.append(None);
    assert_eq!(cut.troubles(None), [NewKey]);
}

#[test]
fn only_an_earlier_export_shows_a_chain_that_was_set_back_or_removed() {
    let old = Scene::new(2);
    let (mut exported, mut forked) = (old.clone(), old.clone());
    exported.append(None);
    forked.change_key(true);
    assert_eq!([old.troubles(None), forked.troubles(None)], [NONE, NONE]);
    assert_eq!(
        [old.troubles(Some(&exported)), forked.troubles(Some(&exported))],
        [[Removed], [Edited]]
    );
    let mut nothing = Audit::default();
    nothing.compare_with(&exported.signed_head());
    assert_eq!(nothing.finish().problems.len(), 1);
}

#[test]
fn an_unsigned_record_is_in_order_only_if_it_is_older_than_its_nodes_chain() {
    let mut scene = Scene::new(1);
    for (name, created_at) in [("old", at(0)), ("late", at(1))] {
        let metadata = json!({ "name": name, "creationTimestamp": created_at });
        let spec = json!({ "node": "n1", "message": "\u{9b}\u{202e}\u{7f}😀" });
        scene
            .records
            .push(serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap());
    }
    let bundle = scene.export();
    assert!(bundle.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
    let findings = audit_of(&bundle).unwrap();
    assert_eq!(Vec::from_iter(findings.unsigned), ["old"]);
    assert!(findings.problems.iter().map(|it| (it.trouble, &*it.name)).eq([(NotSigned, "late")]));
}

#[test]
fn an_edited_time_does_not_get_a_record_pruned() {
    let mut scene = Scene::new(3);
    scene.reword(0, "1970-01-01T00:00:01Z", "1960-01-01T00:00:00Z");
    scene.prune(1000, 9, usize::MAX);
    assert_eq!((scene.head.first, scene.troubles(None)), (1, vec![Edited]));
}

#[test]
fn exports_read_together_must_leave_no_gap() {
    let mut scene = Scene::new(2);
    let [first, second, third] = [(); 3].map(|()| {
        let export = scene.export();
        (0..2).for_each(|_| scene.append(None));
        scene.prune(1000, 2, usize::MAX);
        export
    });
    let all = audit_of(&[&third[..], &first, &second, &first].concat()).unwrap();
    assert!(all.verified == 6 && all.problems.is_empty(), "{all:?}");
    let problems = audit_of(&[first, third].concat()).unwrap().problems;
    assert!(problems.iter().map(|it| &it.message).eq(["it lacks records 3 to 4"]));
}

#[test]
fn a_damaged_bundle_never_passes_for_another() {
    let bundle = Scene::new(2).export();
    let signed_part = bundle.windows(12).position(|it| it == b"{\"exportedAt").unwrap();
    for position in (0..signed_part).step_by(7) {
        let mut changed = bundle.clone();
        changed[position] ^= 2;
        assert!(!audit_of(&changed).is_ok_and(|it| it.problems.is_empty()), "byte {position}");
        assert!(audit_of(&bundle[..position]).is_err());
    }
    let endless = std::io::BufReader::new(std::io::repeat(b' '));
    assert!(bundle::read(endless, drop).unwrap_err().to_string().contains("longer than"));
}

#[test]
fn a_key_outlasts_a_restart_and_a_rotation_that_is_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    let file = KeyFile {
        path: folder.path().join("keys/node-a.b"),
        rotate_after: Duration::from_secs(10),
    };
    let (key, _) = file.signer(None, Some(at(0))).unwrap();
    assert_eq!(file.path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let head = Head::start("c", None, &key, at(0));
    assert_eq!(file.signer(Some(&head), Some(at(9))).unwrap().0.public, key.public);

    let [(lost, _), (next, handover)] =
        [(); 2].map(|()| file.signer(Some(&head), Some(at(10))).unwrap());
    assert!(lost.public == next.public && handover.as_ref().unwrap().is_to(&next.public));
    assert_eq!(file.signer(Some(&head), None).unwrap().0.public, key.public);
    let head = head.passed_to(&next, handover, at(10));
    assert_eq!(file.signer(Some(&head), Some(at(11))).unwrap().0.public, next.public);
    assert_eq!(folder.path().join("keys").read_dir().unwrap().count(), 1);
}
