//! What must hold of each parser for any bytes. The fuzz targets include this file too.

#![allow(dead_code, reason = "a fuzz target uses one of them")]

use std::path::Component;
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
use jiff::Timestamp;
use serde_json::json;

/// The first line is a file's name, and the rest its content.
pub fn configuration(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).replace('/', "");
    let content = parts.next().unwrap_or_default();
    let parse = |content: &[u8]| Config::parse(&Files(vec![(name.clone().into(), content.into())]));
    let config = match parse(content) {
        Ok((config, _)) => config,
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
        assert_eq!(parse(saved_on_windows.as_bytes()).map(|(config, _)| config), Ok(config));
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

/// The bytes as the value of each annotation in turn.
pub fn annotations(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let policy = [names::RECLAIM, names::UNDO_PERIOD, names::ERASE_METHOD];
    let state = [names::RELEASE, names::RECYCLING, names::SAVED_CLAIM, names::SUSPENDED_POLICY];
    for name in policy.into_iter().chain(state).chain([names::LONGEST_GRACE, names::PROMISE]) {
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
