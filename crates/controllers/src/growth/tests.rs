use holystone_api::names::{CLAIM_SIZE, GROWN_TO, MADE_AHEAD_FOR, MADE_AHEAD_SIZE};
use holystone_api::{Plan, Wait};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{ClaimView, TemplateView, View, plan};
use crate::recovery::tests::{
    annotate, claim, decode, edit, minute, pod, set, volume, waits, writes,
};
use crate::statefulset::PodManagement;

/// One replica that asked for 10Gi and got a local disk of 50Gi, in an expandable class that binds at once.
fn view(sizes: &str) -> View {
    let class = json!({ "metadata": { "name": "fast" }, "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": true });
    let (class, mut volume) = (Some(decode(class)), volume("data-db-0", "n0"));
    edit(&mut volume).spec.capacity.storage = Some("50Gi".into());
    let held = ClaimView {
        claim: claim("data-db-0"),
        class: class.clone(),
        volume: Some(volume),
        pod: Some(pod(0)),
    };
    let template = TemplateView { class, claims: [(0, held)].into(), ..TemplateView::default() };
    View { set: set(1, json!({ CLAIM_SIZE: sizes })), templates: vec![template], pause: None }
}

fn first(view: &mut View) -> &mut ClaimView {
    view.templates[0].claims.get_mut(&0).unwrap()
}

/// [`view`] at rest at 20Gi, in a class that waits for pods.
fn grown() -> View {
    let mut view = view("data=20Gi");
    edit(view.templates[0].class.as_mut().unwrap()).volume_binding_mode =
        "WaitForFirstConsumer".into();
    let claim = edit(&mut first(&mut view).claim);
    claim.spec.resources.requests.storage = Some("20480Mi".into());
    claim.status.capacity.storage = Some("50Gi".into());
    view
}

fn decide(view: &View) -> Plan {
    plan(view, minute(0))
}

fn body(plan: &Plan) -> Value {
    serde_json::from_str(&plan.writes[0].body()).unwrap()
}

#[test]
fn a_claim_is_raised_in_place() {
    let plan = decide(&view(" data = 20Gi, "));
    assert_eq!(writes(&plan), ["patch PersistentVolumeClaim ns/data-db-0"]);
    assert_eq!(body(&plan)["spec"], json!({ "resources": { "requests": { "storage": "20Gi" } } }));
    assert_eq!(decide(&view("data=10240Mi")), Plan::default());
}

#[test]
fn each_refusal_names_its_cause_on_the_set() {
    let mut rigid = view("data=20Gi");
    edit(first(&mut rigid).class.as_mut().unwrap()).allow_volume_expansion = false;
    let mut lowered = view("data=15Gi");
    edit(&mut first(&mut lowered).claim).spec.resources.requests.storage = Some("20Gi".into());
    for (view, reason, cause) in [
        (view("data=5Gi"), "CannotShrink", "less than the template's 10Gi"),
        (lowered, "CannotShrink", "already asks for 20Gi"),
        (view("data=20Gi,logs=5Gi"), "UnknownClaimTemplate", "\"logs\" (it has: data)"),
        (view("data=20GB"), "InvalidClaimSize", "\"20GB\" is not a size"),
        (view("data=8Ei"), "InvalidClaimSize", "not less than 8Ei"),
        (view("20Gi"), "InvalidClaimSize", "TEMPLATE=SIZE"),
        (view("data=20Gi,data=30Gi"), "InvalidClaimSize", "twice"),
        (rigid, "ClassCannotExpand", "class fast does not have allowVolumeExpansion"),
        (view("data=51Gi"), "DiskTooSmall", "pv-data-db-0 has 50Gi"),
    ] {
        let plan = decide(&view);
        assert_eq!(waits(&plan), reason);
        let event = &plan.events[0];
        assert!(
            event.warning && event.about.name == "db" && event.message.contains(cause),
            "{event:?}"
        );
    }
}

#[test]
fn a_network_volume_is_left_to_its_driver_to_grow() {
    let mut view = view("data=80Gi");
    edit(first(&mut view).volume.as_mut().unwrap()).spec.local = None;
    assert_eq!(writes(&decide(&view)), ["patch PersistentVolumeClaim ns/data-db-0"]);
    edit(&mut first(&mut view).claim).spec.resources.requests.storage = Some("80Gi".into());
    assert_eq!(waits(&decide(&view)), "Resizing");
}

#[test]
fn the_kubelet_is_prompted_once() {
    let mut view = view("data=20Gi");
    edit(&mut first(&mut view).claim).spec.resources.requests.storage = Some("20Gi".into());
    assert_eq!(writes(&decide(&view)), ["patch Pod ns/db-0"]);
    annotate(
        &mut edit(first(&mut view).pod.as_mut().unwrap()).metadata,
        GROWN_TO,
        "data-db-0=20Gi",
    );
    assert_eq!(waits(&decide(&view)), "Resizing");
}

#[test]
fn later_replicas_get_their_claims_ahead() {
    let mut view = grown();
    let made = body(&decide(&view));
    assert_eq!(
        (&made["metadata"]["name"], &made["metadata"]["labels"]),
        (&json!("data-db-1"), &json!({ "app": "db" }))
    );
    assert_eq!(made["spec"]["resources"]["requests"]["storage"], "20Gi");
    assert_eq!(decide(&view).writes.len(), 1);

    view.templates[0].released.insert(1);
    assert_eq!(decide(&view), Plan::default());
    let spec = &mut edit(&mut view.set).spec;
    (spec.replicas, spec.pod_management_policy) = (Some(2), PodManagement::Parallel);
    assert_eq!(decide(&view).writes.len(), 3);
}

#[test]
fn only_a_claim_that_was_made_ahead_and_never_needed_is_withdrawn() {
    let with_next = |change: fn(&mut View)| {
        let mut view = grown();
        let mut next = claim("data-db-1");
        edit(&mut next).spec.volume_name.clear();
        annotate(&mut edit(&mut next).metadata, MADE_AHEAD_FOR, "db");
        view.templates[0].claims.insert(1, ClaimView { claim: next, ..ClaimView::default() });
        change(&mut view);
        writes(&decide(&view)).contains(&"delete PersistentVolumeClaim ns/data-db-1".to_owned())
    };
    fn next(view: &mut View) -> &mut holystone_api::kubernetes::Claim {
        edit(&mut view.templates[0].claims.get_mut(&1).unwrap().claim)
    }
    assert!(with_next(|_| {}));
    assert!(!with_next(|view| next(view).spec.resources.requests.storage = Some("20Gi".into())));
    // Admission changed its size, or it is another set's.
    assert!(!with_next(|view| annotate(&mut next(view).metadata, MADE_AHEAD_SIZE, "21474836480")));
    assert!(!with_next(|view| annotate(&mut next(view).metadata, MADE_AHEAD_FOR, "other")));
    assert!(!with_next(|view| next(view).spec.volume_name = "pv".into()));
    assert!(!with_next(|view| next(view).metadata.annotations.clear()));
    assert!(!with_next(|view| edit(&mut view.set).spec.replicas = Some(2)));
    assert!(!with_next(|view| view.pause = Some(Wait::new("Paused", ""))));
}

#[test]
fn a_large_set_gets_its_claims_only_a_little_ahead_of_its_pods() {
    let claims_at_rest = |policy, pods| {
        let mut view = grown();
        let model = view.templates[0].claims.remove(&0).unwrap();
        let spec = &mut edit(&mut view.set).spec;
        (spec.replicas, spec.pod_management_policy) = (Some(600), policy);
        while let Some(write) = decide(&view).writes.first() {
            let (_, ordinal) = crate::statefulset::split_ordinal(&write.target.name).unwrap();
            let held = ClaimView { pod: (ordinal < pods).then(|| pod(ordinal)), ..model.clone() };
            view.templates[0].claims.insert(ordinal, held);
        }
        view.templates[0].claims.len()
    };
    let ordered = [0, 5, 600].map(|pods| claims_at_rest(PodManagement::OrderedReady, pods));
    assert_eq!(ordered, [2, 7, 601]);
    let parallel = [0, 20, 100].map(|pods| claims_at_rest(PodManagement::Parallel, pods));
    assert_eq!(parallel, [8, 40, 164]);
}

proptest! {
    #[test]
    fn no_annotation_panics_or_deletes_a_claim(sizes in "(data|logs|[=, é]|[0-9]{1,3}|Gi|e){1,8}") {
        let plan = decide(&view(&sizes));
        prop_assert!(writes(&plan).iter().all(|write| write.starts_with("patch ")));
    }
}
