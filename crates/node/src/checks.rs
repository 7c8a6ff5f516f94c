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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_starts_too_late_or_has_no_permit_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let refusal =
            |guards: Guards| guards.pass(folder.path(), None, &|_| {}).err().map(|it| it.kind);
        let start_by = |time| Guards { start_by: Some(time), ..Guards::default() };
        assert_eq!(refusal(start_by(Timestamp::MAX)), None);
        assert_eq!(refusal(start_by(Timestamp::UNIX_EPOCH)), Some(ErrorKind::Cancelled));

        let file = folder.path().join("permit");
        let (permit, permit_token) = (Some(file.clone()), Some("job-1".to_owned()));
        let job = Guards { permit, permit_token, ..Guards::default() };
        assert_eq!(refusal(job.clone()), Some(ErrorKind::Cancelled));
        crate::permit::grant(&file, "job-1").unwrap();
        assert_eq!(refusal(job), None);
    }

    #[test]
    fn other_pods_with_the_volume_are_waited_for_and_only_the_kubelets_folder_tells() {
        let node = tempfile::tempdir().unwrap();
        let add_pod = |uid: &str| {
            let entry = format!("pods/{uid}/volumes/kubernetes.io~local-volume/pv");
            std::fs::create_dir_all(node.path().join(entry)).unwrap();
        };
        let guards = Guards {
            node_proc: Some(node.path().to_owned()),
            kubelet_dir: Some(node.path().to_owned()),
            volume: Some("pv".into()),
            own_pod: Some("recycler".into()),
            ..Guards::default()
        };
        add_pod("tenant");
        assert!(guards.users(None).unwrap_err().message.contains("not the kubelet's folder"));
        add_pod("recycler");
        assert!(guards.users(None).unwrap().unwrap().contains(r#"["tenant"]"#));
        std::fs::remove_dir_all(node.path().join("pods/tenant")).unwrap();
        assert_eq!(guards.users(None).unwrap(), None);
    }
}
