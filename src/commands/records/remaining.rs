//! `holystone records --remaining`

use anyhow::{Context, Result};
use holystone_admin::remaining::{self, Answer, Question};
use holystone_admin::text::count;
use holystone_api::kubernetes::ClaimRef;
use holystone_api::record::Level;
use holystone_runtime::Client;

use super::{Filter, Format, common_format, csv};
use crate::exit::Exit;
use crate::output::{self, Style};

pub fn level(text: &str) -> Result<Level> {
    serde_json::from_value(text.into())
        .ok()
        .context("expected None, Unlinked, Unmapped, Overwritten, KeyDestroyed or Sanitized")
}

pub async fn run(
    client: &Client,
    filter: &Filter,
    level: Option<Level>,
    format: Option<Format>,
) -> Result<Exit> {
    let enough = level.unwrap_or(Level::Unmapped);
    let question = Question { is_wanted: &|claim| filter.admits_claim(Some(claim)), enough };
    let answer = remaining::read(client, &question).await?;
    output::print(&match common_format(format) {
        Some(output) => output.render(&answer, |style| text(&answer, enough, style))?,
        None => csv::of(&csv::PLACES, &answer.places)?,
    })?;
    Ok(if answer.places.is_empty() { Exit::Success } else { Exit::Waiting })
}

fn text(answer: &Answer, enough: Level, style: Style) -> Result<String> {
    let header = ["CLAIM", "STATE", "NODE", "VOLUME", "MESSAGE", "PATH", "DISK", "RECORD"];
    let rows = answer.places.iter().cloned().map(|place| {
        let (claim, state) =
            (place.claim.as_ref().map(ClaimRef::key), format!("{:?}", place.state));
        let volume = place.volume.or(place.disk.clone());
        [
            claim,
            Some(state),
            place.node,
            volume,
            Some(place.message),
            place.path,
            place.disk,
            place.record,
        ]
        .map(Option::unwrap_or_default)
    });
    let mut text = match (answer.places.len(), answer.erased) {
        (0, 0) => "No volume, disk or record names such a claim; check the names.\n".to_owned(),
        (0, _) => "No place is known where the data may remain.\n".to_owned(),
        _ => output::table(header, 5, rows, style)? + "\n",
    };
    text += &format!("Erased to {enough:?} or more: {}.\n", count(answer.erased, "volume"));
    if answer.unattributed > 0 {
        text += &format!(
            "Not listed: {} with data of no known claim.\n",
            count(answer.unattributed, "disk")
        );
    }
    text += &match answer.complete_since {
        Some(time) => format!(
            "The records are complete since {time:.0}, if `holystone records verify` passes; earlier ones may have been pruned.\n"
        ),
        None => "No record is signed, so it is not known which have been pruned.\n".to_owned(),
    };
    Ok(text + "Backups, snapshots and volumes that another provisioner deleted leave no record.\n")
}
