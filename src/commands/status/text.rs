//! The report for a person, the urgent part first.

use std::time::Duration;

use anyhow::Result;
use holystone_api::duration;
use holystone_api::kubernetes::ClaimRef;
use jiff::Timestamp;

use super::inventory::Entry;
use super::report::{Amount, Capacity, Report};
use crate::commands::why::{self, some_of};
use crate::output::{Ink, Style, count, size, span, table};

/// A lost rack must not push everything else off the screen.
const FINDINGS_SHOWN: usize = 10;

pub fn render(report: &Report, style: Style, now: Timestamp) -> Result<String> {
    let line = |ink, text: &str| style.paint(ink, text) + "\n";
    let mut parts = Vec::new();
    let (stuck, is_partial) = (&report.needs_person, !report.warnings.is_empty());
    parts.push(match stuck.len() {
        0 if is_partial => line(Ink::Yellow, "Nothing that could be seen needs a person."),
        0 => line(Ink::Green, "Nothing needs a person."),
        number => line(Ink::Red, &format!("Needs a person: {}", count(number, "problem"))),
    });
    let shown = if style.wide { stuck.len() } else { FINDINGS_SHOWN };
    parts.extend(stuck.iter().take(shown).map(|finding| why::render(finding, style, now)));
    if stuck.len() > shown {
        parts
            .push(line(Ink::Red, &format!("And {} more; -o wide shows all.", stuck.len() - shown)));
    }
    if is_partial {
        let gaps = some_of(&report.warnings);
        parts.push(line(Ink::Yellow, &format!("Not everything was seen: {gaps}")));
    }
    parts.extend(report.paused.iter().map(|reason| {
        line(
            Ink::Yellow,
            &format!("All destruction is paused ({reason}) until `holystone resume`."),
        )
    }));
    if report.volumes.is_empty() {
        parts.push("No volumes or disks found.\n".into());
        return Ok(parts.join("\n"));
    }
    parts.push(capacity(report, style)?);
    if report.volumes.iter().any(|entry| entry.erasure.is_some()) {
        parts.push(erasures(&report.volumes, style, now)?);
    }
    if style.wide {
        parts.push(volumes(&report.volumes, style)?);
    }
    Ok(parts.join("\n"))
}

fn capacity(report: &Report, style: Style) -> Result<String> {
    let mut sums = Vec::new();
    for places in report.capacity.chunk_by(|one, next| one.class == next.class) {
        sums.extend_from_slice(places);
        if let [Capacity { class, .. }, _, ..] = places {
            let entries = report.volumes.iter().filter(|entry| entry.class == *class);
            sums.push(Capacity::of(class, Some("(all)".into()), entries));
        }
    }
    let cell = |amount: Amount| match amount.count {
        0 => "-".to_owned(),
        count => format!("{} ({count})", size(amount.bytes)),
    };
    let rows = sums.into_iter().map(|sum| {
        [
            sum.class,
            sum.node.unwrap_or_default(),
            cell(sum.free),
            cell(sum.bound),
            cell(sum.held),
            cell(sum.erasing),
            cell(sum.retained),
            cell(sum.unusable),
            size(sum.largest_free_bytes),
        ]
    });
    let header = [
        "CLASS",
        "NODE",
        "FREE",
        "BOUND",
        "HELD",
        "ERASING",
        "RETAINED",
        "UNUSABLE",
        "LARGEST-FREE",
    ];
    table(header, 8, rows, style)
}

fn erasures(entries: &[Entry], style: Style, now: Timestamp) -> Result<String> {
    let rows = entries.iter().filter_map(|entry| {
        let erasure = entry.erasure.as_ref()?;
        let progress = match (erasure.percent, erasure.files) {
            (Some(percent), _) => format!("{percent}%"),
            (None, Some(files)) => format!("{files} files"),
            (None, None) => entry.reason.clone(),
        };
        let or_unknown = |time: Option<Duration>| time.map_or("<unknown>".into(), span);
        Some([
            entry.volume.clone().or(entry.disk.clone()).unwrap_or_default(),
            entry.node.clone().unwrap_or_default(),
            size(entry.bytes),
            claim(entry),
            erasure.method.clone().unwrap_or_default(),
            progress,
            or_unknown(erasure.started_at.map(|start| duration::between(start, now))),
            or_unknown(erasure.seconds_left.map(Duration::from_secs)),
        ])
    });
    let header = ["ERASING", "NODE", "SIZE", "CLAIM", "METHOD", "PROGRESS", "RUNNING", "LEFT"];
    table(header, header.len(), rows, style)
}

fn volumes(entries: &[Entry], style: Style) -> Result<String> {
    let rows = entries.iter().map(|entry| {
        [
            entry.volume.clone().unwrap_or_default(),
            entry.class.clone(),
            entry.node.clone().unwrap_or_default(),
            size(entry.bytes),
            format!("{:?}", entry.r#use),
            entry.reason.clone(),
            claim(entry),
            entry.path.clone().unwrap_or_default(),
            entry.disk.clone().unwrap_or_default(),
        ]
    });
    let header = ["VOLUME", "CLASS", "NODE", "SIZE", "USE", "REASON", "CLAIM", "PATH", "DISK"];
    table(header, header.len(), rows, style)
}

fn claim(entry: &Entry) -> String {
    entry.claim.as_ref().map(ClaimRef::key).unwrap_or_default()
}
