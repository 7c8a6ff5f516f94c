use serde_json::{Value, json};

use super::*;
use crate::volume::candidate_names;

const OWNER: &str = "n1-0b5e6f1c-1111-2222-3333-444455556666";

fn parsed<T: serde::de::DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

fn volume(folder: &Path, entry: &str, phase: &str) -> Value {
    let claim =
        (phase != "Available").then(|| json!({ "namespace": "db", "name": entry, "uid": "c1" }));
    json!({
        "metadata": {
            "name": candidate_names(entry, "n1", "fast")[0],
            "uid": entry,
            "annotations": { "pv.kubernetes.io/provisioned-by": format!("local-volume-provisioner-{OWNER}") },
        },
        "spec": {
            "storageClassName": "fast",
            "persistentVolumeReclaimPolicy": "Delete",
            "local": { "path": folder.join(entry) },
            "claimRef": claim,
        },
        "status": { "phase": phase },
    })
}

fn view(folder: &Path, fields: &str, volumes: Vec<Value>) -> View {
    let classes = format!(
        "fast: {{hostDir: {folder:?}, mountDir: {folder:?}, allowPlainFolders: true, {fields}}}"
    );
    let node =
        json!({ "metadata": { "name": "n1", "labels": { "kubernetes.io/hostname": "n1" } } });
    View {
        config: Config::from_texts(&[("storageClassMap", &classes)]).unwrap().0,
        nodes: [("n1".into(), parsed(node))].into(),
        classes: vec![parsed(json!({ "metadata": { "name": "fast" }, "reclaimPolicy": "Delete" }))],
        volumes: volumes.into_iter().map(parsed).collect(),
        jobs: Vec::new(),
        only_node: None,
        scan: None,
    }
}

fn outcomes(view: &View) -> Vec<Outcome> {
    forecast::list(view, Timestamp::now(), &is_clean).iter().map(|disk| disk.outcome).collect()
}

#[test]
fn only_a_released_volume_that_nothing_keeps_is_erased() {
    let folder = Path::new("/disks");
    let mut volumes = ["a", "b", "c", "d"].map(|entry| volume(folder, entry, "Released")).to_vec();
    volumes[1]["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    volumes[2]["metadata"]["annotations"]["holystone.dev/undo-period"] = "1h".into();
    volumes[3]["metadata"]["annotations"]["holystone.dev/undo-period"] = "soon".into();
    volumes.extend([volume(folder, "e", "Bound"), volume(folder, "f", "Available")]);
    use Outcome::*;
    assert_eq!(
        outcomes(&view(folder, "", volumes)),
        [Erased, Adopted, Adopted, Blocked, Adopted, Checked]
    );
}

#[test]
fn what_the_agent_would_not_find_is_listed_with_the_cause() {
    let folder = Path::new("/disks");
    let mut volumes =
        ["a", "b", "c", "x", "e"].map(|entry| volume(folder, entry, "Bound")).to_vec();
    let owner = "/metadata/annotations/pv.kubernetes.io~1provisioned-by";
    volumes[0]["spec"]["storageClassName"] = "slow".into();
    volumes[1]["metadata"]["name"] = "renamed".into();
    *volumes[2].pointer_mut(owner).unwrap() = "local-volume-provisioner-n1-b".into();
    *volumes[4].pointer_mut(owner).unwrap() = "another-provisioner".into();
    let listed =
        forecast::list(&view(folder, "namePattern: '[a-e]'", volumes), Timestamp::now(), &is_clean);
    assert_eq!(listed.len(), 4);
    for (disk, cause) in
        listed.iter().zip(["not configured", "looks for the name", "namePattern", "Node is gone"])
    {
        assert!(disk.outcome == Outcome::Ignored && disk.detail.contains(cause), "{disk:?}");
    }
}

#[tokio::test]
async fn on_the_node_the_disks_themselves_decide() {
    let disks = tempfile::tempdir().unwrap();
    let folder = disks.path();
    for (entry, has_data) in [("a", false), ("b", true), ("d", false), ("e", true)] {
        std::fs::create_dir(folder.join(entry)).unwrap();
        if has_data {
            std::fs::write(folder.join(entry).join("file"), "data").unwrap();
        }
    }
    let volumes = ["a", "b", "c"].map(|entry| volume(folder, entry, "Available")).to_vec();
    let mut view = view(folder, "", volumes);
    (view.only_node, view.scan) =
        (Some("n1".into()), Some(Scan::of(&view.config, &Prober::default()).await));
    use Outcome::*;
    assert_eq!(outcomes(&view), [Offered, Quarantined, Ignored, Offered, Quarantined]);
}

#[test]
fn the_quick_reset_trap_is_named_only_where_it_applies() {
    let warns = |fields| {
        differences::list(&view(Path::new("/disks"), fields, vec![]))
            .iter()
            .any(|note| note.contains("quarantined"))
    };
    assert!(warns("") && warns("blockCleanerCommand: [/scripts/quick_reset.sh]"));
    assert!(!warns("newDisks: erase") && !warns("blockCleanerCommand: [/scripts/shred.sh, 2]"));
}
