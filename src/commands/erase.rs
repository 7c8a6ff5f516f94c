//! `holystone erase`

mod progress;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use holystone_erase::{
    Action, Bandwidth, Check, Control, Disk, Kind, Method, Outcome, Report, RootAttributes,
};
use holystone_node::{Account, Approved, Invocation, Stated};
use indicatif::{HumanBytes, HumanCount};

use crate::terminal::{confirm, note, say};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Make the checks and say what would be done, but change nothing
    #[arg(long, conflicts_with = "report_file")]
    dry_run: bool,
    /// How to print the outcome
    #[arg(long, short, value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Also write the outcome here, as JSON of under 4096 bytes
    #[arg(long, value_name = "FILE")]
    report_file: Option<PathBuf>,
    #[command(flatten)]
    invocation: Invocation,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    // First of all, so that an earlier run's success cannot pass for this one's.
    let create = |path| File::create(path).with_context(|| format!("cannot create {path:?}"));
    let report_file = args.report_file.as_ref().map(create).transpose()?;

    let planned =
        args.invocation.approve(&note).and_then(|mut approved| Ok((approved.plan()?, approved)));
    if let Ok((_, approved)) = &planned
        && let Some(caution) = approved.caution()
    {
        note(&format!("Warning: {caution}."));
    }
    let account = match planned {
        Ok((disk, approved)) if args.dry_run => {
            return print_plan(&disk, &approved, args.output);
        }
        Ok((disk, approved)) => {
            let plan = describe_plan(&disk, &approved);
            if args.yes {
                note(&format!("About to {plan}."));
            } else if !confirm(&format!("About to {plan}. This cannot be undone. Go ahead?"))? {
                bail!("nothing was erased");
            }
            let control = Control::new(Bandwidth::new(args.invocation.bandwidth));
            progress::watch(&control, || approved.erase(&control))?
        }
        Err(refusal) => refusal.into(),
    };

    let saved =
        report_file.map(|mut file| file.write_all(account.to_termination_message().as_bytes()));
    let printed = print_account(&account, args.output);
    // The erasure's own error comes first: a closed pipe would be taken for success.
    if let Outcome::Failed(failure) = account.outcome {
        let damage = if failure.destroyed { "; the disk is partly erased" } else { "" };
        bail!("{}{damage}", failure.message);
    }
    saved.transpose().context("the disk is erased, but the report file cannot be written")?;
    printed
}

/// Words that follow "about to" or "would".
fn describe_plan(disk: &Disk, approved: &Approved) -> String {
    let (path, identity, size) = (&disk.resolved_path, &disk.identity, HumanBytes(disk.size));
    let weak = if identity.strong { "" } else { "weak " };
    let identity = format!("{weak}identity {identity}");
    let free_space = approved.options.free_space.map(|how| format!(", and {how} its free space"));
    let remove =
        format!("remove everything in {path:?} ({identity}){}", free_space.unwrap_or_default());
    match (disk.kind, &approved.request.method) {
        (Kind::Device, Method::Command(argv)) => {
            format!("run {argv:?} on {path:?} ({size}, {identity})")
        }
        (Kind::Device, _) => format!("erase {path:?} ({size}, {identity}) by {}", method(approved)),
        (_, Method::Zero) => remove,
        _ => format!("{remove}; methods apply only to devices"),
    }
}

fn method(approved: &Approved) -> String {
    approved.options.drive_erase.map_or(approved.request.method.to_string(), |it| it.to_string())
}

fn print_plan(disk: &Disk, approved: &Approved, format: Format) -> Result<()> {
    if format == Format::Text {
        return Ok(say(&format!("Would {}.", describe_plan(disk, approved)))?);
    }
    let is_device = disk.kind == Kind::Device;
    print_json(&serde_json::json!({
        "outcome": "planned",
        "path": disk.resolved_path.to_string_lossy(),
        "kind": disk.kind,
        "size": disk.size,
        "identity": disk.identity,
        "method": if is_device { method(approved) } else { Action::Remove.to_string() },
        "rootAttributes": (!is_device).then(|| RootAttributes::capture(&disk.resolved_path)).transpose()?,
    }))
}

/// Not through `say`, whose escapes are not JSON's.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

fn print_account(account: &Account, format: Format) -> Result<()> {
    let outcome = &account.outcome;
    let (Outcome::Erased(Report { output, .. })
    | Outcome::Failed(holystone_erase::Failure { output, .. })) = outcome;
    match (format, outcome) {
        (Format::Json, _) => print_json(account),
        (Format::Text, _) => {
            output.lines().for_each(note);
            let Outcome::Erased(report) = outcome else { return Ok(()) };
            Ok(say(&describe_report(report, &account.stated))?)
        }
    }
}

fn describe_report(report: &Report, stated: &Stated) -> String {
    let method = stated.method.clone().unwrap_or(report.action.to_string());
    let done = match report.action {
        Action::Remove => format!("Removed {} files and folders", HumanCount(report.files)),
        Action::Command => "The cleaner command succeeded".to_owned(),
        _ => format!("Erased {} by {method}", HumanBytes(report.bytes)),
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
    let level = stated.level.map(|level| format!(" Level: {level:?}.")).unwrap_or_default();
    format!("{done}{fallback}; {check}.{warning}{level}")
}
