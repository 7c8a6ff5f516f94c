//! Checks the [`Guards`] against the node.

use std::path::Path;
use std::time::Duration;

use holystone_erase::ErrorKind;
use jiff::Timestamp;

use crate::node_folder::{self, NodeFolder};
use crate::permit::Held;
use crate::{Guards, Refusal, inspection, kubelet, other_volumes};

const POLL_PERIOD: Duration = Duration::from_millis(250);

impl Guards {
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
        Ok(*noted != inspection::boot_id()?)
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
