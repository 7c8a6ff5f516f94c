//! The kubelet's `pods` folder, as the agent, a Job or a recycler pod mounts it.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use holystone_erase::mountinfo::{self, Mount};
pub use holystone_runtime::kubelet::Mounted;
use holystone_runtime::kubelet::{User, users_of};
use rustix::mount::{UnmountFlags, unmount};

/// More than one only where mounts are stacked.
const MAX_DETACH_ROUNDS: usize = 8;

/// The pods that may still reach this PV, but for the one that this process runs in.
pub fn other_pods_using(
    kubelet_dir: &Path,
    proc: &Path,
    volume: &str,
    mounted: Mounted,
    own_pod: Option<&str>,
) -> io::Result<Vec<User>> {
    // A process stays in its pod, and the mount table is long on a node with many disks.
    static ENCLOSING_POD: OnceLock<Option<String>> = OnceLock::new();
    let pods = kubelet_dir.join("pods");
    let own_pod = match own_pod {
        Some(uid) => Some(uid.to_owned()),
        None => match ENCLOSING_POD.get() {
            Some(known) => known.clone(),
            None => {
                let found = enclosing_pod(&mountinfo::read()?, &pods);
                ENCLOSING_POD.get_or_init(|| found).clone()
            }
        },
    };
    if let Some(uid) = &own_pod
        && !pods.join(uid).try_exists()?
    {
        return Err(io::Error::other(format!(
            "it is not the kubelet's folder, as it lacks this pod, {uid}"
        )));
    }
    let mut users = users_of(kubelet_dir, proc, volume, mounted)?;
    users.retain(|user| Some(&user.pod_uid) != own_pod.as_ref());
    Ok(users)
}

/// Unmounts, in this container alone, the copies of other pods' volumes that came with the folder. They keep their
/// filesystems busy, and are writable unless the runtime supports `recursiveReadOnly`. Outside a pod it does nothing.
pub fn detach_volumes(kubelet_dir: &Path) -> io::Result<()> {
    let pods = kubelet_dir.join("pods");
    let mut cause = String::new();
    for round in 0.. {
        let table = std::fs::read("/proc/thread-self/mountinfo")?;
        let mounts = mountinfo::parse(&table)?;
        let is_copy =
            |mount: &&Mount| mount.mount_point.starts_with(&pods) && mount.mount_point != pods;
        let copies: Vec<&Mount> = mounts.iter().filter(is_copy).collect();
        if copies.is_empty() || enclosing_pod(&mounts, &pods).is_none() {
            return Ok(());
        }
        if is_shared(&table, &mounts, &pods) {
            cause = "it is mounted with Bidirectional propagation".into();
            break;
        }
        if round == MAX_DETACH_ROUNDS {
            if copies.iter().all(|mount| mount.read_only) {
                return Ok(());
            }
            break;
        }
        for mount in copies.iter().rev() {
            // The kubelet may have removed it meanwhile, so only the next reading of the table tells.
            if let Err(error) =
                unmount(&mount.mount_point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
            {
                cause = format!("unmounting them needs CAP_SYS_ADMIN: {error}");
            }
        }
    }
    Err(io::Error::other(format!("other pods' volumes stay writable through {pods:?}; {cause}")))
}

/// The UID of the pod that this process runs in, if `pods` was mounted into that pod. No kubelet works with a
/// read-only `pods`, so a node that is itself a container is not mistaken for one.
fn enclosing_pod(mounts: &[Mount], pods: &Path) -> Option<String> {
    let at = |path: &Path| mounts.iter().rfind(|mount| mount.mount_point == path);
    at(pods).filter(|mount| mount.read_only)?;
    let log = at(Path::new("/dev/termination-log"))?.root.to_str()?;
    match log.split('/').collect::<Vec<_>>()[..] {
        [.., uid, "containers", _, _] => Some(uid.to_owned()),
        _ => None,
    }
}

/// Whether unmounting something in `folder` could also unmount it on the node.
fn is_shared(table: &[u8], mounts: &[Mount], folder: &Path) -> bool {
    let lines = table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.zip(mounts).any(|(line, mount)| {
        mount.mount_point.starts_with(folder)
            && line.split(|&byte| byte == b' ').any(|field| field.starts_with(b"shared:"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "3 1 8:1 /k/pods/u1/containers/agent/0a /dev/termination-log rw - ext4 x rw";

    fn pod_of(table: &str) -> Option<String> {
        enclosing_pod(&mountinfo::parse(table.as_bytes()).unwrap(), Path::new("/k/pods"))
    }

    #[test]
    fn a_pod_is_known_by_its_termination_log_and_a_read_only_folder() {
        let folder = |options| format!("2 1 8:1 /k/pods /k/pods {options} - ext4 x rw");
        assert_eq!(pod_of(&format!("{}\n{LOG}", folder("ro"))).as_deref(), Some("u1"));
        assert_eq!(pod_of(&format!("{}\n{LOG}", folder("rw"))), None);
        assert_eq!((pod_of(LOG), pod_of(&folder("ro"))), (None, None));
    }

    #[test]
    fn only_a_shared_mount_in_the_folder_passes_an_unmount_on() {
        for (mount, expected) in [
            ("/k/pods ro shared:4", true),
            ("/k/pods/u2/volumes/v rw shared:4 master:1", true),
            ("/k/pods ro master:4", false),
            ("/mnt rw shared:4", false),
        ] {
            let table = format!("{LOG}\n2 1 8:1 / {mount} - ext4 x rw\n");
            let mounts = mountinfo::parse(table.as_bytes()).unwrap();
            assert_eq!(is_shared(table.as_bytes(), &mounts, Path::new("/k/pods")), expected);
        }
    }
}
