//! `holystone why`

mod render;

use anyhow::Result;
use clap::CommandFactory;
use holystone_admin::text::some_of;
use holystone_admin::why;

pub use self::render::render;
use crate::cluster::ClusterArgs;
use crate::exit::Exit;
use crate::output::{self, OutputArgs};
use crate::scope::NamespaceArgs;
use crate::terminal::{note, printable};
use crate::{Cli, kubectl};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 fine, 3 needs an admin, 4 goes on by itself or is kept on purpose."
)]
pub struct Args {
    /// pv/NAME, pvc/NAME, pod/NAME, sts/NAME, disk/NAME, node/NAME or move/NAME; a kind alone means all of that kind
    #[arg(value_name = "KIND/NAME", required = true)]
    objects: Vec<String>,
    #[command(flatten)]
    namespace: NamespaceArgs,
    /// Only objects with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let targets = why::parse(&args.objects).unwrap_or_else(|error| {
        let message = printable(&error.to_string()) + "\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
            .with_cmd(&Cli::command())
            .exit()
    });
    let client = args.cluster.connect().await?;
    let namespace = args.namespace.or(client.default_namespace());
    let mut report = why::explain(&client, &targets, namespace, args.selector.as_deref()).await?;
    let flags = args.cluster.flags();
    report.items.iter_mut().for_each(|finding| finding.address(kubectl::own_name(), &flags));
    output::print(&args.output.render(&report, |style| {
        if !report.warnings.is_empty() {
            note(&format!("warning: not everything was seen: {}", some_of(&report.warnings)));
        }
        if report.items.is_empty() {
            note("No objects found.");
        }
        let texts = report.items.iter().map(|finding| render(finding, style, report.read_at));
        Ok(texts.collect::<Vec<_>>().join("\n"))
    })?)?;
    Ok(report.verdict.into())
}
