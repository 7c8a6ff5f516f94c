//! The report as text, the urgent part first.

use std::time::Duration;

use anyhow::Result;
use holystone_admin::status::{Amount, Capacity, ClassSummary, Entry, Pool, Report, Unattended};
use holystone_admin::text::{count, size, some_of};
use holystone_api::duration;
use holystone_api::kubernetes::ClaimRef;
use jiff::Timestamp;

use crate::commands::why;
use crate::output::{Ink, Style, span, table};
use crate::terminal::printable;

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
    for earlier in
        report.earlier_data.iter().take(if style.wide { usize::MAX } else { FINDINGS_SHOWN })
    {
        let warning = format!(
            "Claim {}/{} was made again, and the data of the last one is held {}. To put it back:",
            earlier.namespace,
            earlier.claim,
            earlier.how_long()
        );
        parts.push(line(Ink::Yellow, &warning) + &format!("  {}\n", printable(&earlier.command)));
    }
    if !style.wide && report.earlier_data.len() > FINDINGS_SHOWN {
        let more = report.earlier_data.len() - FINDINGS_SHOWN;
        parts.push(line(Ink::Yellow, &format!("And {more} more; -o wide shows all.")));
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
    if let Some(Unattended { volumes, released }) = report.unattended {
        let warning = format!(
            "No pod of Holystone runs, but it still guards {} ({released} released). \
             Start it again or, after an uninstall, run: holystone handback",
            count(volumes, "volume")
        );
        parts.push(line(Ink::Yellow, &warning));
    }
    let going_on = report.moves.iter().filter(|it| !stuck.contains(it));
    parts.extend(going_on.map(|finding| why::render(finding, style, now)));
    if !report.classes.is_empty() {
        parts.push(classes(&report.classes, style)?);
    }
    if !report.pools.is_empty() {
        parts.push(pools(&report.pools, style)?);
    }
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

fn classes(classes: &[ClassSummary], style: Style) -> Result<String> {
    let rows = classes.iter().map(|class| {
        let undo_period = class.undo_period.clone().unwrap_or("none".into());
        [class.name.clone(), class.reclaim_policy.clone(), undo_period]
    });
    table(["CLASS", "RECLAIM", "UNDO-PERIOD"], 3, rows, style)
}

fn pools(pools: &[Pool], style: Style) -> Result<String> {
    let rows = pools.iter().map(|pool| {
        let [whole, used, held, erasing, free] =
            [pool.size, pool.used, pool.held, pool.erasing, pool.free].map(size);
        [pool.name.clone(), pool.node.clone(), whole, used, held, erasing, free]
    });
    let header = ["POOL", "NODE", "SIZE", "USED", "HELD", "ERASING", "FREE"];
    table(header, header.len(), rows, style)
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

#[cfg(test)]
mod tests {
    use holystone_admin::status::{Erasure, Use};
    use holystone_admin::why::{Finding, Named, Verdict};
    use holystone_api::kubernetes::Volume;

    use super::*;

    fn entry(name: &str, node: &str, r#use: Use) -> Entry {
        Entry {
            class: "fast".into(),
            node: Some(node.into()),
            volume: Some(name.into()),
            disk: None,
            path: None,
            bytes: 1 << 30,
            r#use,
            reason: String::new(),
            claim: Some(ClaimRef { namespace: "db".into(), name: "one".into(), uid: "1".into() }),
            erasure: None,
            finding: Finding::new(&Named::new::<Volume>("", name), Verdict::NeedsPerson, "", ""),
        }
    }

    #[test]
    fn problems_come_first_and_a_class_is_summed_over_its_nodes() {
        let erasure = Erasure {
            method: Some("zero".into()),
            started_at: "2026-01-01T11:00:00Z".parse().ok(),
            percent: Some(42),
            seconds_left: Some(200),
            files: None,
        };
        let volumes = vec![
            Entry { erasure: Some(erasure), ..entry("e", "n1", Use::Erasing) },
            entry("f", "n2", Use::Free),
        ];
        let report = Report {
            needs_person: vec![volumes[0].finding.clone()],
            capacity: volumes
                .iter()
                .map(|it| Capacity::of("fast", it.node.clone(), [it]))
                .collect(),
            volumes,
            ..Report::default()
        };
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        let text = render(&report, Style::default(), now).unwrap();
        let rows: Vec<_> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(rows[0], "Needs a person: 1 problem");
        for expected in [
            "fast n2 1Gi (1) - - - - -",
            "fast (all) 1Gi (1) - - 1Gi (1) - -",
            "e n1 1Gi db/one zero 42% 1h 3m20s",
        ] {
            assert!(rows.iter().any(|row| row == expected), "{expected} in {rows:#?}");
        }
    }
}
