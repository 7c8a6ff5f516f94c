//! The orderings that a cluster cannot be made to show at will. Sizes are in bytes, and the unit is 4.

use holystone_api::Operation;
use holystone_api::pool::Request;
use serde_json::Value;

use super::*;
use crate::config::{Config, Files};

fn name(number: u32) -> VolumeName {
    format!("pvc-{number}.block").parse().unwrap()
}

fn disk_name(number: u32) -> String {
    LocalDisk::name_for("n1", &name(number).identity())
}

fn volume(number: u32, class: &str) -> Arc<Volume> {
    let name = name(number);
    let annotations = json!({ names::DISK_IDENTITY: json!(name.identity()).to_string() });
    let csi = json!({ "driver": holystone_api::pool::DRIVER, "volumeHandle": name.to_string() });
    let spec = json!({ "storageClassName": class, "csi": csi });
    serde_json::from_value(json!({ "metadata": { "annotations": annotations }, "spec": spec }))
        .unwrap()
}

#[derive(Default)]
struct Case {
    free: u64,
    volumes: Vec<(u32, u64)>,
    spares: Vec<(u32, u64)>,
    in_other_pool: Vec<(u32, u64)>,
    disks: Vec<Arc<LocalDisk>>,
    running: Vec<u32>,
    failed: Vec<u32>,
    is_unreadable: bool,
    is_paused: bool,
    has_undecodable_disk: bool,
    objects: Vec<Arc<LocalPool>>,
    published: Vec<Arc<Volume>>,
}

impl Case {
    fn disk(
        mut self,
        number: u32,
        wanted: u64,
        granted: u64,
        request: Option<&[u32]>,
        status: Value,
    ) -> Self {
        let mut annotations = json!({ names::WANTED_BYTES: wanted.to_string(), names::GRANTED_BYTES: granted.to_string() });
        if let Some(together) = request {
            let mut request = Request::default();
            request.together = together.iter().copied().map(disk_name).collect();
            annotations[names::REQUEST] = json!(request).to_string().into();
        }
        let created = jiff::Timestamp::from_second(number.into()).unwrap();
        let metadata = json!({ "name": disk_name(number), "annotations": annotations, "creationTimestamp": created });
        let spec = DiskSpec::in_pool("n1", "fast", "p", &name(number));
        self.disks.push(
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
                .unwrap(),
        );
        self
    }

    fn asking(self, number: u32, wanted: u64, granted: u64, together: &[u32]) -> Self {
        self.disk(number, wanted, granted, Some(together), json!({}))
    }

    fn outcome(&self, listings: &BTreeMap<String, Result<Inventory, Absence>>) -> Outcome {
        let files = Files(vec![("pools".into(), b"[{name: p, volumeGroup: g}]".to_vec())]);
        plan(&View {
            node: "n1",
            installation: &Installation::default(),
            config: &Config::parse_with_pools(&files).unwrap().1,
            listings,
            objects: &self.objects,
            disks: &self.disks,
            disks_are_complete: !self.has_undecodable_disk,
            volumes: &self.published,
            paused: self.is_paused.then(|| Reason::Paused.wait("for a restore")),
            running: &self.running.iter().copied().map(name).collect(),
            failures: &self
                .failed
                .iter()
                .map(|number| (name(*number), "it failed".to_owned()))
                .collect(),
        })
    }

    /// What is done, such as `1: grant 8` or `2: Make(8)`.
    fn plan(&self) -> Vec<String> {
        let sizes = |list: &[(u32, u64)]| {
            list.iter().map(|(number, size)| (name(*number), *size)).collect()
        };
        let inventory = Inventory {
            free: self.free,
            unit: 4,
            volumes: sizes(&self.volumes),
            spares: sizes(&self.spares),
            ..Inventory::default()
        };
        let listed =
            if self.is_unreadable { Err(Absence::Unreadable("EIO".into())) } else { Ok(inventory) };
        let other = Inventory { volumes: sizes(&self.in_other_pool), ..Inventory::default() };
        let outcome = self.outcome(&[("p".to_owned(), listed), ("q".to_owned(), Ok(other))].into());
        let mut done = Vec::new();
        for number in 1..9 {
            let mut note = |what: String| done.push(format!("{number}: {what}"));
            for write in
                outcome.writes.iter().filter(|write| write.target.name == disk_name(number))
            {
                note(match &write.operation {
                    Operation::Patch(patch) if patch["spec"]["storageClass"].is_string() => {
                        format!("class {}", patch["spec"]["storageClass"])
                    }
                    Operation::Patch(patch) if patch["spec"].is_object() => "move".into(),
                    Operation::Patch(patch) => {
                        match patch["metadata"]["annotations"][names::GRANTED_BYTES].as_str() {
                            Some(bytes) => format!("grant {bytes}"),
                            None => "take back".into(),
                        }
                    }
                    _ => "delete".into(),
                });
            }
            for (.., change) in
                outcome.changes.iter().filter(|(_, changed, _)| *changed == name(number))
            {
                note(format!("{change:?}"));
            }
            for (_, status) in
                outcome.found.iter().filter(|(spec, _)| spec.identity == name(number).identity())
            {
                note(format!("found {:?}", status.contents));
            }
            if let Some(wait) =
                outcome.reports.get(&disk_name(number)).and_then(|report| report.waiting.as_ref())
            {
                note(wait.reason.clone());
            }
        }
        done
    }
}

fn pool(free: u64) -> Case {
    Case { free, ..Case::default() }
}

#[test]
fn space_is_granted_before_it_is_taken_and_counted_once() {
    assert_eq!(
        pool(12).asking(1, 5, 0, &[]).asking(2, 5, 0, &[]).asking(3, 4, 0, &[]).plan(),
        ["1: grant 8", "2: PoolFull", "3: grant 4"]
    );
    assert_eq!(
        pool(12).asking(1, 5, 0, &[]).asking(2, 5, 8, &[]).plan(),
        ["1: PoolFull", "2: Make(8)"]
    );
    let being_zeroed = Case { spares: vec![(2, 8)], running: vec![2], ..pool(8) };
    assert_eq!(being_zeroed.asking(1, 8, 0, &[]).asking(2, 8, 8, &[]).plan(), ["1: grant 8"]);
}

#[test]
fn a_pods_claims_get_space_together_or_not_at_all() {
    assert_eq!(pool(12).asking(1, 8, 0, &[1, 2]).plan(), ["1: Provisioning"]);
    assert_eq!(
        pool(12).asking(1, 8, 0, &[1, 2]).asking(2, 8, 0, &[1, 2]).plan(),
        ["1: PoolFull", "2: PoolFull"]
    );
    let half_granted =
        pool(16).asking(1, 8, 0, &[]).asking(2, 8, 8, &[2, 3]).asking(3, 8, 0, &[2, 3]);
    assert_eq!(half_granted.plan(), ["1: PoolFull", "2: Provisioning", "3: grant 8"]);
}

#[test]
fn no_volume_of_a_pod_is_made_until_all_have_their_grants() {
    let first = |free| pool(free).asking(1, 8, 8, &[1, 2]);
    assert_eq!(first(16).asking(2, 8, 8, &[1, 2]).plan(), ["1: Make(8)", "2: Make(8)"]);
    assert_eq!(
        first(12).asking(2, 8, 0, &[1, 2]).plan(),
        ["1: take back", "1: Provisioning", "2: PoolFull"]
    );
    assert_eq!(first(16).plan(), ["1: take back", "1: Provisioning"]);
}

#[test]
fn a_change_that_was_planned_on_an_outdated_object_is_not_made() {
    let new = pool(0).asking(1, 8, 8, &[]);
    let with = |contents| pool(0).disk(1, 8, 8, Some(&[]), json!({ "contents": contents }));
    let allowed = |case: Case| {
        let live = case.disks.first().map(|disk| &**disk);
        [Change::Make(8), Change::Grow(12), Change::Remove]
            .map(|change| is_still_wanted(change, live, None))
    };
    assert_eq!(allowed(new), [true, false, false]);
    assert_eq!(allowed(with("Clean")), [false, false, true]);
    assert_eq!([allowed(with("Used")), allowed(pool(0))], [[false; 3]; 2]);
}

#[test]
fn a_volume_that_was_erased_only_in_a_backup_is_not_removed() {
    let erased = json!({ "contents": "Clean", "since": "2026-01-01T00:00:00Z" });
    let disk = &pool(0).disk(1, 8, 8, None, erased).disks[0];
    let may_go = |uid: &str, sequence| {
        let (uid, contents) = (Some(uid.to_owned()), Contents::Used);
        let seen = LastSeen { uid, sequence, contents, ..LastSeen::of(disk) };
        is_still_wanted(Change::Remove, Some(disk), Some(&seen))
    };
    assert!(may_go(&disk.metadata.uid, 0));
    assert!(!may_go(&disk.metadata.uid, 1) && !may_go("a later volume's", 0));
}

#[test]
fn no_pod_gets_a_volume_that_could_still_be_made_again() {
    let is_withheld =
        |status| reason_to_withhold(&pool(0).disk(1, 8, 8, Some(&[]), status).disks[0]).is_some();
    assert!(is_withheld(json!({})));
    assert!(!is_withheld(json!({ "state": "Bound", "contents": "Used" })));
}

#[test]
fn a_copy_in_another_pool_is_not_taken_for_the_volume_that_was_erased() {
    let with = |contents| {
        Case { in_other_pool: vec![(1, 8)], ..pool(8) }
            .disk(1, 8, 8, None, json!({ "contents": contents }))
            .plan()
    };
    assert_eq!(with("Used"), ["1: move"]);
    assert_eq!(with("Clean"), ["1: delete"]);
}

#[test]
fn an_erased_volume_follows_its_pools_new_name_but_not_a_copy() {
    let with = |old_place: &str| {
        let mut case = pool(8).disk(1, 8, 8, None, json!({ "contents": "Clean" }));
        Arc::make_mut(&mut case.disks[0]).spec = DiskSpec::in_pool("n1", "fast", "old", &name(1));
        let (spec, place) = (json!({ "node": "n1", "pool": "old" }), json!({ "id": old_place }));
        let object =
            json!({ "metadata": {}, "spec": spec, "status": { "place": place.to_string() } });
        let objects = vec![serde_json::from_value(object).unwrap()];
        Case { objects, volumes: vec![(1, 8)], ..case }.plan()
    };
    assert_eq!(with(""), ["1: move"]);
    assert!(with("another folder").is_empty());
}

#[test]
fn a_volume_has_its_pvs_class() {
    let published = vec![volume(1, "safe")];
    let case = Case { volumes: vec![(1, 8)], published, ..pool(0) };
    assert_eq!(
        case.disk(1, 8, 8, None, json!({ "contents": "Used" })).plan(),
        [r#"1: class "safe""#]
    );
}

#[test]
fn a_volume_with_no_pv_gets_the_fitting_class_that_keeps_data_longest() {
    let class = |name: &str, policy: &str, undo_period: &str, encrypted: &str| {
        let class = json!({
            "metadata": { "name": name, "annotations": { names::UNDO_PERIOD: undo_period } },
            "parameters": { "pool": "p", "encrypted": encrypted },
            "reclaimPolicy": policy, "volumeBindingMode": "WaitForFirstConsumer",
        });
        (serde_json::from_value(class.clone()).unwrap(), serde_json::from_value(class).unwrap())
    };
    let classes = [
        class("a", "Delete", "0s", "false"),
        class("held", "Delete", "1d", "false"),
        class("kept", "Retain", "0s", "false"),
        class("secret", "Delete", "0s", "true"),
    ];
    let of = |name: &str, count| strays::class_for("p", &name.parse().unwrap(), &classes[..count]);
    assert_eq!([1, 2, 4].map(|count| of("pvc-1.ext4", count)), ["a", "held", "kept"]);
    assert_eq!([3, 4].map(|count| of("pvc-1.ext4.luks", count)), ["p-encrypted", "secret"]);
    let beside_a_typo = |period| {
        let classes =
            [class("a", "Delete", period, "false"), class("typo", "Delete", "7dd", "false")];
        strays::class_for("p", &"pvc-1.ext4".parse().unwrap(), &classes)
    };
    assert_eq!(["0s", "30d", "forever"].map(beside_a_typo), ["typo", "typo", "a"]);
}

#[test]
fn a_grant_is_taken_back_only_while_nothing_can_come_of_it() {
    let withdrawn = |case: Case| case.asking(1, 0, 8, &[]).plan();
    assert_eq!(withdrawn(pool(8)), ["1: take back"]);
    assert!(withdrawn(Case { running: vec![1], ..pool(8) }).is_empty());
    assert!(withdrawn(Case { volumes: vec![(1, 8)], ..pool(0) }).is_empty());
    assert!(withdrawn(Case { published: vec![volume(1, "fast")], ..pool(8) }).is_empty());
    assert!(withdrawn(Case { is_unreadable: true, ..pool(8) }).is_empty());
    let taken_by_another_program = Case { failed: vec![1], ..pool(4) };
    assert_eq!(
        taken_by_another_program.asking(1, 8, 8, &[]).plan(),
        ["1: take back", "1: ProvisioningFailed"]
    );
}

#[test]
fn a_volume_that_has_been_used_is_never_made_again() {
    assert!(
        pool(99)
            .disk(1, 8, 8, Some(&[]), json!({ "state": "Bound", "contents": "Used" }))
            .plan()
            .is_empty()
    );
}

#[test]
fn only_a_bound_volume_grows() {
    let growing = |state| {
        Case { volumes: vec![(1, 8)], ..pool(8) }
            .disk(1, 16, 16, None, json!({ "state": state, "contents": "Used" }))
            .plan()
    };
    assert_eq!(growing("Bound"), ["1: Grow(16)"]);
    assert_eq!(growing("Held"), ["1: take back"]);
}

#[test]
fn only_an_erased_volume_leaves_its_pool_and_then_its_object_goes() {
    let there = || Case { volumes: vec![(1, 8)], ..pool(0) };
    let with =
        |case: Case, contents| case.disk(1, 8, 8, None, json!({ "contents": contents })).plan();
    assert_eq!(with(there(), "Clean"), ["1: Remove"]);
    assert_eq!(with(Case { is_paused: true, ..there() }, "Clean"), ["1: Paused"]);
    assert_eq!(with(pool(8), "Clean"), ["1: delete"]);
    assert!(with(Case { is_unreadable: true, ..pool(8) }, "Clean").is_empty());
    for dirty in ["Unknown", "Doubted", "Used", "Adopted", "Unexplained"] {
        assert!(with(there(), dirty).is_empty(), "{dirty}");
    }
}

#[test]
fn a_volume_with_no_object_gets_one_and_only_a_spare_is_removed() {
    let strays = || Case { volumes: vec![(1, 8)], spares: vec![(2, 8)], ..pool(0) };
    assert_eq!(strays().plan(), ["1: found Unexplained", "2: RemoveSpare"]);
    assert!(Case { has_undecodable_disk: true, ..strays() }.plan().is_empty());
}

#[test]
fn a_failing_drive_does_not_hide_a_missing_key() {
    let case = Case::default().asking(1, 8, 8, &[]).asking(2, 8, 8, &[]);
    let inventory = Inventory {
        volumes: [(name(1), 8), (name(2), 8)].into(),
        locked: [(name(1), "its key is missing".into())].into(),
        faults: vec!["sda is offline".into()],
        ..Inventory::default()
    };
    let reports = case.outcome(&[("p".to_owned(), Ok(inventory))].into()).reports;
    let fault = |number| reports[&disk_name(number)].fault.as_ref().map(Wait::kind);
    assert_eq!((fault(1), fault(2)), (Some(Reason::KeyMissing), Some(Reason::DiskFailing)));
}

#[test]
fn space_counts_as_erasing_only_if_it_needs_nobody_to_become_free() {
    let counted_as = |reason: Option<Reason>| {
        let status = json!({ "state": "Released", "contents": "Used", "waiting": reason.map(|it| it.wait("")) });
        let inventory = Inventory { volumes: [(name(1), 8)].into(), ..Inventory::default() };
        let listings = [("p".to_owned(), Ok(inventory))].into();
        let writes = pool(0).disk(1, 8, 8, None, status).outcome(&listings).status_writes;
        let pool: Value = serde_json::from_str(&writes[0].body()).unwrap();
        ["used", "held", "erasing"].into_iter().find(|part| pool["status"][part] == "8").unwrap()
    };
    assert_eq!([None, Some(Reason::Queued)].map(counted_as), ["erasing"; 2]);
    assert_eq!(counted_as(Some(Reason::Paused)), "held");
    let stuck = [Reason::KeyMissing, Reason::InvalidPolicy, Reason::VolumeFailedDelete];
    assert_eq!(stuck.map(Some).map(counted_as), ["used"; 3]);
}

#[test]
fn an_erased_volume_stays_in_its_pool_while_it_has_a_pv() {
    let published = vec![volume(1, "")];
    let case = Case { volumes: vec![(1, 8)], published, ..pool(0) };
    assert!(case.disk(1, 8, 8, None, json!({ "contents": "Clean" })).plan().is_empty());
}
