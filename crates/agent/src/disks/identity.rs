//! Keeps on the `LocalDisk` what tells the disk from others, and what was seen in its place.

use holystone_api::names;
use serde_json::json;

use crate::step::{StepBuilder, View};

pub fn note(view: &View, next: &mut StepBuilder) {
    let spec = &view.disk.spec;
    if let Some(name) = view.installation.name()
        && view.config.has_folder_of(&spec.storage_class, &spec.path)
    {
        next.annotate(names::INSTALLATION, Some(name));
    }
    if let Some(found) = view.found.as_ref().filter(|_| view.size.is_ok()) {
        next.annotate(names::IDENTIFIERS, Some(&json!(found.identifiers).to_string()));
        if found.identity.weak != spec.identity.weak {
            next.spec.insert("identity".into(), json!({ "weak": found.identity.weak }));
        }
    }
    let elsewhere = view.found_elsewhere.as_deref().filter(|_| view.size.is_err());
    next.annotate(names::FOUND_AT, elsewhere);
    let instead = view
        .identifiable()
        .map(|it| json!({ "id": it.identity.id, "identifiers": it.identifiers }));
    next.annotate(names::FOUND_INSTEAD, instead.map(|it| it.to_string()).as_deref());
}

pub fn warn_of_kernel_name(view: &View, next: &mut StepBuilder) {
    if let Some(message) =
        view.found.as_ref().and_then(|found| found.unstable_link(&view.disk.spec.path))
    {
        next.warn("UnstableLink", message);
    }
}
