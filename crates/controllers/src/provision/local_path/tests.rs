use std::sync::Arc;

use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::local_path::{Folder, PROVISIONER, Setup};
use holystone_api::pool::PoolClass;
use holystone_api::{Plan, names};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::config::Config;
use super::rival::Neighbour;
use super::*;
use crate::provision::claim::PoolClaim;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const NAME: &str = "rancher.io/local-path";
const PLACES: &str = r#"{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/lp/"]}, {"node": "bare", "paths": []}]}"#;
const MAKE: &str = "#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"${VOL_DIR}\"";

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn config_with(json: &str, more: &[(&str, &str)]) -> Result<Config, String> {
    let pod = "spec: {serviceAccountName: root, containers: [{name: helper, image: busybox}]}";
    let stock = [
        ("config.json", json),
        ("setup", MAKE),
        ("teardown", "rm -rf \"$VOL_DIR\""),
        ("helperPod.yaml", pod),
    ];
    Config::parse(
        &stock.iter().chain(more).map(|(key, text)| (key.to_string(), text.to_string())).collect(),
    )
}

fn config() -> Config {
    config_with(PLACES, &[]).unwrap()
}

fn claim(annotations: Value) -> PoolClaim {
    let metadata =
        json!({ "namespace": "db", "name": "data", "uid": "c1", "annotations": annotations });
    from(
        json!({ "metadata": metadata, "spec": { "resources": { "requests": { "storage": "1Ki" } } } }),
    )
}

fn class(parameters: Value) -> PoolClass {
    from(json!({ "metadata": { "name": "lp" }, "provisioner": NAME, "parameters": parameters }))
}

fn path(parameters: Value, annotations: Value) -> Result<String, String> {
    Ok(wanted::folder(&claim(annotations), &class(parameters), "n1", &config())?
        .path
        .unwrap_or_default())
}

fn disk(annotations: Value, status: Value) -> LocalDisk {
    let spec = DiskSpec::new("n1", Folder::identity("pvc-c1"), "lp", "/opt/lp/a$b", "/opt/lp/a$b");
    from(
        json!({ "metadata": { "name": "disk", "uid": "d1", "annotations": annotations }, "spec": spec, "status": status }),
    )
}

fn verbs(plan: &Plan) -> Vec<String> {
    plan.writes
        .iter()
        .map(|write| write.to_string().split(' ').take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

fn last_body(plan: &Plan) -> Value {
    serde_json::from_str(&plan.writes.last().unwrap().body()).unwrap()
}

#[test]
fn config_json_is_read_as_go_reads_it_and_a_mistake_is_named() {
    let shouted = PLACES.replace("nodePathMap", "NODEPATHMAP").replacen(
        '{',
        "\u{feff}{\"setupCommand\": null, \"x\": 1,\r\n",
        1,
    );
    assert_eq!(config_with(&shouted, &[]), Ok(config()));
    for (json, words) in [
        ("{", "line 1"),
        ("{}", "no nodePathMap"),
        (r#"{"nodePathMap": [{"node": "a", "paths": ["opt"]}]}"#, "absolute"),
        (r#"{"nodePathMap": [{"node": "a", "paths": [""]}]}"#, "absolute"),
        (r#"{"nodePathMap": [{"node": "a", "paths": ["/a/.."]}]}"#, "other than /"),
        (r#"{"nodePathMap": [{"node": "a", "paths": ["/a", "/a/"]}]}"#, "twice"),
        (r#"{"nodePathMap": [{"node": "a"}, {"node": "a"}]}"#, "twice"),
        (r#"{"nodePathMap": [{"node": "a", "paths": "/a"}]}"#, "paths: invalid type"),
        (r#"{"sharedFileSystemPath": "/nfs"}"#, "sharedFileSystemPath"),
        (r#"{"storageClassConfigs": {"other": {}}}"#, "lacks the class lp"),
    ] {
        let problem = config_with(json, &[])
            .and_then(|it| it.base_folders("lp", "n1").map(drop))
            .unwrap_err();
        assert!(problem.contains(words), "{json}: {problem}");
    }
}

#[test]
fn only_a_script_that_does_just_what_a_stock_one_does_is_left_to_the_agent() {
    let setup = |more: &str| {
        config_with(PLACES, &[("setup", &format!("{MAKE}\n{more}"))]).unwrap().how_to_set_up()
    };
    assert_eq!(
        ["# a note", "chmod 700 \"${VOL_DIR}/..\"", "chown 1 \"$VOL_DIR\""].map(setup),
        [Setup::Open, Setup::OpenInPrivateParent, Setup::Script]
    );
    let command = PLACES.replacen('{', r#"{"teardownCommand": "/archive","#, 1);
    assert!(
        config().has_stock_teardown() && !config_with(&command, &[]).unwrap().has_stock_teardown()
    );
}

#[test]
fn a_folder_is_where_local_path_provisioner_would_have_put_it() {
    assert_eq!(path(json!({}), json!({})).unwrap(), "/opt/lp/pvc-c1_db_data");
    let pattern = r#"{{ .PVC.Namespace }}/{{.PVC.Name}}/ {{- index .PVC.Annotations "a.b/c" -}} _{{ .PVName }}/"#;
    assert_eq!(
        path(json!({ "pathPattern": pattern }), json!({ "a.b/c": "x" })).unwrap(),
        "/opt/lp/db/data/x_pvc-c1"
    );
    assert_eq!(path(json!({ "nodePath": "/elsewhere" }), json!({})).unwrap(), "");
}

#[test]
fn what_a_tenant_writes_never_leads_out_of_the_base_folder() {
    let free =
        json!({ "pathPattern": "{{ .PVC.Annotations.dir }}", "allowUnsafePathPattern": "true" });
    assert_eq!(path(free.clone(), json!({ "dir": "/etc" })).unwrap(), "/opt/lp/etc");
    for dir in
        ["", "/", ".", "..", "../x", "a/../../x", "a/..", "a\nb", "lost+found", &"a".repeat(256)]
    {
        assert!(path(free.clone(), json!({ "dir": dir })).is_err(), "{dir}");
    }
    for (parameters, words) in [
        (free, "lacks the annotation dir"),
        (json!({ "pathPattern": "{{ .PVName }}" }), "must start with"),
        (json!({ "pathPattern": "{{ printf \"%s\" .PVName }}" }), "not supported"),
        (json!({ "userPattern": "{{ .PVName" }), "userPattern: a {{ has no }}"),
        (json!({ "nodeAffinityKey": "rack" }), "nodeAffinityKey"),
    ] {
        assert!(path(parameters, json!({})).unwrap_err().contains(words), "{words}");
    }
}

#[test]
fn a_request_is_made_once_and_is_deleted_only_before_the_grant() {
    let (config, class) = (config(), class(json!({})));
    let plan = |node: Option<&str>, config, asked: Option<Value>| {
        let claim = node.map(|node| claim(json!({ names::SELECTED_NODE: node })));
        let asked = asked.map(|annotations| Arc::new(disk(annotations, json!({}))));
        let asked = asked.map(|disk| request::Asked {
            folder: Folder::of(&disk).unwrap(),
            disk,
            node_exists: true,
            has_its_volume: false,
        });
        let claim = claim.as_ref().map(|claim| (claim, &class));
        let asked = Vec::from_iter(asked);
        verbs(&request::plan(&request::View {
            claim,
            config,
            asked,
            node_exists: true,
            has_volume: false,
            is_ephemeral: false,
        }))
    };
    let granted = || Some(json!({ names::FOLDER_STAGE: "Granted", names::WANTED_BYTES: "1" }));
    assert_eq!(plan(Some("n1"), Ok(&config), None), ["create LocalDisk"]);
    assert_eq!(plan(Some("bare"), Ok(&config), None), ["patch PersistentVolumeClaim"]);
    assert!(plan(Some("n1"), Err("it stands by"), None).is_empty());
    assert!(plan(Some("n1"), Ok(&config), granted()).is_empty());
    assert_eq!(plan(None, Ok(&config), Some(json!({}))), ["delete LocalDisk"]);
    assert_eq!(plan(None, Ok(&config), granted()), ["patch LocalDisk"]);
    assert!(
        plan(Some("n2"), Ok(&config), Some(json!({ names::FOLDER_STAGE: "Granted" }))).is_empty()
    );
}

#[test]
fn a_pv_that_must_get_retain_back_is_not_taken_over_before_that() {
    let is_left_alone = |annotations: Value| {
        let spec = json!({ "claimRef": { "uid": "c2" } });
        let volume: Volume =
            from(json!({ "metadata": { "annotations": annotations }, "spec": spec }));
        let view = takeover::View {
            provisioner: NAME,
            volume: &volume,
            disks: &[],
            nodes: &[],
            standby: None,
        };
        takeover::plan(&view) == Plan::default()
    };
    assert!(is_left_alone(json!({ names::HANDED_BACK: "c1", names::WAS_RETAIN: "true" })));
    assert!(!is_left_alone(json!({ names::HANDED_BACK: "c2", names::WAS_RETAIN: "true" })));
}

#[test]
fn a_pv_is_labelled_only_after_its_folder_is_noted() {
    let plan = |key: &str, disk: Option<LocalDisk>, standby| {
        let term =
            json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": ["host"] }] });
        let volume: Volume = from(json!({
            "metadata": { "name": "pvc-c1", "annotations": { names::PROVISIONED_BY: NAME }, "finalizers": [names::RECLAIM_FINALIZER] },
            "spec": { "hostPath": { "path": "/opt/lp/a$b" }, "claimRef": { "uid": "c1" }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } },
        }));
        let nodes = [from(json!({ "metadata": { "name": "n1", "labels": { key: "host" } } }))];
        let disks = Vec::from_iter(disk.map(Arc::new));
        takeover::plan(&takeover::View {
            provisioner: NAME,
            volume: &volume,
            disks: &disks,
            nodes: &nodes,
            standby,
        })
    };
    let waiting = |reason| {
        Some(disk(
            json!({ names::IDENTIFIERS: "{}" }),
            json!({ "waiting": { "reason": reason, "message": "" } }),
        ))
    };
    assert_eq!(verbs(&plan(names::HOSTNAME, None, None)), ["create LocalDisk"]);
    for refused in [
        plan("rack", None, None),
        plan(names::HOSTNAME, waiting("NotConfigured"), None),
        plan(names::HOSTNAME, waiting("TakingOver"), Some("it stands by")),
    ] {
        assert!(refused.writes.is_empty() && refused.events[0].warning);
    }
    let patch = last_body(&plan(names::HOSTNAME, waiting("TakingOver"), None));
    assert_eq!(patch["metadata"]["labels"][names::NODE], "n1");
    assert_eq!(patch["metadata"]["annotations"][names::PROVISIONED_BY], PROVISIONER);
    assert_eq!(
        (&patch["metadata"]["finalizers"], &patch["spec"]),
        (&json!([names::ERASE_FINALIZER]), &json!({}))
    );
}

fn teardown(
    stage: &str,
    contents: &str,
    helper: Option<&str>,
    phase: Option<&str>,
    is_paused: bool,
) -> Plan {
    let more: Vec<_> =
        [("teardown", "echo")].into_iter().chain(helper.map(|it| ("helperPod.yaml", it))).collect();
    let (config, disk) = (
        config_with(PLACES, &more).unwrap(),
        disk(json!({ names::FOLDER_STAGE: stage }), json!({ "contents": contents })),
    );
    let pod: Option<Pod> = phase.map(|phase| {
        from(json!({ "metadata": { "creationTimestamp": NOW }, "status": { "phase": phase } }))
    });
    let view = scripts::View {
        flags: &Flags { erase_before_teardown: true, ..Flags::default() },
        namespace: "holystone",
        config: Ok(&config),
        disk: &disk,
        folder: &Folder::of(&disk).unwrap(),
        claim: None,
        setup_pod: None,
        teardown_pod: pod.as_ref(),
        is_paused,
    };
    scripts::plan(&view, NOW)
}

#[test]
fn teardown_runs_only_for_an_erased_folder_and_never_in_a_pause() {
    for (stage, contents, is_paused) in
        [("Granted", "Clean", false), ("Emptied", "Used", false), ("Emptied", "Clean", true)]
    {
        assert!(teardown(stage, contents, None, None, is_paused).writes.is_empty());
    }
    assert_eq!(verbs(&teardown("", "Unexplained", None, Some("Pending"), false)), ["delete Pod"]);
    let with_pod = |phase| teardown("Emptied", "Clean", None, phase, false);
    assert_eq!(verbs(&with_pod(None)), ["patch LocalDisk", "create Pod"]);
    let failed = with_pod(Some("Failed"));
    assert!(failed.writes.is_empty() && failed.wake_at.is_some() && failed.events[0].warning);
    assert_eq!(
        last_body(&with_pod(Some("Succeeded")))["metadata"]["annotations"][names::FOLDER_STAGE],
        "TornDown"
    );
}

#[test]
fn a_folder_is_kept_while_its_teardown_may_need_the_data() {
    let config = config_with(PLACES, &[("teardown", "mv $VOL_DIR /archive")]).unwrap();
    let mark = |config, erase_before_teardown, before: Option<&str>| {
        let notes = before.map_or(json!({}), |why| json!({ names::KEPT_FOR_TEARDOWN: why }));
        let disk = disk(notes, json!({ "contents": "Used" }));
        let view = scripts::View {
            flags: &Flags { erase_before_teardown, ..Flags::default() },
            namespace: "holystone",
            config,
            disk: &disk,
            folder: &Folder::of(&disk).unwrap(),
            claim: None,
            setup_pod: None,
            teardown_pod: None,
            is_paused: false,
        };
        let plan = scripts::plan(&view, NOW);
        let mark = || last_body(&plan)["metadata"]["annotations"][names::KEPT_FOR_TEARDOWN].take();
        (!plan.writes.is_empty()).then(mark)
    };
    assert!(mark(Ok(&config), false, None).unwrap().is_string());
    assert_eq!(mark(Ok(&config), true, Some("why")), Some(Value::Null));
    assert_eq!(mark(Err("it has a mistake"), true, Some("why")), None);
}

#[test]
fn a_helper_pod_has_no_account_and_no_privileges_that_were_not_allowed() {
    let plan = |helper| teardown("Emptied", "Clean", helper, None, false);
    let spec = last_body(&plan(None))["spec"].take();
    assert!(spec["serviceAccountName"].is_null() && spec["automountServiceAccountToken"] == false);
    assert_eq!(
        spec["containers"][0]["env"][0],
        json!({ "name": "VOL_DIR", "value": "/opt/lp/a$$b" })
    );
    for (helper, words) in [
        ("spec: {containers: [{securityContext: {privileged: true}}]}", "privileged"),
        ("spec: {containers: [{env: [{valueFrom: {secretKeyRef: {}}}]}]}", "valueFrom"),
        ("spec: {volumes: [{}], containers: [{}]}", "volumes"),
        ("[1]", "no container"),
        ("kind:\u{a0}Pod\nspec: {}", "line 1 has a no-break space"),
        ("spec: {containers: [7]}", "no container"),
    ] {
        let refused = plan(Some(helper));
        assert!(
            refused.writes.is_empty() && refused.events[0].message.contains(words),
            "{refused:?}"
        );
    }
}

#[test]
fn only_a_provisioner_of_the_same_name_is_a_rival() {
    let is_rival = |container: Value| {
        from::<Neighbour>(json!({ "spec": { "containers": [container] } })).is_rival(NAME)
    };
    assert!(is_rival(json!({ "image": "rancher/local-path-provisioner:v0.0.37" })));
    assert!(is_rival(
        json!({ "command": ["local-path-provisioner", "start", "--provisioner-name", NAME] })
    ));
    assert!(is_rival(
        json!({ "command": ["local-path-provisioner"], "env": [{ "name": "PROVISIONER_NAME" }] })
    ));
    assert!(!is_rival(
        json!({ "command": ["local-path-provisioner"], "args": ["--provisioner-name=other"] })
    ));
    assert!(!is_rival(json!({ "image": "coredns" })));
}
