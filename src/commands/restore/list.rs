//! `holystone restore --list`

use std::io::Write;

use anyhow::Result;
use holystone_api::release::Hold;
use holystone_controllers::restore::{Catalogue, Keep};

use crate::terminal::printable;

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
        eprintln!("Nothing can be restored.");
        return Ok(());
    }
    rows.sort();
    let mut table = tabwriter::TabWriter::new(std::io::stdout()).padding(3);
    writeln!(table, "NAMESPACE\tCLAIM\tRELEASED\tVOLUME\tSIZE\tUNTIL")?;
    for row in rows {
        writeln!(table, "{}", row.map(|cell| printable(&cell)).join("\t"))?;
    }
    Ok(table.flush()?)
}
