//! `holystone erase`

mod node_folder;
mod progress;
mod unused;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use holystone_erase::{
    Action, Bandwidth, Check, Cleaner, Control, Disk, Error, Kind, Method, Outcome, Report,
    Request, RootAttributes, Verification,
};
use indicatif::{HumanBytes, HumanCount};

use self::progress::note;
use crate::terminal::{confirm, say};

const DEVICE_VARIABLE: &str = "LOCAL_PV_BLKDEVICE";
const FOLDER_VARIABLE: &str = "LOCAL_PV_FILESYSTEM";

#[derive(clap::Args)]
pub struct Args {
    /// The folder or block device [default: $LOCAL_PV_BLKDEVICE or $LOCAL_PV_FILESYSTEM]
    path: Option<PathBuf>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// How to erase a device: zero, discard, shred, shred:PASSES or signatures
    #[arg(long, default_value_t, conflicts_with = "command")]
    method: Method,
    /// How much of a device to read back: sampled or full
    #[arg(long, default_value_t)]
    verify: Verification,
    /// Make the checks and say what would be done, but change nothing
    #[arg(long, conflicts_with = "report_file")]
    dry_run: bool,
    /// How to print the outcome
    #[arg(long, short, value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Refuse any disk but this one; --dry-run shows a disk's identity
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
    /// Give the emptied folder this owner, mode, flags and extended attributes
    #[arg(long, value_name = "JSON", value_parser = parse_root_attributes)]
    root_attributes: Option<RootAttributes>,
    /// Limit reading and writing; 0 is no limit
    #[arg(long, value_name = "BYTES_PER_SECOND", default_value_t)]
    bandwidth: u64,
    /// Work at idle I/O priority
    #[arg(long)]
    idle_priority: bool,
    /// Write zeros even if the device could do that itself
    #[arg(long)]
    no_offload: bool,
    /// Also write the outcome here, as JSON of under 4096 bytes
    #[arg(long, value_name = "FILE")]
    report_file: Option<PathBuf>,
    /// Erase a device with this command, which finds it in $LOCAL_PV_BLKDEVICE
    #[arg(last = true)]
    command: Vec<String>,
    /// The node's /proc, for the checks below
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/proc",
        help_heading = "On a Kubernetes node"
    )]
    node_proc: PathBuf,
    #[command(flatten)]
    unused: unused::Args,
    #[command(flatten)]
    node_folder: node_folder::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn parse_root_attributes(json: &str) -> serde_json::Result<RootAttributes> {
    serde_json::from_str(json)
}

pub fn run(args: Args) -> Result<()> {
    // First of all, so that an earlier run's success cannot pass for this one's.
    let create = |path| File::create(path).with_context(|| format!("cannot create {path:?}"));
    let report_file = args.report_file.as_ref().map(create).transpose()?;
    let (path, variable) = args.target()?;
    let mut request = args.request()?;
    let control = Control::new(Bandwidth::new(args.bandwidth));

    unused::wait(&args.unused, &args.node_proc)?;
    let planned = node_folder::check(&args.node_folder, &args.node_proc, &path)
        .and_then(|()| holystone_erase::plan(&path, &request))
        .and_then(|disk| fitting(disk, variable));
    let result = match planned {
        Ok(disk) if args.dry_run => return print_plan(&disk, &request, args.output),
        Ok(disk) => {
            let plan = describe_plan(&disk, &request);
            if args.yes {
                note(&format!("About to {plan}."));
            } else if !confirm(&format!("About to {plan}. This cannot be undone. Go ahead?"))? {
                bail!("nothing was erased");
            }
            // The path may lead elsewhere by the time the question is answered.
            request.identity = Some(disk.identity.id);
            progress::watch(&control, || holystone_erase::erase(&path, &request, &control))?
        }
        Err(refusal) => Err(refusal),
    };

    let outcome = Outcome::new(&result, &control);
    let saved =
        report_file.map(|mut file| file.write_all(outcome.to_termination_message().as_bytes()));
    let printed = print_outcome(&outcome, args.output);
    // The erasure's own error comes first: a closed pipe would be taken for success.
    match result {
        Err(error) if control.progress().destroyed => bail!("{error}; the disk is partly erased"),
        result => result?,
    };
    saved.transpose().context("the disk is erased, but the report file cannot be written")?;
    printed
}

impl Args {
    /// The path, and the variable that it came from.
    fn target(&self) -> Result<(PathBuf, Option<&'static str>)> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        Ok(match (&self.path, variable(DEVICE_VARIABLE), variable(FOLDER_VARIABLE)) {
            (Some(path), ..) => (path.clone(), None),
            (None, Some(path), None) => (path.into(), Some(DEVICE_VARIABLE)),
            (None, None, Some(path)) => (path.into(), Some(FOLDER_VARIABLE)),
            _ => {
                bail!("give a PATH, or set exactly one of {DEVICE_VARIABLE} and {FOLDER_VARIABLE}")
            }
        })
    }

    fn request(&self) -> Result<Request> {
        let cleaner = match &self.command[..] {
            [] => Cleaner { method: self.method.clone(), idle_priority: false },
            command => Cleaner::from_command(command)?,
        };
        Ok(Request {
            identity: self.identity.clone(),
            method: cleaner.method,
            verification: self.verify,
            root_attributes: self.root_attributes.clone(),
            resume_from: None,
            idle_priority: self.idle_priority || cleaner.idle_priority,
            no_offload: self.no_offload,
        })
    }
}

/// Each variable stands for one kind of disk.
fn fitting(disk: Disk, variable: Option<&str>) -> holystone_erase::Result<Disk> {
    let reason = match (variable, disk.kind == Kind::Device) {
        (Some(DEVICE_VARIABLE), false) => "is not a block device",
        (Some(FOLDER_VARIABLE), true) => "is not a folder",
        _ => return Ok(disk),
    };
    Err(Error::Unsuitable { path: disk.resolved_path, reason })
}

/// Words that follow "about to" or "would".
fn describe_plan(disk: &Disk, request: &Request) -> String {
    let (path, identity, size) = (&disk.resolved_path, &disk.identity, HumanBytes(disk.size));
    let weak = if identity.strong { "" } else { "weak " };
    let identity = format!("{weak}identity {identity}");
    match (disk.kind, &request.method) {
        (Kind::Device, Method::Command(argv)) => {
            format!("run {argv:?} on {path:?} ({size}, {identity})")
        }
        (Kind::Device, method) => format!("erase {path:?} ({size}, {identity}) by {method}"),
        (_, Method::Zero) => format!("remove everything in {path:?} ({identity})"),
        _ => format!("remove everything in {path:?} ({identity}); methods apply only to devices"),
    }
}

fn print_plan(disk: &Disk, request: &Request, format: Format) -> Result<()> {
    if format == Format::Text {
        return Ok(say(&format!("Would {}.", describe_plan(disk, request)))?);
    }
    let is_device = disk.kind == Kind::Device;
    print_json(&serde_json::json!({
        "outcome": "planned",
        "path": disk.resolved_path.to_string_lossy(),
        "kind": disk.kind,
        "size": disk.size,
        "identity": disk.identity,
        "method": if is_device { request.method.to_string() } else { Action::Remove.to_string() },
        "rootAttributes": (!is_device).then(|| RootAttributes::capture(&disk.resolved_path)).transpose()?,
    }))
}

/// Not through `say`, whose escapes are not JSON's.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

fn print_outcome(outcome: &Outcome, format: Format) -> Result<()> {
    let (Outcome::Erased(Report { output, .. })
    | Outcome::Failed(holystone_erase::Failure { output, .. })) = outcome;
    match (format, outcome) {
        (Format::Json, _) => print_json(outcome),
        (Format::Text, _) => {
            output.lines().for_each(note);
            let Outcome::Erased(report) = outcome else { return Ok(()) };
            Ok(say(&describe_report(report))?)
        }
    }
}

fn describe_report(report: &Report) -> String {
    let done = match report.action {
        Action::Remove => format!("Removed {} files and folders", HumanCount(report.files)),
        Action::Command => "The cleaner command succeeded".to_owned(),
        action => format!("Erased {} by {action}", HumanBytes(report.bytes)),
    };
    let fallback = report.fallback.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let check = match report.check {
        Check::Empty => "the folder is empty",
        Check::Sampled => "both ends and samples read as zeros",
        Check::Full => "every byte reads as zero",
        Check::Signatures => "they read as zeros",
        Check::None => "nothing was read back",
    };
    let warning = if report.data_may_remain { " Data may remain on the device." } else { "" };
    format!("{done}{fallback}; {check}.{warning}")
}
