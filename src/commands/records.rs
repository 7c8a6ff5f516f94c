//! `holystone records`

mod csv;
mod remaining;
mod signatures;

use anyhow::{Context, Result, ensure};
use holystone_admin::text::size;
use holystone_api::kubernetes::ClaimRef;
use holystone_api::record::{FullRecord, FullSpec, Level, Outcome, RecordSpec};
use holystone_api::{duration, names};
use holystone_runtime::Query;
use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::ClusterArgs;
use crate::exit::Exit;
use crate::moment;
use crate::output::{self, OutputArgs, Style};
use crate::scope::NamespaceArgs;
use crate::terminal::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
    /// Say where the data of a namespace, or of its --claim, may still be
    #[arg(long, requires = "namespace", conflicts_with_all = ["node", "volume", "since", "until", "selector", "all_namespaces"])]
    remaining: bool,
    /// With --remaining, the least level that counts as erased [default: Unmapped]
    #[arg(long, requires = "remaining", value_parser = remaining::level)]
    level: Option<Level>,
    /// Show more, or write for a program or a spreadsheet
    #[arg(long, short, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find records that were edited, removed or forged, in the cluster or in exports
    Verify(signatures::VerifyArgs),
    /// Write all records to stdout, as a bundle that can be verified with no cluster
    Export(signatures::ExportArgs),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
}

/// `None` for a spreadsheet.
fn common_format(format: Option<Format>) -> Option<OutputArgs> {
    let output = match format {
        None => None,
        Some(Format::Wide) => Some(output::Format::Wide),
        Some(Format::Json) => Some(output::Format::Json),
        Some(Format::Yaml) => Some(output::Format::Yaml),
        Some(Format::Csv) => return None,
    };
    Some(OutputArgs { output })
}

#[derive(Default, PartialEq, clap::Args)]
struct Filter {
    /// Only the data of this claim, by name, NAMESPACE/NAME or UID
    #[arg(long)]
    claim: Option<String>,
    /// Only on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only this PV or LocalDisk
    #[arg(long, value_name = "NAME")]
    volume: Option<String>,
    /// Only those that ended then or later: 36h or 7d ago, a UTC date, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment::since)]
    since: Option<Timestamp>,
    /// Only those that ended then or earlier; a date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = moment::until)]
    until: Option<Timestamp>,
    #[command(flatten)]
    namespace: NamespaceArgs,
    /// Only records with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
}

impl Filter {
    fn admits_claim(&self, claim: Option<&ClaimRef>) -> bool {
        let namespace = self.namespace.or("");
        let is_claim = |wanted: &String| {
            claim.is_some_and(|claim| [&claim.name, &claim.key(), &claim.uid].contains(&wanted))
        };
        self.claim.as_ref().is_none_or(is_claim)
            && (namespace.is_empty() || claim.is_some_and(|claim| claim.namespace == namespace))
    }

    fn admits(&self, record: &RecordSpec) -> bool {
        self.admits_claim(record.claim.as_ref())
            && (self.node.is_none() || self.node == record.node)
            && (self.volume.is_none()
                || [&record.persistent_volume, &record.disk].contains(&&self.volume))
            && self.since.is_none_or(|since| since <= record.finished_at)
            && self.until.is_none_or(|until| record.finished_at <= until)
    }
}

#[derive(Serialize)]
struct Report {
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    name: String,
    #[serde(flatten)]
    record: FullSpec,
    /// It has a signature. Only `records verify` checks that.
    signed: bool,
}

impl Item {
    fn of(FullRecord { metadata, spec: mut record, .. }: FullRecord) -> Self {
        record.details.level = Some(record.level());
        Self {
            signed: metadata.annotation(names::SIGNATURE).is_some(),
            name: metadata.name,
            record,
        }
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let Args { action, filter, remaining, level, output, cluster } = args;
    ensure!(
        action.is_none() || (filter == Filter::default() && output.is_none()),
        "verify and export take all records, as a chain can only be checked whole; give them no filter, and put -o after them"
    );
    match action {
        Some(Action::Verify(args)) => signatures::verify(args, &cluster).await,
        Some(Action::Export(args)) => signatures::export(args, &cluster).await,
        None if remaining => {
            remaining::run(&cluster.connect().await?, &filter, level, output).await
        }
        None => list(&cluster, &filter, output).await.map(|()| Exit::Success),
    }
}

async fn list(cluster: &ClusterArgs, filter: &Filter, format: Option<Format>) -> Result<()> {
    ensure!(
        filter.since.zip(filter.until).is_none_or(|(since, until)| since <= until),
        "--since is later than --until, so no record can match"
    );
    let query = Query { labels: filter.selector.clone().unwrap_or_default(), ..Query::default() };
    let listing = cluster.connect().await?.list_known::<FullRecord>(&query).await?;
    let admitted = listing.objects.into_iter().filter(|record| filter.admits(&record.spec.base));
    let mut items: Vec<_> = admitted.map(Item::of).collect();
    items.sort_by_key(|item| item.record.base.finished_at);
    let report = Report { items };
    output::print(&match common_format(format) {
        Some(output) => output.render(&report, |style| table(&report.items, style))?,
        None => csv::of(&csv::RECORDS, &report.items)?,
    })?;
    // An auditor must not take a list with gaps for the whole.
    listing.unknown.into_iter().next().map_or(Ok(()), Err).context("the list is incomplete")
}

fn table(items: &[Item], style: Style) -> Result<String> {
    if items.is_empty() {
        note("No records found.");
        return Ok(String::new());
    }
    let header = [
        "FINISHED", "NODE", "CLAIM", "VOLUME", "METHOD", "CHECK", "OUTCOME", "DATA", "LEVEL",
        "TOOK", "BYTES", "PATH", "IDENTITY", "SERIAL", "CAUSE", "BY", "NAME", "MESSAGE",
    ];
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let rows = items.iter().map(|Item { name, record: full, .. }| {
        let (record, details) = (&full.base, &full.details);
        [
            format!("{:.0}", record.finished_at),
            text(&record.node),
            record.claim.as_ref().map(ClaimRef::key).unwrap_or_default(),
            text(&record.persistent_volume.clone().or(record.disk.clone())),
            text(&record.method),
            text(&record.check),
            format!("{:?}", record.outcome),
            what_is_left(record).to_owned(),
            format!("{:?}", full.level()),
            output::span(duration::between(record.started_at, record.finished_at)),
            record.bytes.map(size).unwrap_or_default(),
            text(&record.path),
            text(&record.identity),
            text(&details.serial),
            text(&details.cause),
            text(&details.requested_by),
            name.clone(),
            text(&record.message),
        ]
    });
    output::table(header, 9, rows, style)
}

/// Claims no more than the record does.
fn what_is_left(record: &RecordSpec) -> &'static str {
    match (record.outcome, record.data_may_remain) {
        (Outcome::Erased, Some(false)) => "removed",
        (Outcome::Erased, None) => "unknown",
        _ => "may-remain",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_erasure_reads_as_removed() {
        let left = |outcome, data_may_remain| {
            let record = RecordSpec::new(outcome, Timestamp::MIN, Timestamp::MIN);
            what_is_left(&RecordSpec { data_may_remain, ..record })
        };
        assert_eq!(left(Outcome::Erased, Some(false)), "removed");
        assert_eq!(left(Outcome::Erased, Some(true)), "may-remain");
        assert_eq!(left(Outcome::Failed, Some(false)), "may-remain");
    }
}
