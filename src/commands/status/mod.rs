//! `holystone status`

mod text;

use std::time::{Duration, Instant};

use anyhow::Result;
use holystone_admin::status::{self, Report, Selection};
use holystone_admin::text::addressed;
use holystone_runtime::Client;
use jiff::Timestamp;

use crate::cluster::ClusterArgs;
use crate::exit::{self, Exit};
use crate::kubectl;
use crate::output::{self, Format, OutputArgs};
use crate::scope::NamespaceArgs;
use crate::terminal::note;

const REFRESH: Duration = Duration::from_secs(2);
/// On a large or struggling cluster, `--watch` rests this many times as long as it read.
const REST: u32 = 5;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "Exit code: 0 if nothing needs an admin, else 3.")]
pub struct Args {
    /// Only this StorageClass
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Only this node
    #[arg(long, value_name = "NAME", conflicts_with = "selector")]
    node: Option<String>,
    /// Only nodes with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    namespace: NamespaceArgs,
    /// Keep the report up to date until interrupted
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.cluster.connect().await?;
    let report = args.read(&client).await?;
    if args.watch {
        return args.follow(&client, report).await;
    }
    output::print(&args.render(&report)?)?;
    Ok(match (report.needs_person.is_empty(), report.warnings.is_empty()) {
        (false, _) => Exit::NeedsPerson,
        (true, false) => Exit::Failure,
        (true, true) => Exit::Success,
    })
}

impl Args {
    async fn read(&self, client: &Client) -> Result<Report> {
        let selection = Selection {
            namespace: self.namespace.or("").to_owned(),
            class: self.class.clone(),
            node: self.node.clone(),
            node_labels: self.selector.clone(),
        };
        let mut report = status::read(client, &selection).await?;
        let flags = self.cluster.flags();
        for finding in report.needs_person.iter_mut().chain(&mut report.moves) {
            finding.address(kubectl::own_name(), &flags);
        }
        for earlier in &mut report.earlier_data {
            earlier.command = addressed(&earlier.command, kubectl::own_name(), &flags);
        }
        Ok(report)
    }

    fn render(&self, report: &Report) -> Result<String> {
        self.output.render(report, |style| text::render(report, style, Timestamp::now()))
    }

    /// Reads afresh rather than watching, so that a lost connection is not mistaken for a cluster with no changes.
    async fn follow(&self, client: &Client, first: Report) -> Result<Exit> {
        let is_text = matches!(self.output.output, None | Some(Format::Wide));
        let redraws = is_text && output::is_screen();
        let (mut latest, mut shown, mut rest) = (Ok(first), None, REFRESH);
        loop {
            let now = Timestamp::now();
            match &latest {
                Ok(report) if redraws || shown.as_ref() != Some(&latest) => {
                    let heading = match self.output.output {
                        Some(Format::Json) => String::new(),
                        Some(Format::Yaml) => "---\n".into(),
                        _ if redraws => format!("{CLEAR_SCREEN}{now:.0}\n"),
                        _ => format!("--- {now:.0}\n"),
                    };
                    if !output::print(&(heading + &self.render(report)?))? {
                        return Ok(Exit::Success);
                    }
                }
                Err(cause) if !matches!(shown, Some(Err(_))) => {
                    note(&format!("error: out of date since {now:.0}, trying again: {cause}"));
                }
                _ => {}
            }
            shown = Some(latest);
            tokio::time::sleep(rest).await;
            let started = Instant::now();
            latest = self.read(client).await.map_err(|error| exit::explain(&error).1);
            rest = (started.elapsed() * REST).clamp(REFRESH, Duration::from_secs(30));
        }
    }
}
