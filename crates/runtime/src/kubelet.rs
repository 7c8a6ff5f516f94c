//! Whether a pod on this node still has a volume. Released does not mean unused: a force-deleted pod writes
//! on until the kubelet has stopped it, and only the node shows when that is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

/// How the kubelet gives a volume to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mounted {
    AsLocal,
    ByCsi,
}

impl Mounted {
    /// The folders of a pod in which the kubelet keeps an entry for each such volume, named after its PV.
    fn folders(self, pod: &Path) -> [PathBuf; 2] {
        let plugin = match self {
            Self::AsLocal => "kubernetes.io~local-volume",
            Self::ByCsi => "kubernetes.io~csi",
        };
        ["volumes", "volumeDevices"].map(|kind| pod.join(kind).join(plugin))
    }
}

/// How long a pod that has lost some of its volumes, but not all, may have lost this one. The doubt must end,
/// because a restarted kubelet renews a healthy pod's device links, which looks the same.
const DOUBT_PERIOD: Duration = Duration::from_secs(30);

/// A pod that may still reach a PV. As text it says what shows that, and how to end it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct User {
    pub pod_uid: String,
    sign: Sign,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    /// The volume's entry in the pod's folder.
    Entry(PathBuf),
    Process {
        id: u32,
        name: String,
    },
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pod with UID {} may still be writing to it: ", self.pod_uid)?;
        match &self.sign {
            // Unlike `rm -r`, `rm -d` cannot reach into a volume that is still mounted.
            Sign::Entry(path)
                if path.parent().is_some_and(|it| it.ends_with("volumes/kubernetes.io~csi")) =>
            {
                write!(
                    f,
                    "the kubelet has {path:?}; if that pod is gone and has no process, run on the node: cd {path:?} && rm -df mount vol_data.json && rm -d {path:?}"
                )
            }
            Sign::Entry(path) => write!(
                f,
                "the kubelet has {path:?}; if that pod is gone and has no process, run on the node: rm -d {path:?}"
            ),
            Sign::Process { id, name } => write!(
                f,
                "it has lost volumes and still has the process {id} ({name:?}); if that pod is gone, run on the node: kill -9 {id}"
            ),
        }
    }
}

/// The UIDs of the [`users_of`] this `local` PV.
pub fn pods_using(kubelet_dir: &Path, proc: &Path, volume: &str) -> io::Result<Vec<String>> {
    Ok(users_of(kubelet_dir, proc, volume, Mounted::AsLocal)?
        .into_iter()
        .map(|user| user.pod_uid)
        .collect())
}

/// The pods that may still reach this PV. `proc` is the node's `/proc`.
///
/// As a rule the kubelet stops a pod and then tears down its volumes. With a pod that was force-deleted while the
/// kubelet was down it does the reverse, which leaves no trace of which volumes the pod had. So a pod that has lost a
/// volume and still runs counts as a user of every volume.
///
/// It is an error if the folder cannot be the running kubelet's, as that would make every volume look unused.
pub fn users_of(
    kubelet_dir: &Path,
    proc: &Path,
    volume: &str,
    mounted: Mounted,
) -> io::Result<Vec<User>> {
    let (mut users, mut stripped) = (Vec::new(), Vec::new());
    for uid in names_in(&kubelet_dir.join("pods"))? {
        let hold = hold_on(&kubelet_dir.join("pods").join(&uid), volume, mounted)?;
        let uid = uid.to_string_lossy().into_owned();
        match hold {
            Hold::Has(entry) => users.push(User { pod_uid: uid, sign: Sign::Entry(entry) }),
            Hold::MayHaveLost => stripped.push(uid),
            Hold::None => {}
        }
    }
    if !stripped.is_empty() {
        // The oldest first, so that the same one is named each time.
        for process in processes_in_pods(proc)?.rev() {
            let (id, pod_uid) = process?;
            if stripped.contains(&pod_uid)
                && let Some(name) = name_if_alive(&proc.join(id.to_string()))?
            {
                stripped.retain(|other| *other != pod_uid);
                users.push(User { pod_uid, sign: Sign::Process { id, name } });
            }
        }
    }
    if users.is_empty() {
        refuse_wrong_folder(kubelet_dir, proc)?;
    }
    users.sort();
    Ok(users)
}

fn refuse_wrong_folder(kubelet_dir: &Path, proc: &Path) -> io::Result<()> {
    let pods = kubelet_dir.join("pods");
    let mut lacks = None;
    for process in processes_in_pods(proc)? {
        let (id, uid) = process?;
        if pods.join(&uid).try_exists()? {
            return Ok(());
        }
        if name_if_alive(&proc.join(id.to_string()))?.is_some() {
            lacks = Some(format!("the running pod {uid}"));
        }
    }
    // A kubelet makes `plugins` when it starts. A pod sees only `pods`, but that then holds the pod itself.
    if lacks.is_none()
        && names_in(&pods)?.is_empty()
        && !kubelet_dir.join("plugins").try_exists()?
    {
        lacks = Some("`plugins`".into());
    }
    lacks.map_or(Ok(()), |what| {
        Err(io::Error::other(format!("it is not the kubelet's folder, as it lacks {what}")))
    })
}

enum Hold {
    Has(PathBuf),
    MayHaveLost,
    None,
}

fn hold_on(pod: &Path, volume: &str, mounted: Mounted) -> io::Result<Hold> {
    let mut hold = Hold::None;
    for folder in mounted.folders(pod) {
        // Names are compared rather than looked up, as a look-up would touch the mount, which may hang.
        let Some(names) = if_there(names_in(&folder))? else { continue };
        if names.iter().any(|name| name == volume) {
            return Ok(Hold::Has(folder.join(volume)));
        }
        if names.is_empty() || has_just_changed(&folder, pod)? {
            hold = Hold::MayHaveLost;
        }
    }
    Ok(hold)
}

/// The kubelet sets up all of a pod's volumes before it makes the first entry in `containers`.
fn has_just_changed(folder: &Path, pod: &Path) -> io::Result<bool> {
    let modified = |path: &Path| if_there(path.metadata().and_then(|it| it.modified()));
    let times = modified(folder)?.zip(modified(&pod.join("containers"))?);
    Ok(times.is_some_and(|(changed, started)| {
        changed > started && SystemTime::now() < changed + DOUBT_PERIOD
    }))
}

/// Each process that is in a pod, and that pod's UID. A pod that the first process is in too is the node itself, or
/// the only one that `proc` shows.
fn processes_in_pods(
    proc: &Path,
) -> io::Result<impl DoubleEndedIterator<Item = io::Result<(u32, String)>>> {
    let outer = pod_of(&proc.join("1"))?;
    let ids = names_in(proc)?.into_iter().filter_map(|id| id.to_str()?.parse::<u32>().ok());
    // The newest first: the oldest are the kernel's threads.
    Ok(ids.rev().filter_map(move |id| match pod_of(&proc.join(id.to_string())) {
        Ok(pod) => pod.filter(|uid| Some(uid) != outer.as_ref()).map(|uid| Ok((id, uid))),
        Err(error) => Some(Err(error)),
    }))
}

/// A zombie has closed its files, unless only its first thread has ended.
fn name_if_alive(process: &Path) -> io::Result<Option<String>> {
    let status = if_there(std::fs::read(process.join("status")))?.unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field =
        |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let is_zombie = field("State:").starts_with('Z') && field("Threads:") == "1";
    Ok((!is_zombie).then(|| field("Name:").to_owned()))
}

/// A pod's UID is part of the name of its cgroup. The systemd driver spells it with underscores.
fn pod_of(process: &Path) -> io::Result<Option<String>> {
    let cgroups = if_there(std::fs::read(process.join("cgroup")))?.unwrap_or_default();
    let cgroups = String::from_utf8_lossy(&cgroups).replace('_', "-");
    Ok(cgroups.rsplit(['/', '\n']).find_map(|name| {
        let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
        let is_uid = !uid.is_empty() && uid.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
        is_uid.then(|| uid.to_owned())
    }))
}

fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Pods and processes end at any moment.
fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    const NO_SUCH_PROCESS: i32 = 3;
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
                || error.raw_os_error() == Some(NO_SUCH_PROCESS) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "volumes/kubernetes.io~local-volume";
    const DEVICES: &str = "volumeDevices/kubernetes.io~local-volume";

    struct Node(tempfile::TempDir);

    impl Node {
        fn new() -> Self {
            let node = Self(tempfile::tempdir().unwrap());
            node.folder("proc", 0);
            node
        }

        fn folder(&self, path: &str, age_in_seconds: u64) {
            let path = self.0.path().join(path);
            std::fs::create_dir_all(&path).unwrap();
            let modified = SystemTime::now() - Duration::from_secs(age_in_seconds);
            std::fs::File::open(path).unwrap().set_modified(modified).unwrap();
        }

        fn process(&self, id: u32, cgroup: &str) {
            self.folder(&format!("proc/{id}"), 0);
            std::fs::write(self.0.path().join(format!("proc/{id}/cgroup")), cgroup).unwrap();
        }

        fn users(&self, volume: &str) -> Vec<String> {
            pods_using(self.0.path(), &self.0.path().join("proc"), volume).unwrap()
        }
    }

    #[test]
    fn mounts_and_device_links_are_signs_of_use_but_a_pods_folder_is_not() {
        let node = Node::new();
        node.folder(&format!("pods/a/{MOUNTS}/pv1"), 0);
        node.folder(&format!("pods/b/{DEVICES}"), 0);
        node.folder("pods/c", 0);
        node.process(2, "0::/kubepods/podc/container");
        let link = node.0.path().join(format!("pods/b/{DEVICES}/pv1"));
        std::os::unix::fs::symlink("gone", link).unwrap();
        assert_eq!(node.users("pv1"), ["a", "b"]);
        assert!(node.users("pv2").is_empty());
    }

    #[test]
    fn a_pod_that_has_lost_its_volumes_counts_while_it_has_a_process() {
        let node = Node::new();
        for (pod, folder) in [("a-1", MOUNTS), ("b-1", DEVICES), ("c-1", MOUNTS)] {
            node.folder(&format!("pods/{pod}/{folder}"), 3600);
        }
        node.process(10, "4:memory:/kubepods/besteffort/poda-1/container");
        node.process(11, "0::/../../kubepods-burstable-podb_1.slice/cri-containerd-1.scope");
        node.folder("proc/12", 0);
        assert_eq!(node.users("pv1"), ["a-1", "b-1"]);
    }

    #[test]
    fn a_zombie_does_not_count_and_whatever_does_is_named() {
        let node = Node::new();
        node.folder(&format!("pods/a/{MOUNTS}/pv1"), 0);
        for (id, pod, threads) in [(10, "b", 1), (11, "c", 2)] {
            node.folder(&format!("pods/{pod}/{MOUNTS}"), 3600);
            node.process(id, &format!("0::/kubepods/pod{pod}/container (deleted)"));
            let status = format!("Name:\tpostgres\nState:\tZ (zombie)\nThreads:\t{threads}\n");
            std::fs::write(node.0.path().join(format!("proc/{id}/status")), status).unwrap();
        }
        let users =
            users_of(node.0.path(), &node.0.path().join("proc"), "pv1", Mounted::AsLocal).unwrap();
        let [entry, process] = &users[..] else { panic!("{users:?}") };
        let path = node.0.path().join(format!("pods/a/{MOUNTS}/pv1"));
        assert!(entry.to_string().ends_with(&format!("rm -d {path:?}")), "{entry}");
        assert!(process.to_string().contains("process 11 (\"postgres\")"), "{process}");
    }

    #[test]
    fn a_pod_that_has_lost_one_volume_of_two_counts_for_a_while() {
        let node = Node::new();
        let (new, stripped, renewed) = ("a", "b", "c");
        let pods = [(new, 2, 1), (stripped, 1, 3600), (renewed, 600, 3600)];
        for (id, (pod, changed, started)) in (2..).zip(pods) {
            node.folder(&format!("pods/{pod}/{DEVICES}/pv2"), 0);
            node.folder(&format!("pods/{pod}/{DEVICES}"), changed);
            node.folder(&format!("pods/{pod}/containers"), started);
            node.process(id, &format!("0::/kubepods/pod{pod}/container"));
        }
        assert_eq!(node.users("pv1"), [stripped]);
    }

    #[test]
    fn folders_that_are_not_the_nodes_prove_nothing() {
        let node = Node::new();
        let ask = |proc| pods_using(node.0.path(), &node.0.path().join(proc), "pv1");
        assert!(ask("proc").is_err());
        node.folder("pods", 0);
        assert!(ask("proc").is_err());
        node.folder("plugins", 0);
        // The node is itself a pod of another cluster.
        node.process(1, "0::/kubepods/podf/container");
        node.process(2, "0::/kubepods/podf/container/podruntime");
        assert!(ask("proc").is_ok() && ask("elsewhere").is_err());

        // As a folder is left when the kubelet has moved to another.
        node.folder("pods/a", 0);
        node.process(3, "0::/kubepods/podf/container/kubepods/podb/container");
        assert!(ask("proc").is_err());
        node.folder("pods/b", 0);
        assert!(ask("proc").is_ok());
    }
}
