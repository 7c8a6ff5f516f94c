use super::*;

impl World {
    /// The image of each revision, after its number.
    fn history(&self) -> Vec<String> {
        let describe = |revision: &Arc<Revision>| {
            let image = &revision.template.to_json()["spec"]["containers"][0]["image"];
            format!("{}:{}", revision.revision, image.as_str().unwrap_or_default())
        };
        let mut history: Vec<_> = self.all("revision/").iter().map(describe).collect();
        history.sort();
        history
    }

    fn update_revision(&self) -> String {
        format!("revision/{}", self.set().status.update_revision)
    }

    /// Changes the template as an upgrade of the API server does: with no new generation.
    fn upgrade_server(&mut self, template_spec: Value) {
        self.patch("set/db", json!({ "spec": { "template": { "spec": template_spec } } }));
    }
}

#[test]
fn going_back_to_a_template_renumbers_its_revision() {
    let mut world = World::running(json!({}));
    let first = world.update_revision();
    for image in ["v2", "v1"] {
        world.set_image(image);
        world.converge();
    }
    assert_eq!(world.history(), ["2:v2", "3:v1"]);
    assert_eq!(world.update_revision(), first);
}

#[test]
fn the_limit_counts_only_revisions_that_nothing_uses() {
    let strategy = json!({ "type": "OnDelete", "rollingUpdate": null });
    let mut world =
        World::running(json!({ "revisionHistoryLimit": -1, "updateStrategy": strategy }));
    for image in ["v2", "v3", "v4", "v5"] {
        world.set_image(image);
        if image == "v2" {
            world.objects.retain(|key, _| !key.starts_with("pod/"));
        }
        world.converge();
    }
    assert_eq!(world.history().len(), 5);
    world.edit(json!({ "revisionHistoryLimit": 1 }));
    world.settle();
    assert_eq!(world.history(), ["1:v1", "2:v2", "4:v4", "5:v5"]);
}

#[test]
fn a_name_that_is_taken_raises_the_collision_count_and_keeps_the_hash_label() {
    let mut world = World::new(json!({}));
    let template = world.set().spec.template.clone();
    let taken = format!("db-{}", template.hash(0));
    world.patch(&format!("revision/{taken}"), json!({ "metadata": { "name": taken }, "data": {} }));
    world.converge();
    assert_eq!(world.update_revision(), format!("revision/db-{}", template.hash(1)));
    assert_eq!(world.set().status.collision_count, 1);
    let labels = &world.objects[&world.update_revision()]["metadata"]["labels"];
    assert_eq!(*labels, json!({ "app": "db", "controller.kubernetes.io/hash": template.hash(0) }));
}

#[test]
fn an_equal_revision_of_an_earlier_set_is_used_while_it_holds_the_name() {
    let mut world = World::running(json!({}));
    let owners = json!([{ "uid": "earlier", "controller": true }]);
    world.patch(&world.update_revision(), json!({ "metadata": { "ownerReferences": owners } }));
    assert!(world.plan().stages.is_empty());
}

#[test]
fn a_revision_in_an_older_spelling_restarts_nothing() {
    let claim =
        |metadata| json!([{ "ephemeral": { "volumeClaimTemplate": { "metadata": metadata } } }]);
    let mut world =
        World::running(json!({ "template": { "spec": { "volumes": claim(json!({})) } } }));
    let revision = world.update_revision();
    let old = &mut world.objects.get_mut(&revision).unwrap()["data"]["spec"]["template"];
    old["metadata"]["creationTimestamp"] = Value::Null;
    old["spec"]["volumes"] = claim(json!({ "creationTimestamp": null }));
    world.upgrade_server(json!({ "dnsPolicy": "ClusterFirst", "securityContext": {} }));
    world.edit(json!({ "replicas": 4 }));
    assert_eq!((world.converge(), world.update_revision()), ("+3".into(), revision));
}

#[test]
fn a_default_unknown_here_restarts_nothing_now_or_after_the_next_edit() {
    let mut world = World::running(json!({}));
    world.upgrade_server(json!({ "novelPolicy": "Usual" }));
    assert_eq!(world.converge(), "");
    world.edit(json!({ "replicas": 4 }));
    assert_eq!((world.converge(), world.history()), ("+3".into(), vec!["1:v1".into()]));
}

#[test]
fn a_field_that_a_person_adds_or_removes_is_a_new_revision() {
    let mut world = World::running(json!({ "replicas": 1 }));
    for template in [
        json!({ "spec": { "novelPolicy": "Usual" } }),
        json!({ "spec": { "novelPolicy": null } }),
        json!({ "spec": { "dnsPolicy": "None" } }),
        json!({ "metadata": { "labels": { "protocol": "TCP" } } }),
    ] {
        world.edit(json!({ "template": template }));
        assert_eq!(world.converge(), "-0 +0", "{template}");
    }
}
