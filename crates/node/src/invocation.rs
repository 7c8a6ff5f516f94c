//! What to erase and how: built by the agent or the controller, and passed as flags.

use std::path::{Path, PathBuf};

use holystone_api::policy::{FreeSpace, Treatment};
use holystone_erase::{Checkpoint, Method, Request, RootAttributes, Verification};

use serde_json::{Value, json};

use crate::{Guards, How};

pub const DEVICE_VARIABLE: &str = "LOCAL_PV_BLKDEVICE";
pub const FOLDER_VARIABLE: &str = "LOCAL_PV_FILESYSTEM";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Invocation {
    /// The folder or block device [default: $LOCAL_PV_BLKDEVICE or $LOCAL_PV_FILESYSTEM]
    pub path: Option<PathBuf>,
    /// How to erase a device: zero, discard, shred, shred:PASSES, signatures, nvme-format or nvme-sanitize
    #[arg(long, default_value_t, conflicts_with = "command")]
    pub method: How,
    /// After emptying a mounted filesystem, treat its free blocks too: zero or discard
    #[arg(long, value_name = "HOW")]
    pub free_space: Option<FreeSpace>,
    /// How much of a device to read back: sampled or full
    #[arg(long, default_value_t)]
    pub verify: Verification,
    /// Refuse any disk but this one; --dry-run shows a disk's identity
    #[arg(long, value_name = "ID")]
    pub identity: Option<String>,
    /// Refuse this disk; it can be given several times
    #[arg(long, value_name = "ID")]
    pub not_identity: Vec<String>,
    /// Give the emptied folder this owner, mode, flags and extended attributes
    #[arg(long, value_name = "JSON", value_parser = |json: &str| serde_json::from_str::<RootAttributes>(json))]
    pub root_attributes: Option<RootAttributes>,
    /// Remove the emptied folder's ACLs, extended attributes and locking flags; its owner and mode stay
    #[arg(long, conflicts_with = "root_attributes")]
    pub reset_root_attributes: bool,
    /// Limit reading and writing; 0 is no limit
    #[arg(long, value_name = "BYTES_PER_SECOND", default_value_t)]
    pub bandwidth: u64,
    /// Work at idle I/O priority
    #[arg(long)]
    pub idle_priority: bool,
    /// Write zeros even if the device could do that itself
    #[arg(long)]
    pub no_offload: bool,
    /// Erase a device with this command, which finds it in $LOCAL_PV_BLKDEVICE
    #[arg(last = true)]
    pub command: Vec<String>,
    /// Not passed to a pod, which cannot know that the disk was left alone since.
    #[arg(skip)]
    pub resume_from: Option<Checkpoint>,
    #[command(flatten)]
    pub guards: Guards,
}

impl Invocation {
    /// With no path, the environment names the disk.
    pub fn new(path: Option<&Path>, request: Request) -> Self {
        let (method, command) = match request.method {
            Method::Command(command) => (Method::default(), command),
            method => (method, Vec::new()),
        };
        Self {
            path: path.map(Path::to_owned),
            method: How::Method(method),
            command,
            verify: request.verification,
            identity: request.identity,
            root_attributes: request.root_attributes,
            resume_from: request.resume_from,
            idle_priority: request.idle_priority,
            no_offload: request.no_offload,
            ..Self::default()
        }
    }

    /// Adds what annotations ask for beyond a method.
    #[must_use]
    pub fn with(self, treatment: Treatment) -> Self {
        let method = treatment.drive_erase.map_or(self.method, How::Drive);
        Self { method, free_space: treatment.free_space, ..self }
    }

    /// What follows `holystone erase` in a container.
    pub fn args(&self) -> Vec<String> {
        // Every field is named, so that a new one cannot be left out.
        let Self {
            path,
            method,
            free_space,
            verify,
            identity,
            not_identity,
            root_attributes,
            reset_root_attributes,
            bandwidth,
            idle_priority,
            no_offload,
            command,
            resume_from: _,
            guards,
        } = self;
        let mut words = Words(path.iter().map(|path| path.display().to_string()).collect());
        words.switch("yes", true);
        words.option("report-file", ["/dev/termination-log"]);
        words.option("method", command.is_empty().then_some(method));
        words.option("free-space", free_space);
        words.option("verify", [verify]);
        words.option("identity", identity);
        words.option("not-identity", not_identity);
        words.option("root-attributes", root_attributes.iter().map(|it| serde_json::json!(it)));
        words.switch("reset-root-attributes", *reset_root_attributes);
        words.option("bandwidth", (*bandwidth > 0).then_some(bandwidth));
        words.switch("idle-priority", *idle_priority);
        words.switch("no-offload", *no_offload);
        guards.write_to(&mut words);
        if !command.is_empty() {
            words.0.push("--".into());
            words.0.extend_from_slice(command);
        }
        words.0.iter().map(|word| unexpanded(word)).collect()
    }

    /// Reads back what [`Self::args`] gave.
    pub fn parse(args: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, clap::Error> {
        #[derive(clap::Parser)]
        #[command(no_binary_name = true)]
        struct InContainer {
            #[command(flatten)]
            invocation: Invocation,
            #[arg(long)]
            yes: bool,
            #[arg(long)]
            report_file: PathBuf,
        }
        let expanded = args.into_iter().map(|word| word.as_ref().replace("$$", "$"));
        <InContainer as clap::Parser>::try_parse_from(expanded).map(|parsed| parsed.invocation)
    }
}

/// The kubelet would replace `$(NAME)` and `$$` in a container's arguments and variables.
pub fn unexpanded(word: &str) -> String {
    word.replace('$', "$$")
}

/// A container's `volumeMounts` entry for the kubelet's `pods` folder.
///
/// Kubernetes allows `recursiveReadOnly` only without propagation, which is not needed: only names are read, and those
/// are in the kubelet's own filesystem. A runtime may ignore the field; `detach_volumes` makes up for that.
pub fn kubelet_mount(name: &str, kubelet_dir: &Path) -> Value {
    json!({
        "name": name,
        "mountPath": kubelet_dir.join("pods").to_string_lossy(),
        "readOnly": true,
        "recursiveReadOnly": "IfPossible",
        "mountPropagation": "None",
    })
}

pub(crate) struct Words(Vec<String>);

impl Words {
    pub fn switch(&mut self, name: &str, is_on: bool) {
        self.0.extend(is_on.then(|| format!("--{name}")));
    }

    pub fn option(&mut self, name: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.0.extend(values.into_iter().map(|value| format!("--{name}={value}")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_the_way_through_a_pod() {
        let attributes = r#"{"uid":1,"gid":2,"mode":448,"xattrs":{"user.a":"b"}}"#;
        let full = Invocation {
            path: Some("/mnt/a b".into()),
            method: How::Method(Method::Shred { passes: 2 }),
            free_space: Some(FreeSpace::Discard),
            verify: Verification::Full,
            identity: Some("serial:$(HOME)".into()),
            not_identity: vec!["wwid:1".into(), "wwid:$$".into()],
            root_attributes: serde_json::from_str(attributes).unwrap(),
            reset_root_attributes: false,
            bandwidth: 7,
            idle_priority: true,
            no_offload: true,
            command: Vec::new(),
            resume_from: None,
            guards: Guards {
                node_proc: Some("/node/proc".into()),
                kubelet_dir: Some("/node/kubelet".into()),
                volume: Some("pv".into()),
                own_pod: Some("uid".into()),
                wait_for_containers: true,
                refuse_shared: true,
                refuse_bare_mount_point: true,
                known_folder: Some("fs:1".into()),
                identity_boot: Some("boot".into()),
                start_by: "2026-01-01T00:00:00.5Z".parse().ok(),
                permit: Some("/mnt/.permit".into()),
                permit_token: Some("token".into()),
            },
        };
        let command = ["sh", "-c", "echo $(date) --yes"].map(String::from).to_vec();
        let request = Request { method: Method::Command(command), ..Request::default() };
        let cleaner =
            Invocation { reset_root_attributes: true, ..Invocation::new(None, request.clone()) };
        assert_eq!(cleaner.request().unwrap().0, request);
        assert!(full.args().contains(&"--identity=serial:$$(HOME)".to_owned()));
        let by_drive = Invocation { method: "nvme-sanitize".parse().unwrap(), ..full.clone() };
        for invocation in [full, by_drive, cleaner, Invocation::default()] {
            assert_eq!(Invocation::parse(invocation.args()).unwrap(), invocation);
        }
    }
}
