//! `holystone restore`

mod list;

use anyhow::{Result, ensure};
use holystone_controllers::restore::{Catalogue, Restorer};

use crate::cluster::ClusterArgs;
use crate::terminal::Terminal;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["claim", "all", "list"]))]
pub struct Args {
    /// The deleted claim
    claim: Option<String>,
    /// The claim's namespace [default: the context's, or all for --list]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show what can be restored, and until when
    #[arg(long)]
    list: bool,
    /// Restore every deleted claim of the namespace
    #[arg(long)]
    all: bool,
    /// Give the restored claim this name
    #[arg(long = "as", value_name = "NAME", conflicts_with_all = ["all", "list"])]
    new_name: Option<String>,
    /// Restore from this volume, if claims of one name have left several
    #[arg(long, value_name = "PV", conflicts_with_all = ["all", "list"])]
    volume: Option<String>,
    /// Do not ask before restoring into a recreated namespace, or rescuing a Terminating claim
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let terminal = Terminal { yes: args.yes };
    let catalogue = Catalogue::read(&client, &terminal).await?;
    if args.list {
        return list::print(&catalogue, args.namespace.as_deref());
    }
    let namespace = args.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let mut restorer = Restorer::new(client, catalogue, &namespace, &terminal);
    match &args.claim {
        Some(claim) => {
            let claim = bare_name(claim, &["pvc", "persistentvolumeclaim"])?;
            restorer
                .one(claim, args.new_name.as_deref().unwrap_or(claim), args.volume.as_deref())
                .await
        }
        None => restorer.all().await,
    }
}

/// A name without the `kind/` that kubectl prints before it.
pub(super) fn bare_name<'a>(text: &'a str, kinds: &[&str]) -> Result<&'a str> {
    let name = match text.split_once('/') {
        Some((kind, name)) if kinds.contains(&kind) => name,
        _ => text,
    };
    ensure!(!name.is_empty() && !name.contains('/'), "{text:?} is not a name");
    Ok(name)
}
