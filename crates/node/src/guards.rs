//! What must hold on the node before an erasure starts.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::invocation::Words;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "On a Kubernetes node")]
pub struct Guards {
    /// The node's /proc, for the checks below [default: /proc]
    #[arg(long, value_name = "DIR")]
    pub node_proc: Option<PathBuf>,
    /// The kubelet's folder: wait until it shows no pod with the volume
    #[arg(long, value_name = "DIR", requires = "volume")]
    pub kubelet_dir: Option<PathBuf>,
    /// The PV's name
    #[arg(long, value_name = "NAME", requires = "kubelet_dir")]
    pub volume: Option<String>,
    /// The pod that this command runs in, which does not count
    #[arg(long, value_name = "UID", requires = "volume")]
    pub own_pod: Option<String>,
    /// Wait until no other container has the folder mounted; the kubelet's folder does not show a hostPath
    #[arg(long)]
    pub wait_for_containers: bool,
    /// Refuse a disk that the kubelet has given to a pod as another volume
    #[arg(long)]
    pub refuse_shared: bool,
    /// Refuse an empty folder at which the node has mounted nothing: its disk may be away
    #[arg(long)]
    pub refuse_bare_mount_point: bool,
    /// Where nothing is mounted, accept the folder with this identity, empty or not, and no other
    #[arg(long, value_name = "ID", requires = "refuse_bare_mount_point")]
    pub known_folder: Option<String>,
    /// Ignore --identity unless the node's boot ID is still this one
    #[arg(long, value_name = "ID", requires = "identity")]
    pub identity_boot: Option<String>,
    /// Erase nothing if this command starts after that time
    #[arg(long, value_name = "TIME")]
    pub start_by: Option<Timestamp>,
    /// Erase only while this file holds --permit-token
    #[arg(long, value_name = "FILE", requires = "permit_token")]
    pub permit: Option<PathBuf>,
    /// What the agent wrote to --permit for this Job
    #[arg(long, value_name = "TEXT", requires = "permit")]
    pub permit_token: Option<String>,
}

impl Guards {
    pub(crate) fn write_to(&self, words: &mut Words) {
        let Self {
            node_proc,
            kubelet_dir,
            volume,
            own_pod,
            wait_for_containers,
            refuse_shared,
            refuse_bare_mount_point,
            known_folder,
            identity_boot,
            start_by,
            permit,
            permit_token,
        } = self;
        words.option("node-proc", node_proc.as_deref().map(Path::display));
        words.option("kubelet-dir", kubelet_dir.as_deref().map(Path::display));
        words.option("volume", volume);
        words.option("own-pod", own_pod);
        words.switch("wait-for-containers", *wait_for_containers);
        words.switch("refuse-shared", *refuse_shared);
        words.switch("refuse-bare-mount-point", *refuse_bare_mount_point);
        words.option("known-folder", known_folder);
        words.option("identity-boot", identity_boot);
        words.option("start-by", start_by);
        words.option("permit", permit.as_deref().map(Path::display));
        words.option("permit-token", permit_token);
    }
}
