//! `holystone move` and `holystone drain`

use std::cell::RefCell;
use std::io::{IsTerminal, stderr};

use anyhow::{Result, ensure};
use holystone_admin::drain::Drain;
use holystone_admin::text::size;
use holystone_admin::{Person, moves};
use holystone_api::moves::{MoveSpec, VolumeMove};
use holystone_api::quantity;
use indicatif::{ProgressBar, ProgressStyle};

use crate::cluster::ClusterArgs;
use crate::exit::Exit;
use crate::kubectl::bare_name;
use crate::terminal::{Terminal, note, printable, say};

#[derive(clap::Args)]
pub struct MoveArgs {
    /// A pod, for all its local volumes; or pvc/NAME, which can be given several times
    #[arg(value_name = "POD|pvc/NAME", required = true)]
    objects: Vec<String>,
    /// Their namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The size of each new filesystem [default: that of the old one]
    #[arg(long, value_name = "SIZE", value_parser = quantity::parse)]
    size: Option<u64>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 the machine can leave, 4 it still has held or retained data, 3 it has other data."
)]
pub struct DrainArgs {
    /// The node that is to leave
    node: String,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
struct CommonArgs {
    /// The node to move to [default: another one where the pod can run and the data fits]
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
    /// The StorageClass of the new volumes [default: that of the old ones]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Copy at most this many bytes a second, such as 100Mi
    #[arg(long, value_name = "SIZE", value_parser = quantity::parse)]
    bandwidth: Option<u64>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl CommonArgs {
    fn spec(&self) -> MoveSpec {
        MoveSpec {
            to: self.to.clone(),
            class: self.class.clone(),
            bandwidth: self.bandwidth,
            ..MoveSpec::default()
        }
    }

    /// Shows the plan. Returns whether to go on.
    fn confirm(&self, preview: &[String]) -> Result<bool> {
        preview.iter().try_for_each(|line| say(line))?;
        if self.dry_run {
            say("Dry run: nothing was changed.")?;
            return Ok(false);
        }
        ensure!(Terminal { yes: self.yes }.agrees("Go ahead?")?, "nothing was changed");
        Ok(true)
    }
}

pub async fn run(args: MoveArgs) -> Result<()> {
    let client = args.common.cluster.connect().await?;
    let namespace = args.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    let mut claims = Vec::new();
    for object in &args.objects {
        match object.split_once('/') {
            Some(("pvc" | "persistentvolumeclaim", name)) => {
                claims.push(bare_name(name, &[])?.to_owned())
            }
            _ => claims.extend(
                moves::claims_of_pod(&client, &namespace, bare_name(object, &["pod", "po"])?)
                    .await?,
            ),
        }
    }
    let spec = MoveSpec { namespace, claims, size: args.size, ..args.common.spec() };
    if !args.common.confirm(&moves::preview(&client, &spec).await?)? {
        return Ok(());
    }
    let name = moves::start(&client, &spec).await?;
    note(&format!(
        "It goes on if you close this command. To cancel it, run: kubectl delete volumemove {name}"
    ));
    let progress = Progress::new()?;
    let done = moves::follow(&client, &name, &|current| progress.show(current)).await?;
    Ok(say(&format!("Moved {} to {}.", spec.claims.join(", "), done.status.target_node))?)
}

pub async fn drain(args: DrainArgs) -> Result<Exit> {
    let (client, node) =
        (args.common.cluster.connect().await?, bare_name(&args.node, &["node", "no"])?);
    ensure!(args.common.to.as_deref() != Some(node), "--to names the node that is drained");
    let drain = Drain::read(&client, node, &args.common.spec()).await?;
    if !args.common.confirm(&drain.preview)? {
        return Ok(Exit::Success);
    }
    let (progress, terminal) = (Progress::new()?, Terminal { yes: args.common.yes });
    drain.carry_out(&client, &terminal, &|current| progress.show(current)).await?;
    Ok(drain.conclude(&client, &terminal).await?.into())
}

/// A bar on a terminal, and elsewhere a line for each change.
struct Progress {
    style: ProgressStyle,
    bar: RefCell<Option<ProgressBar>>,
    last_line: RefCell<String>,
}

impl Progress {
    fn new() -> Result<Self> {
        Ok(Self {
            style: ProgressStyle::with_template("{bar:24} {wide_msg}")?,
            bar: RefCell::default(),
            last_line: RefCell::default(),
        })
    }

    fn show(&self, current: &VolumeMove) {
        let (status, line) = (&current.status, moves::describe(current));
        if status.stage.has_ended() {
            self.bar.take().inspect(ProgressBar::finish_and_clear);
        } else if stderr().is_terminal() {
            // Only what a volume holds is sent, and that is not known beforehand.
            let most = status.volumes.iter().fold(0, |sum: u64, it| sum.saturating_add(it.bytes));
            let mut bar = self.bar.borrow_mut();
            let bar =
                bar.get_or_insert_with(|| ProgressBar::no_length().with_style(self.style.clone()));
            bar.set_length(most);
            bar.set_position(if status.target.copied.is_some() {
                most
            } else {
                status.target.bytes
            });
            bar.set_message(printable(&format!(
                "{} of at most {}: {line}",
                size(status.target.bytes),
                size(most)
            )));
        } else if self.last_line.replace(line.clone()) != line {
            note(&format!("{}: {line}", current.metadata.name));
        }
    }
}
