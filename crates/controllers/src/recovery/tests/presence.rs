use holystone_api::kubernetes::Phase;

use super::*;

fn loss_by(terms: Value, nodes: &[Value]) -> Option<String> {
    let mut located = located("a", "unused");
    let affinity = json!({ "required": { "nodeSelectorTerms": terms } });
    edit(&mut located.volume).spec.node_affinity = serde_json::from_value(affinity).unwrap();
    located.nodes = nodes.iter().map(|metadata| decode(json!({ "metadata": metadata }))).collect();
    located.loss().map(|loss| loss.to_string())
}

fn rule(key: &str, operator: &str, value: &str) -> Value {
    json!({ "key": key, "operator": operator, "values": [value] })
}

#[test]
fn a_node_is_found_by_any_part_of_the_affinity() {
    let node = [json!({ "name": "n1.example", "labels": { names::HOSTNAME: "n1", "slot": "7" } })];
    let elsewhere = json!({ "matchExpressions": [rule(names::HOSTNAME, "In", "n2")] });
    for term in [
        json!({ "matchExpressions": [rule(names::HOSTNAME, "In", "n1")] }),
        json!({ "matchExpressions": [rule(names::HOSTNAME, "In", "n1.example")] }),
        json!({ "matchExpressions": [rule(names::HOSTNAME, "In", "n1"), rule("zone", "In", "removed")] }),
        json!({ "matchExpressions": [rule("slot", "In", "7")] }),
        json!({ "matchFields": [rule("metadata.name", "In", "n1.example")] }),
    ] {
        assert_eq!(loss_by(json!([elsewhere, term]), &node), None, "{term}");
        assert!(loss_by(json!([term]), &[]).is_some(), "{term}");
    }
    assert_eq!(loss_by(json!([elsewhere]), &node).as_deref(), Some("node n2 is gone"));
}

#[test]
fn an_affinity_that_is_not_understood_or_names_no_node_is_not_lost() {
    let gone = json!({ "matchExpressions": [rule(names::HOSTNAME, "In", "gone")] });
    for terms in [
        json!([]),
        json!([gone, {}]),
        json!([gone, { "matchExpressions": [rule("slot", "Near", "7")] }]),
        json!([gone, { "matchExpressions": [rule("slot", "NotIn", "7")] }]),
        json!([{ "matchFields": [rule("spec.providerID", "In", "x")] }]),
    ] {
        assert_eq!(loss_by(terms.clone(), &[]), None, "{terms}");
    }
}

#[test]
fn a_network_volume_is_not_lost_with_its_nodes() {
    let mut zonal = located("a", "n1");
    zonal.nodes.clear();
    edit(&mut zonal.volume).spec.local = None;
    assert_eq!(zonal.loss(), None);
}

#[test]
fn a_missing_disk_counts_only_with_a_strong_identity_on_a_ready_node() {
    let loss = |state, weak, ready| {
        let mut located = located("a", "n1");
        give_disk(&mut located, state, weak);
        located.nodes = vec![node("n1", ready)];
        located.loss()
    };
    assert_eq!(
        loss("Missing", false, true),
        Some(Loss::Disk { node: "n1".into(), disk: "disk".into() })
    );
    assert_eq!(
        [loss("Bound", false, true), loss("Missing", true, true), loss("Missing", false, false)],
        [None, None, None]
    );
}

#[test]
fn the_census_counts_nodes_with_bound_volumes_and_spares_a_single_one() {
    let mut volumes: Vec<_> = (0..8).map(|number| volume("a", &format!("n{number}"))).collect();
    let excess = |volumes: &[Arc<Volume>], present: usize| {
        let nodes: Vec<_> = (0..present).map(|number| node(&format!("n{number}"), true)).collect();
        Census::take(volumes, &nodes, &[]).excess(25)
    };
    assert_eq!(excess(&volumes, 6), None);
    assert!(excess(&volumes, 5).unwrap().starts_with("3 of 8 storage nodes"));
    assert_eq!(excess(&volumes[..2], 1), None);
    assert!(excess(&volumes[..1], 0).is_some());
    volumes[1..].iter_mut().for_each(|volume| edit(volume).status.phase = Phase::Released);
    assert_eq!(excess(&volumes, 1), None);
}
