//! The namespace that a claim is restored into.

use anyhow::{Result, ensure};
use holystone_api::saved::Namespace;
use holystone_api::{Object, Write, names};
use serde_json::json;

use super::Restorer;
use super::candidate::Candidate;

/// Creates it if it is gone. One that was created again may be another tenant's, so it asks first.
pub async fn prepare(restorer: &Restorer<'_>, candidate: &Candidate) -> Result<()> {
    let name = &restorer.namespace;
    let Some(namespace) = restorer.client.get::<Namespace>("", name).await? else {
        let annotations = json!({ names::RESTORED_FROM: old_uid(candidate).unwrap_or_default() });
        let body = json!({ "metadata": { "name": name, "annotations": annotations } });
        restorer.client.write(&Write::create(Namespace::KIND, body)).await?;
        return restorer.person.tell(&format!("Created namespace {name}."));
    };
    ensure!(
        !namespace.metadata.is_terminating(),
        "namespace {name} is being deleted; run this again when it is gone"
    );
    if is_recreated(&namespace, candidate) {
        restorer.ask(&format!(
            "Namespace {name} seems to have been created again after claim {} was deleted, and may be \
             someone else's. Give it the old data?",
            candidate.claim.name
        ))?;
    }
    Ok(())
}

pub fn old_uid(candidate: &Candidate) -> Option<&str> {
    candidate.saved.as_ref().map(|saved| saved.namespace_uid.as_str()).filter(|uid| !uid.is_empty())
}

fn is_recreated(namespace: &Namespace, candidate: &Candidate) -> bool {
    let meta = &namespace.metadata;
    match old_uid(candidate) {
        Some(uid) => meta.uid != uid && meta.annotation(names::RESTORED_FROM) != Some(uid),
        None => meta.creation_timestamp >= candidate.volume.status.last_phase_transition_time,
    }
}
