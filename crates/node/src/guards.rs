//! What must hold on the node before an erasure starts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use holystone_erase::ErrorKind;
use jiff::Timestamp;

use crate::invocation::Words;
use crate::node_folder::{self, NodeFolder};
use crate::permit::Held;
use crate::{Refusal, kubelet, other_volumes, storage};

const POLL_PERIOD: Duration = Duration::from_millis(250);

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

    /// Returns the permit, if one is needed. It must be held until the erasure has ended.
    pub(crate) fn pass(
        &self,
        path: &Path,
        identity: Option<&str>,
        tell: &dyn Fn(&str),
    ) -> Result<Option<Held>, Refusal> {
        self.refuse_late_start()?;
        let permit = self.permit.as_ref().zip(self.permit_token.as_ref());
        let permit = permit.map(|(file, token)| Held::take(file, token)).transpose()?;
        if let Some(Err(error)) = self.kubelet_dir.as_deref().map(kubelet::detach_volumes) {
            tell(&format!("Warning: {error}."));
        }
        let needs_folder = self.wait_for_containers || self.refuse_bare_mount_point;
        let folder = needs_folder.then(|| NodeFolder::at(path, self.proc())).transpose()?;

        let mut told = String::new();
        loop {
            permit.as_ref().map(Held::check).transpose()?;
            // Before any wait: another volume's pod that ends later would leave its data unguarded.
            if self.refuse_shared {
                other_volumes::refuse(path, self.proc(), self.volume.as_deref())?;
            }
            let Some(wait) = self.users(folder.as_ref())? else { break };
            if wait != told {
                tell(&wait);
                told = wait;
            }
            std::thread::sleep(POLL_PERIOD);
        }
        if self.refuse_bare_mount_point && folder.is_some_and(|folder| !folder.is_mount_point()) {
            node_folder::refuse_bare(path, identity, self.known_folder.as_deref())?;
        }
        Ok(permit)
    }

    pub(crate) fn has_rebooted(&self) -> Result<bool, Refusal> {
        let Some(noted) = &self.identity_boot else { return Ok(false) };
        Ok(*noted != storage::boot_id()?)
    }

    fn proc(&self) -> &Path {
        self.node_proc.as_deref().unwrap_or(Path::new("/proc"))
    }

    fn refuse_late_start(&self) -> Result<(), Refusal> {
        let now = Timestamp::now();
        match self.start_by {
            Some(start_by) if now > start_by => Err(Refusal::new(
                ErrorKind::Cancelled,
                format!("it had to start by {start_by:.0}, and the node's clock says {now:.0}"),
            )),
            _ => Ok(()),
        }
    }

    /// What may still write to the volume, as a line for the log.
    fn users(&self, folder: Option<&NodeFolder>) -> Result<Option<String>, Refusal> {
        if let Some((kubelet_dir, volume)) = self.kubelet_dir.as_ref().zip(self.volume.as_ref()) {
            let proc = self.proc();
            let pods = kubelet::other_pods_using(
                kubelet_dir,
                proc,
                volume,
                kubelet::Mounted::AsLocal,
                self.own_pod.as_deref(),
            )
            .map_err(|cause| {
                let action = format!(
                    "tell from {kubelet_dir:?} and {proc:?} whether a pod still uses {volume}"
                );
                Refusal::cannot(&action, cause)
            })?;
            if let Some(first) = pods.first() {
                let pods: Vec<_> = pods.iter().map(|user| &user.pod_uid).collect();
                return Ok(Some(format!(
                    "Waiting for the pods with UIDs {pods:?} to let go of {volume}. Of those, {first}"
                )));
            }
        }
        match folder {
            Some(folder) if self.wait_for_containers && folder.is_in_use(self.proc())? => {
                Ok(Some("Waiting for another container to let go of the folder.".into()))
            }
            _ => Ok(None),
        }
    }
}
