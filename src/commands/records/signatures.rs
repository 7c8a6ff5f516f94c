//! `holystone records verify` and `holystone records export`

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use holystone_admin::text::{count, some_of};
use holystone_ledger::bundle::{self, Entry};
use holystone_ledger::{Audit, Findings, gather};

use super::Filter;
use crate::cluster::ClusterArgs;
use crate::exit::Exit;
use crate::output::{self, OutputArgs, Style};
use crate::terminal::{note, printable};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Exports to read together, in place of the cluster; - is stdin
    #[arg(value_name = "BUNDLE")]
    bundles: Vec<PathBuf>,
    /// An earlier export that you trust: its chains must go on unchanged, under the same keys
    #[arg(long, value_name = "BUNDLE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    /// A spreadsheet has no signatures
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value_t = Format::Bundle)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Bundle,
    Csv,
}

pub async fn verify(args: VerifyArgs, cluster: &ClusterArgs) -> Result<Exit> {
    let mut audit = Audit::default();
    if let Some(earlier) = &args.against {
        read(earlier, |entry| audit.compare_with(&entry))?;
    }
    for bundle in &args.bundles {
        read(bundle, |entry| audit.add(&entry))?;
    }
    if args.bundles.is_empty() {
        gather(&cluster.connect().await?, &mut audit, |_| ()).await?;
    }
    let findings = audit.finish();
    output::print(&args.output.render(&findings, |style| text(&findings, style))?)?;
    Ok(exit(&findings))
}

pub async fn export(args: ExportArgs, cluster: &ClusterArgs) -> Result<Exit> {
    if args.output == Format::Csv {
        return super::list(cluster, &Filter::default(), Some(super::Format::Csv))
            .await
            .map(|()| Exit::Success);
    }
    let (client, mut audit) = (cluster.connect().await?, Audit::default());
    let (mut output, mut written) = (BufWriter::new(io::stdout()), Ok(()));
    let keep = |entry: &Entry| {
        if written.is_ok() {
            written = bundle::write(&mut output, entry);
        }
    };
    gather(&client, &mut audit, keep).await?;
    written.and_then(|()| bundle::end(&mut output, client.clock.now()))?;
    // A bundle has only what was signed, so an edit beside that would go unseen.
    let findings = audit.finish();
    text(&findings, Style::default())?.lines().for_each(note);
    Ok(exit(&findings))
}

fn read(path: &Path, visit: impl FnMut(Entry)) -> Result<()> {
    let result = match path.to_str() {
        Some("-") => bundle::read(io::stdin().lock(), visit),
        _ => File::open(path).and_then(|file| bundle::read(BufReader::new(file), visit)),
    };
    result.with_context(|| format!("cannot read {path:?}"))
}

fn exit(findings: &Findings) -> Exit {
    if findings.problems.is_empty() { Exit::Success } else { Exit::NeedsPerson }
}

fn text(findings: &Findings, style: Style) -> Result<String> {
    let Findings { verified, chains, pruned, unsigned, problems, warnings } = findings;
    let rows = problems
        .iter()
        .map(|it| [format!("{:?}", it.trouble), it.name.clone(), it.message.clone()]);
    let table = match problems.is_empty() {
        true => String::new(),
        false => output::table(["PROBLEM", "RECORD OR CHAIN", "MESSAGE"], 3, rows, style)? + "\n",
    };
    let mut lines: Vec<_> = warnings.iter().map(|warning| format!("Warning: {warning}.")).collect();
    if !unsigned.is_empty() {
        lines.push(format!(
            "Unsigned, from before signing: {} ({}).",
            count(unsigned.len(), "record"),
            some_of(unsigned)
        ));
    }
    let [verified, chains, problems] =
        [(*verified, "signed record"), (*chains, "chain"), (problems.len(), "problem")]
            .map(|(number, noun)| count(number, noun));
    lines.push(format!("{verified} in {chains}, {pruned} pruned, {problems}."));
    Ok(lines.iter().fold(table, |text, line| text + &printable(line) + "\n"))
}
