//! Objects and annotations that the release wrote, as the library reads them.
#![allow(deprecated)]

use anyhow::{Context, Result, ensure};
use holystone_api::disk::{DiskSpec, DiskStatus, Identity, LocalDisk};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::names;
use holystone_api::owner::owner;
use holystone_api::record::RecordSpec;
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::saved::{SavedClaim, SuspendedPolicy};
use holystone_controllers::reclaim::recycler_name;
use holystone_controllers::recovery::Replacement;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::{binary, text};
use crate::compare::{keeps, round_trip};
use crate::{cases, frozen_json, items};

pub async fn objects_are_read_as_before() -> Result<()> {
    for (name, case) in cases()? {
        let check = || {
            let objects = items(&case["objects"])?;
            objects.iter().try_for_each(is_read_whole)?;
            keeps(&case["meaning"], &meaning(objects)?)
        };
        check().with_context(|| name.display().to_string())?;
    }
    items(&frozen_json("jobs-and-pods.json")?)?.iter().try_for_each(is_read_whole)
}

fn is_read_whole(object: &Value) -> Result<()> {
    match text(&object["kind"]) {
        "LocalDisk" => {
            round_trip::<DiskSpec>(&object["spec"])?;
            round_trip::<DiskStatus>(&object["status"])?;
            let disk = LocalDisk::deserialize(object)?;
            let name = LocalDisk::name_for(&disk.spec.node, &disk.spec.identity);
            ensure!(name == disk.metadata.name, "the disk would get a second object, {name}");
        }
        "ErasureRecord" => round_trip::<RecordSpec>(&object["spec"])?,
        _ => {}
    }
    for (name, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
        let check = match name.as_str() {
            names::DISK_IDENTITY => round_trip::<Identity>,
            names::RECYCLING => round_trip::<Recycling>,
            names::RELEASE => round_trip::<ReleaseState>,
            names::REPLACING => round_trip::<Replacement>,
            names::SAVED_CLAIM => round_trip::<SavedClaim>,
            names::SUSPENDED_POLICY => round_trip::<SuspendedPolicy>,
            _ => continue,
        };
        check(&serde_json::from_str(text(value))?)?;
    }
    Ok(())
}

/// Who looks after the case's PV, and which of its annotations apply to its present release.
fn meaning(objects: &[Value]) -> Result<Value> {
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind);
    let Some(volume) = of_kind("PersistentVolume") else { return Ok(Value::Null) };
    let volume = Volume::deserialize(volume)?;
    let class = of_kind("StorageClass").map(Class::deserialize).transpose()?;
    let ownership = owner(&volume, class.as_ref());
    let release = ReleaseState::stored(&volume)?;
    let hold = release.as_ref().map(|state| ownership.hold(state, state.released_at));
    let claim_uid = volume.claim().map_or("", |claim| &claim.uid);
    Ok(json!({
        "owner": format!("{:?}", ownership.owner),
        "hold": hold.map(|hold| format!("{hold:?}")),
        "nativePolicy": volume.native_policy(),
        "isReserved": volume.is_reserved(),
        "isOutOfReach": volume.is_out_of_reach(),
        "hasIdentity": Identity::of(&volume).is_some(),
        "hasRelease": release.is_some(),
        "hasRecycling": Recycling::stored(&volume)?.is_some(),
        "hasSavedClaim": SavedClaim::stored(&volume, claim_uid).is_some(),
        "recyclerName": recycler_name(&volume.metadata.name),
    }))
}

/// This covers the fields and values that no case happens to use.
pub async fn the_schemas_keep_every_field() -> Result<()> {
    let printed = std::process::Command::new(binary()).arg("crds").output()?.stdout;
    let today: Vec<Value> = serde_saphyr::from_multiple(&String::from_utf8(printed)?)?;
    for old in items(&frozen_json("crds.json")?)? {
        let name = &old["metadata"]["name"];
        let new = today.iter().find(|new| new["metadata"]["name"] == *name);
        let (old, new) = (&old["spec"], &new.with_context(|| format!("{name} is gone"))?["spec"]);
        for key in ["group", "scope", "names"] {
            keeps(&old[key], &new[key])?;
        }
        let old = &old["versions"][0];
        let new = items(&new["versions"])?.iter().find(|new| new["name"] == old["name"]);
        let new = new.filter(|new| new["served"] == true).context("its version is not served")?;
        let schema = |version: &Value| version["schema"]["openAPIV3Schema"].clone();
        accepts_as_much(&schema(old), &schema(new)).with_context(|| name.to_string())?;
    }
    Ok(())
}

fn accepts_as_much(old: &Value, new: &Value) -> Result<()> {
    ensure!(old["type"] == new["type"], "its type was {}, and is {}", old["type"], new["type"]);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for value in list(&old["enum"]) {
        ensure!(new["enum"].is_null() || list(&new["enum"]).contains(&value), "{value} is refused");
    }
    for field in list(&new["required"]) {
        ensure!(list(&old["required"]).contains(&field), "{field} has become required");
    }
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        accepts_as_much(field, &new["properties"][name]).with_context(|| format!("in {name}"))?;
    }
    if old["items"].is_object() {
        accepts_as_much(&old["items"], &new["items"])?;
    }
    Ok(())
}
