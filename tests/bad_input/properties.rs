//! What must hold of each parser for any bytes. The fuzz targets include this file too.

#![allow(dead_code, reason = "a fuzz target uses one of them")]

use std::path::{Component, Path};
use std::sync::Arc;

use holystone_agent::{Config, Files};
use holystone_api::fate::Facts;
use holystone_api::kubernetes::Volume;
use holystone_api::names::{CLAIM_SIZE, REPLACING};
use holystone_api::release::ReleaseState;
use holystone_api::{Operation, names};
use holystone_controllers::growth;
use holystone_controllers::reclaim::{self, Settings};
use holystone_controllers::recovery::Replacement;
use holystone_controllers::statefulset::StatefulSet;
use jiff::Timestamp;
use serde_json::json;

/// The first line is a file's name, and the rest its content.
pub fn configuration(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).replace('/', "");
    let content = parts.next().unwrap_or_default();
    let parse = |content: &[u8]| {
        let parsed = Config::parse_with_pools(&Files(vec![(name.clone().into(), content.into())]));
        parsed.map(|(config, pools, _)| (config, pools))
    };
    let (config, pools) = match parse(content) {
        Ok(parsed) => parsed,
        Err(error) => {
            return assert!(error.to_string().starts_with(&format!("{name}, line ")), "{error}");
        }
    };
    for class in config.classes.values() {
        for folder in [&class.host_dir, &class.mount_dir] {
            let climbs = folder.components().any(|part| part == Component::ParentDir);
            assert!(folder.is_absolute() && !climbs, "{folder:?}");
        }
        let entry = class.host_dir.join("disk-1");
        assert!(matches!(class.entry_name(&entry.to_string_lossy()), None | Some("disk-1")));
    }
    if content.is_ascii() && !content.contains(&b'\r') {
        let saved_on_windows =
            format!("\u{feff}{}", String::from_utf8_lossy(content).replace('\n', "\r\n"));
        assert_eq!(parse(saved_on_windows.as_bytes()), Ok((config, pools)));
    }
}

pub fn quantity(bytes: &[u8]) {
    use holystone_api::quantity::{format, parse};
    let text = String::from_utf8_lossy(bytes);
    let Ok(size) = parse(&text) else { return };
    assert_eq!(parse(&format(size)), Ok(size));
    let units = [("Ki", 1024.0), ("Gi", 1024f64.powi(3)), ("m", 1e-3), ("M", 1e6), ("", 1.0)];
    let by_floats = units.iter().find_map(|(unit, factor)| {
        text.strip_suffix(unit)?.parse::<f64>().ok().map(|number| number * factor)
    });
    if let Some(expected) = by_floats {
        assert!((size as f64 - expected).abs() <= 1.0 + expected * 1e-9, "{text} gave {size}");
    }
}

pub fn duration(bytes: &[u8]) {
    use holystone_api::duration::{after, between, parse};
    let text = String::from_utf8_lossy(bytes);
    let Ok(period) = parse(&text) else { return };
    assert!(period.is_zero() || !text.contains('-'), "{text} is negative");
    assert!(text.contains(|c: char| c.is_ascii_digit()), "{text:?} has no number");
    assert_eq!(parse(&format!("{}.{:09}s", period.as_secs(), period.subsec_nanos())), Ok(period));
    let end = after(Timestamp::UNIX_EPOCH, period);
    assert!(end == Timestamp::MAX || between(Timestamp::UNIX_EPOCH, end) == period);
}

/// A line that is dropped would hide a mount from the eraser.
pub fn mount_table(bytes: &[u8]) {
    if let Ok(mounts) = holystone_erase::mountinfo::parse(bytes) {
        let lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        assert_eq!(mounts.len(), lines.count());
    }
}

/// Whatever is verified or listed was a line of the export.
pub fn bundle(bytes: &[u8]) {
    let mut audit = holystone_ledger::Audit::default();
    if holystone_ledger::bundle::read(bytes, |entry| audit.add(&entry)).is_ok() {
        let (findings, text) = (audit.finish(), String::from_utf8_lossy(bytes));
        assert!(
            findings.verified + findings.chains + findings.unsigned.len() < text.lines().count()
        );
        assert!(findings.chains > 0 || findings.verified == 0, "no head covers them");
    }
}

/// The lines are a class's `pathPattern`, the value of a claim's annotation `a`, and `config.json`.
pub fn local_path(bytes: &[u8]) {
    use holystone_controllers::provision::local_path::{Config, folder};
    let text = String::from_utf8_lossy(bytes);
    let [pattern, note, file] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let data = decode(json!({ "config.json": file, "setup": "", "teardown": "" }));
    let Ok(config) = Config::parse(&data) else { return };
    let claim = decode(json!({
        "metadata": { "namespace": "db", "name": "data", "uid": "c1", "annotations": { "a": note } },
        "spec": { "resources": { "requests": { "storage": "1Gi" } } },
    }));
    let parameters = json!({ "pathPattern": pattern, "allowUnsafePathPattern": "true" });
    let class = decode(json!({ "metadata": { "name": "fast" }, "parameters": parameters }));
    let Some(path) = folder(&claim, &class, "n1", &config).ok().and_then(|it| it.path) else {
        return;
    };
    let (path, bases) = (Path::new(&path), config.base_folders("fast", "n1").unwrap_or_default());
    assert!(bases.iter().any(|base| path.starts_with(base) && path != base), "{path:?}");
    assert!(
        path.is_absolute() && path.components().all(|it| it != Component::ParentDir),
        "{path:?}"
    );
}

/// The lines are two disks' identities, most of which a drive's firmware chooses.
pub fn identifiers(bytes: &[u8]) {
    use holystone_erase::{Identifiers, Likeness};
    let text = String::from_utf8_lossy(bytes);
    let Some((one, other)) = text.split_once('\n') else { return };
    let [one, other] = [one, other].map(Identifiers::of_id);
    assert_eq!(decode::<Identifiers>(json!(one)), one);
    assert!(matches!(one.compare(&one), Likeness::Same | Likeness::Alike), "{one:?}");
    assert_eq!(one.is_one_device_with(&other), other.is_one_device_with(&one), "{text:?}");
}

/// A pool takes only tagged volumes of its own group for its own.
pub fn lvm_report(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Ok(Some((inventory, _))) = holystone_pool::read_lvm_report(&text, "data") else { return };
    let Ok(whole) = serde_json::from_str::<serde_json::Value>(&text) else { return };
    let groups = whole["report"].as_array().into_iter().flatten();
    let own = groups.filter(|it| it["vg"][0]["vg_name"] == "data");
    let tagged: Vec<_> = (own.flat_map(|it| it["lv"].as_array().into_iter().flatten()))
        .filter(|it| it["lv_tags"].as_str().is_some_and(|tags| tags.contains("holystone")))
        .collect();
    let spares = inventory.spares.keys().map(|name| format!("{name}.new"));
    for name in inventory.volumes.keys().map(ToString::to_string).chain(spares) {
        assert!(tagged.iter().any(|it| it["lv_name"] == name), "{name}");
    }
}

/// The bytes as each of the short texts that have a syntax.
pub fn words(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(name) = text.parse::<holystone_api::pool::VolumeName>() {
        assert!(name.to_string() == text && !text.contains(['/', ' ']) && !text.starts_with('-'));
    }
    if let Some(time) = holystone_api::time::parse(&text) {
        assert_eq!(holystone_api::time::parse(&time.to_string()), Some(time));
    }
    if let Ok(selector) = text.parse::<holystone_admin::choice::LabelSelector>() {
        let asks_for_absence = text.contains('!') || text.contains("notin");
        assert!(asks_for_absence || !selector.matches(&[]), "{text:?} matches anything");
    }
    let skipped = json!({ "type": "SkippedOrdinals", "status": "True", "message": text });
    let set: StatefulSet = decode(
        json!({ "metadata": {}, "spec": { "replicas": 5 }, "status": { "conditions": [skipped] } }),
    );
    assert_eq!(set.ordinals().iter().count(), 5, "{text:?}");
}

/// The bytes as the value of each annotation in turn.
pub fn annotations(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let policy =
        [names::RECLAIM, names::UNDO_PERIOD, names::ERASE_METHOD, names::FREE_SPACE, names::REBIND];
    let state = [names::RELEASE, names::RECYCLING, names::SAVED_CLAIM, names::SUSPENDED_POLICY];
    for name in
        policy.into_iter().chain(state).chain([names::LONGEST_GRACE, names::PROMISE, names::SWAP])
    {
        on_a_released_volume(name, &text);
    }
    on_a_stateful_set(&text);
}

/// A volume that is due to be given to its provisioner stays if its policy or its release cannot be read.
fn on_a_released_volume(name: &str, text: &str) {
    let release = json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": Timestamp::MIN });
    let mut annotations = json!({
        names::PROVISIONED_BY: "driver",
        names::RECLAIM: "Delete",
        names::RELEASE: release.to_string(),
    });
    annotations[name] = text.into();
    let metadata = json!({ "name": "pv", "uid": "v1", "annotations": annotations, "finalizers": [names::RECLAIM_FINALIZER] });
    let volume: Arc<Volume> = decode(json!({
        "metadata": metadata,
        "spec": { "csi": {}, "claimRef": { "uid": "c1" } },
        "status": { "phase": "Released" },
    }));
    let is_unclear =
        Facts::new(&volume, None).undo_period().is_err() || ReleaseState::stored(&volume).is_err();
    thread_local!(static SETTINGS: Arc<Settings> = Settings::new("holystone", &Default::default()).into());
    let view = reclaim::View {
        settings: SETTINGS.with(Arc::clone),
        volume: Some(volume),
        class: None,
        claim: None,
        users: Vec::new(),
        pause: None,
        recycler: None,
        temporary_claim: None,
        recycler_warning: None,
        site: None,
        running: 0,
        manifest: None,
        twin: None,
    };
    let plan = reclaim::plan(&view, Timestamp::UNIX_EPOCH);
    assert!(!is_unclear || (plan.writes.is_empty() && plan.waiting.is_some()), "{name}: {plan:?}");
}

/// No new claim is smaller than its template.
fn on_a_stateful_set(text: &str) {
    let spec = json!({ "resources": { "requests": { "storage": "1Gi" } } });
    let set = decode(json!({
        "metadata": { "name": "db", "annotations": { CLAIM_SIZE: text, REPLACING: text } },
        "spec": { "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": spec }] },
    }));
    let view = growth::View { set, templates: vec![Default::default()], pause: None };
    let _ = Replacement::stored(&view.set);
    for write in growth::plan(&view, Timestamp::UNIX_EPOCH).writes {
        let Operation::Create(claim) = &write.operation else { unreachable!("{write:?}") };
        let size = claim["spec"]["resources"]["requests"]["storage"].as_str().unwrap_or_default();
        assert!(holystone_api::quantity::parse(size).is_ok_and(|bytes| bytes >= 1 << 30), "{text}");
    }
}

fn decode<T: serde::de::DeserializeOwned>(object: serde_json::Value) -> T {
    serde_json::from_value(object).unwrap_or_else(|error| unreachable!("{error}"))
}
