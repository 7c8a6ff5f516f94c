//! `holystone restore --list`

use anyhow::Result;
use holystone_api::release::Hold;
use holystone_controllers::restore::{Catalogue, Keep};

use crate::output::{self, Style};
use crate::terminal::note;

pub fn print(catalogue: &Catalogue, namespace: Option<&str>) -> Result<()> {
    let mut rows = Vec::new();
    for candidate in catalogue.candidates(namespace) {
        let until = match candidate.keep {
            Err(_) => continue,
            Ok(Keep::Retained) => "retained".to_owned(),
            Ok(Keep::Held(Hold::Forever)) => "forever".to_owned(),
            Ok(Keep::Held(Hold::Until(end))) => format!("{end:.0}"),
            Ok(Keep::Held(Hold::Over)) => "overdue".to_owned(),
        };
        let released =
            candidate.released_at.map_or_else(|| "unknown".into(), |time| format!("{time:.0}"));
        let (claim, volume) = (candidate.claim, candidate.volume);
        let size = volume.spec.capacity.storage.unwrap_or_default();
        rows.push([claim.namespace, claim.name, released, volume.metadata.name, size, until]);
    }
    if rows.is_empty() {
        note("Nothing can be restored.");
        return Ok(());
    }
    rows.sort();
    let header = ["NAMESPACE", "CLAIM", "RELEASED", "VOLUME", "SIZE", "UNTIL"];
    output::print(&output::table(header, header.len(), rows, Style::default())?)?;
    Ok(())
}
