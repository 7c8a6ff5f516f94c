use holystone_api::disk::DiskSpec;
use holystone_erase::Identifiers;
use serde_json::json;

use super::*;

const ID: &str = "serial:ZA12";
const LINK: &str = "/fast/selected-ata-X1_ZA12";

/// A blank drive that the class `fast` selects.
struct Node {
    classes: String,
    device: ListedDevice,
    state: DeviceState,
    scan: Scan,
    disks: Vec<Arc<LocalDisk>>,
    volumes: Vec<Arc<Volume>>,
}

fn class(name: &str, fields: &str) -> String {
    format!("{name}: {{hostDir: /{name}, mountDir: /{name}, {fields}}}\n")
}

fn identity(id: &str) -> Identity {
    Identity { kind: DiskKind::Device, id: id.into(), weak: false }
}

fn disk(node: &str, class: &str, path: &str) -> LocalDisk {
    let spec = DiskSpec::new(node, identity(ID), class, path, path);
    serde_json::from_value(json!({ "metadata": { "name": "d" }, "spec": spec })).unwrap()
}

fn entry(class: &str, path: &str, id: &str) -> Entry {
    Entry {
        class: class.into(),
        name: path.rsplit('/').next().unwrap().into(),
        host_path: path.into(),
        agent_path: path.into(),
        identity: identity(id),
        size: 1 << 30,
        footprint: Default::default(),
    }
}

fn node() -> Node {
    let (mut device, mut state) = (ListedDevice::default(), DeviceState::default());
    (device.path, device.size, device.is_local_drive) = ("/dev/sdb".into(), 1 << 30, true);
    (state.id, state.is_strong, state.identifiers) = (ID.into(), true, Identifiers::of_id(ID));
    state.stable_link = Some("/dev/disk/by-id/ata-X1_ZA12".into());
    let classes = class("fast", "devices: {minSize: 1Gi}");
    Node { classes, device, state, scan: Scan::default(), disks: Vec::new(), volumes: Vec::new() }
}

/// The verdicts in words, after `change`.
fn verdicts(change: impl FnOnce(&mut Node)) -> String {
    let mut node = node();
    change(&mut node);
    let config = &Config::from_texts(&[("storageClassMap", &node.classes)]).unwrap().0;
    let listing = &Listing { wanted: vec![(node.device, Ok(node.state))], ..Listing::default() };
    let (takers, scan) = (&Taker::classes(config), &node.scan);
    let view = View {
        config,
        takers,
        listing,
        scan,
        disks: &node.disks,
        volumes: &node.volumes,
        pools: &BTreeMap::new(),
    };
    let shown =
        |link: links::Change| format!("{} -> {}", link.host_path, link.target.unwrap().display());
    let words = |choice: Choice| match choice.verdict {
        Verdict::Taken => "taken".into(),
        Verdict::Unlinked(link) => format!("again {}", shown(link)),
        Verdict::Candidate(state) => {
            format!(
                "new {}",
                shown(links::new(config, choice.taker.name, choice.device, state).unwrap())
            )
        }
        Verdict::PassedOver(obstacle) => obstacle.to_string(),
    };
    choices(&view).into_iter().map(words).collect::<Vec<_>>().join(" | ")
}

#[test]
fn a_free_drive_is_linked_by_its_stable_name() {
    assert_eq!(verdicts(|_| {}), format!("new {LINK} -> /dev/disk/by-id/ata-X1_ZA12"));
}

#[test]
fn an_unfit_drive_says_why() {
    let is = |obstacle: Obstacle, change: fn(&mut DeviceState)| {
        assert_eq!(verdicts(|node| change(&mut node.state)), obstacle.to_string());
    };
    is(Obstacle::Partitioned, |state| state.has_partitions = true);
    is(Obstacle::Mounted, |state| state.is_mounted = true);
    is(Obstacle::Held("dm-0".into()), |state| state.holder = Some("dm-0".into()));
    is(Obstacle::ReadOnly, |state| state.is_read_only = true);
    is(Obstacle::Removable, |state| state.is_removable = true);
    is(Obstacle::WeakIdentity, |state| state.is_strong = false);
    is(Obstacle::NoStableLink, |state| state.stable_link = None);
}

#[test]
fn a_loop_device_must_be_named_in_full() {
    let by = |selector: &str| {
        verdicts(|node| {
            (node.device.path, node.device.is_local_drive) = ("/dev/loop3".into(), false);
            node.classes = class("fast", &format!("devices: {selector}"));
        })
    };
    assert_eq!(by("{minSize: 1Gi}"), "");
    assert_eq!(by("{path: 'loop*'}"), Obstacle::NotNamed.to_string());
    let words = by("{path: loop3}");
    let path = words.strip_prefix("new ").unwrap().strip_suffix(" -> /dev/loop3").unwrap();

    let removals = |id| {
        let entries = vec![entry("fast", path, id), entry("fast", "/fast/mine", id)];
        links::misleading(&Scan { entries, ..Scan::default() }).len()
    };
    assert_eq!((removals(ID), removals("loop:other:7")), (0, 1));
}

#[test]
fn what_something_else_leads_to_is_passed_over() {
    let linked = verdicts(|node| node.scan.entries.push(entry("slow", "/slow/a", ID)));
    assert_eq!(linked, r#""/slow/a" of class slow already leads to it"#);
    for (class, path) in [("slow", "/slow/selected-a"), ("fast", "/fast/by-hand")] {
        let known = verdicts(|node| node.disks.push(disk("n1", class, path).into()));
        assert_eq!(known, "LocalDisk d already leads to it");
    }
    let annotations = json!({ "holystone.dev/disk-identity": json!(identity(ID)).to_string() });
    let volume = json!({ "metadata": { "name": "v", "annotations": annotations }, "spec": {} });
    let published = verdicts(|node| node.volumes.push(serde_json::from_value(volume).unwrap()));
    assert_eq!(published, "PV v already leads to it");
    let unknown = verdicts(|node| node.scan.errors.push("cannot read /slow".into()));
    assert_eq!(unknown, "it cannot be checked: cannot read /slow");
}

#[test]
fn a_drive_that_two_classes_could_get_goes_to_neither() {
    let both = verdicts(|node| node.classes += &class("slow", "devices: {path: sdb}"));
    assert!(both.starts_with("class slow selects it") && both.contains("| class fast selects it"));
    let misfiled = Obstacle::Misfiled("selected-ata-X1_ZA12".into()).to_string();
    assert_eq!(
        verdicts(|node| node.classes += "slow: {hostDir: /fast, mountDir: /fast}"),
        misfiled
    );
    let narrow = class("fast", "namePattern: 'nvme*', devices: {path: sdb}");
    assert_eq!(verdicts(|node| node.classes = narrow), misfiled);
}

#[test]
fn a_drive_that_was_taken_stays_taken_whatever_is_on_it() {
    let with_entry = |entry: Option<Entry>| {
        verdicts(|node| {
            node.state.has_partitions = true;
            node.disks.push(disk("n1", "fast", LINK).into());
            node.scan.entries.extend(entry);
        })
    };
    assert_eq!(with_entry(Some(entry("fast", LINK, ID))), "taken");
    assert_eq!(with_entry(None), format!("again {LINK} -> /dev/disk/by-id/ata-X1_ZA12"));
    let usurped = with_entry(Some(entry("fast", LINK, "serial:B2")));
    assert_eq!(usurped, "LocalDisk d already leads to it");
}

#[test]
fn another_nodes_disk_counts_unless_ids_are_local() {
    let (state, disks) = (node().state, [disk("n2", "fast", LINK)]);
    assert!(on_another_node("n1", None, &state, &disks).is_some());
    assert!(on_another_node("n2", None, &state, &disks).is_none());
    for (value, counts) in [("true", false), (" True\n", false), ("yes", true)] {
        let metadata = json!({ "name": "fast", "annotations": { names::NODE_LOCAL_IDS: value } });
        let class = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
        assert_eq!(on_another_node("n1", Some(&class), &state, &disks).is_some(), counts);
    }
}
