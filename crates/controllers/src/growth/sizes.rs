//! Reading the `claim-size` annotation.

use std::collections::BTreeMap;

use holystone_api::names::CLAIM_SIZE;
use holystone_api::{Wait, quantity};

use crate::statefulset::{ClaimTemplate, StatefulSet};

/// The API server stores any larger quantity as this one.
const LARGEST: u64 = i64::MAX.unsigned_abs();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size<'a> {
    pub bytes: u64,
    /// As it was written, which is how claims and messages show it.
    pub text: &'a str,
}

/// The wanted size per claim template. One bad entry refuses them all, as a claim cannot shrink again.
pub(super) fn wanted(set: &StatefulSet) -> Result<BTreeMap<&str, Size<'_>>, Wait> {
    let refuse = |reason, cause: String| {
        Wait::new(reason, format!("{CLAIM_SIZE}: {cause}; no claim is changed"))
    };
    let entries = set.metadata.annotation(CLAIM_SIZE).unwrap_or_default().split(',');
    let mut sizes = BTreeMap::new();
    for entry in entries.map(str::trim).filter(|entry| !entry.is_empty()) {
        let Some((name, text)) =
            entry.split_once('=').map(|(name, text)| (name.trim(), text.trim()))
        else {
            return Err(refuse(
                "InvalidClaimSize",
                format!("{entry:?} is not of the form TEMPLATE=SIZE"),
            ));
        };
        let templates = &set.spec.volume_claim_templates;
        let Some(template) = templates.iter().find(|template| template.name() == name) else {
            let known: Vec<_> = templates.iter().map(ClaimTemplate::name).collect();
            let cause =
                format!("the set has no claim template {name:?} (it has: {})", known.join(", "));
            return Err(refuse("UnknownClaimTemplate", cause));
        };
        let bytes =
            quantity::parse(text).map_err(|error| refuse("InvalidClaimSize", error.to_string()))?;
        if bytes > LARGEST {
            return Err(refuse("InvalidClaimSize", format!("{name}={text} is not less than 8Ei")));
        }
        let original = original(template);
        if bytes < original.bytes {
            let cause = format!(
                "{name}={text} is less than the template's {}, and claims cannot shrink",
                original.text
            );
            return Err(refuse("CannotShrink", cause));
        }
        if sizes.insert(name, Size { bytes, text }).is_some() {
            return Err(refuse("InvalidClaimSize", format!("{name} is given twice")));
        }
    }
    Ok(sizes)
}

/// The size that the set's own controller gives a new claim.
pub(super) fn original(template: &ClaimTemplate) -> Size<'_> {
    let text = template.spec["resources"]["requests"]["storage"].as_str().unwrap_or("0");
    Size { bytes: quantity::parse(text).unwrap_or_default(), text }
}
