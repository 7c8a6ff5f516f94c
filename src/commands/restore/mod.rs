//! `holystone restore`

mod list;

use anyhow::{Result, ensure};
use holystone_controllers::restore::{Catalogue, Restorer};
use jiff::Timestamp;

use crate::choice::{self, ChoiceArgs};
use crate::cluster::ClusterArgs;
use crate::kubectl::bare_name;
use crate::moment;
use crate::terminal::Terminal;

#[derive(clap::Args)]
// Here --as names the claim.
#[command(mut_arg("as_user", |flag| flag.visible_alias(None)))]
pub struct Args {
    /// The deleted claims
    #[arg(value_name = "CLAIM", required_unless_present_any = ["all", "list", "swap", choice::GROUP], conflicts_with_all = ["all", "list", choice::GROUP])]
    claims: Vec<String>,
    /// The claim's namespace [default: the context's, or all for --list]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show what can be restored, and until when
    #[arg(long, conflicts_with_all = ["all", "swap"])]
    list: bool,
    /// Restore every deleted claim of the namespace
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    choice: ChoiceArgs,
    /// Put the old data in place of the claims that have these names now, and restart their pods. With no claim,
    /// finish an interrupted swap
    #[arg(long)]
    swap: bool,
    /// With --swap: give an interrupted swap up. Its volumes stay held
    #[arg(long, requires = "swap", conflicts_with_all = ["claims", "all", choice::GROUP])]
    cancel: bool,
    /// Only claims that were deleted then or later: 36h or 7d ago, a UTC date, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment::since)]
    since: Option<Timestamp>,
    /// Give the restored claim this name. To act as another user, see --as-user
    #[arg(long = "as", value_name = "NAME", conflicts_with_all = ["all", "list", "swap"])]
    new_name: Option<String>,
    /// Restore from this volume, if claims of one name have left several
    #[arg(long, value_name = "PV", conflicts_with_all = ["all", "list"])]
    volume: Option<String>,
    /// Do not ask before restoring into a recreated namespace, rescuing a Terminating claim, or swapping
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let names = args.claims.iter().map(|claim| bare_name(claim, &["pvc", "persistentvolumeclaim"]));
    let names = names.collect::<Result<Vec<_>>>()?;
    let volume = args.volume.as_deref();
    ensure!(
        names.len() == 1 || (volume.is_none() && args.new_name.is_none()),
        "--volume and --as go with exactly one claim"
    );
    let client = args.cluster.connect().await?;
    let terminal = Terminal { yes: args.yes };
    let mut catalogue = Catalogue::read(&client, &terminal).await?.since(args.since);
    let choice = args.choice.choice();
    if let Some(choice) = &choice {
        catalogue = catalogue.only(choice.released_volumes(&client, true, &terminal).await?);
    }
    if args.list {
        return list::print(&catalogue, args.namespace.as_deref());
    }
    let namespace = args.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let mut restorer = Restorer::new(client, catalogue, &namespace, &terminal);
    match (args.swap, &names[..]) {
        (true, []) if args.all || choice.is_some() => restorer.swap_all().await,
        (true, []) => {
            let had_one = if args.cancel {
                restorer.cancel_swap().await?
            } else {
                restorer.finish_swap().await?
            };
            ensure!(
                had_one,
                "namespace {namespace} has no unfinished swap; name claims, or pass --all"
            );
            Ok(())
        }
        (true, _) => restorer.swap(&names, volume).await,
        (false, []) => restorer.all().await,
        (false, [name]) => {
            restorer.one(name, args.new_name.as_deref().unwrap_or(name), volume).await
        }
        (false, _) => restorer.each(&names).await,
    }
}
