//! Asks the chosen node for a new claim's folder, and takes back what is no longer wanted.

use std::sync::Arc;

use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::local_path::Folder;
use holystone_api::pool::PoolClass;
use holystone_api::{Event, Object, Plan, Write, names};
use serde_json::json;

use super::config::Config;
use super::wanted;
use crate::provision::claim::{FAILED, PoolClaim};

pub struct View<'a> {
    /// `None` if it is gone, or is of another provisioner's class.
    pub claim: Option<(&'a PoolClaim, &'a PoolClass)>,
    /// The error says why Holystone starts nothing new.
    pub config: Result<&'a Config, &'a str>,
    /// The requests for it and for earlier claims of its name.
    pub asked: Vec<Asked>,
    pub node_exists: bool,
    /// Its PV exists, whoever made it.
    pub has_volume: bool,
    pub is_ephemeral: bool,
}

pub struct Asked {
    pub disk: Arc<LocalDisk>,
    pub folder: Folder,
    pub node_exists: bool,
    /// A PV of its name leads to it, so it is past withdrawing.
    pub has_its_volume: bool,
}

pub fn plan(view: &View) -> Plan {
    let open = view.claim.filter(|(claim, _)| claim.needs_volume() && !view.has_volume);
    let volume = open.map(|(claim, _)| wanted::volume_name(&claim.metadata));
    let node = open.and_then(|(claim, _)| claim.selected_node());
    let is_current = |it: &&Asked| {
        Some(&it.folder.volume) == volume.as_ref()
            && Some(&*it.disk.spec.node) == node
            && it.node_exists
    };
    let (current, outdated): (Vec<_>, Vec<_>) = view.asked.iter().partition(is_current);
    let writes: Vec<_> =
        outdated.iter().copied().filter(|it| !it.has_its_volume).filter_map(withdraw).collect();
    // Another node may yet make its PV.
    let must_wait =
        outdated.iter().any(|it| it.node_exists && Some(&it.folder.volume) == volume.as_ref());
    let Some((claim, class)) = open.filter(|_| writes.is_empty() && !must_wait) else {
        return Plan { writes, ..Plan::default() };
    };
    let refuse = |cause: &str| Plan::default().with_event(Event::warning(claim, FAILED, cause));
    let Some(node) = node else {
        return match class.volume_binding_mode.as_str() {
            "WaitForFirstConsumer" => Plan::default(),
            _ => refuse(
                "no node was chosen for it; its class needs volumeBindingMode: WaitForFirstConsumer",
            ),
        };
    };
    let wanted = view
        .config
        .map_err(str::to_owned)
        .and_then(|config| wanted::folder(claim, class, node, config));
    let follow = |asked: &Asked| claim.relay_wait(&asked.disk).unwrap_or_default();
    match (current.first(), wanted) {
        (Some(asked), _) if asked.folder.stage.is_some() => follow(asked),
        (Some(asked), Ok(wanted))
            if wanted.path.as_ref() == Some(&asked.disk.spec.path)
                && wanted.terms == asked.folder.terms =>
        {
            follow(asked)
        }
        (Some(asked), _) => Plan::write(Write::delete(&*asked.disk)),
        (None, _) if !view.node_exists => {
            claim.give_back(Plan::default(), &format!("node {node} is gone"))
        }
        (None, Err(cause)) => refuse(&cause),
        (None, Ok(wanted::Wanted { path: None, .. })) => claim.give_back(
            Plan::default(),
            &format!("config.json has no path on node {node} for class {}", class.name()),
        ),
        (None, Ok(wanted::Wanted { path: Some(path), terms })) => {
            let (meta, request) = (&claim.metadata, claim.request(view.is_ephemeral));
            let spec = DiskSpec::new(
                node,
                Folder::identity(&wanted::volume_name(meta)),
                class.name(),
                &path,
                &path,
            );
            let annotations = json!({ names::REQUEST: json!(request).to_string(), names::WANTED_BYTES: terms.bytes.to_string() });
            Plan::write(Folder::create(&spec, &terms, annotations))
        }
    }
}

/// Once the agent has granted it, the agent gives it up. A node that is gone gives up nothing.
fn withdraw(asked: &Asked) -> Option<Write> {
    let Folder { stage, is_noted, is_wanted, .. } = asked.folder;
    if !is_noted && (stage.is_none() || !asked.node_exists) {
        return Some(Write::delete(&*asked.disk));
    }
    is_wanted.then(|| Write::annotate(&*asked.disk, names::WANTED_BYTES, None))
}
