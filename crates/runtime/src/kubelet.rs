//! Whether a pod on this node still has a volume. Released does not mean unused: a force-deleted pod writes on
//! until the kubelet has stopped it, and only the kubelet's folder shows when that is.

use std::io;
use std::path::Path;

/// The UIDs of the pods for which the kubelet has set up this PV and not yet torn it down.
pub fn pods_using(kubelet_dir: &Path, volume: &str) -> io::Result<Vec<String>> {
    let mut users = Vec::new();
    for pod in std::fs::read_dir(kubelet_dir.join("pods"))? {
        let pod = pod?;
        if has_volume(&pod.path().join("volumes"), volume)?
            || has_volume(&pod.path().join("volumeDevices"), volume)?
        {
            users.push(pod.file_name().to_string_lossy().into_owned());
        }
    }
    users.sort();
    Ok(users)
}

/// `plugins` holds a folder per volume plugin, and each of those an entry per volume, named after its PV.
fn has_volume(plugins: &Path, volume: &str) -> io::Result<bool> {
    // Names are compared rather than looked up, as a look-up would touch the mount, which may hang.
    for plugin in names_in(plugins)? {
        if names_in(&plugins.join(plugin))?.iter().any(|name| name == volume) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn names_in(folder: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let names = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    names.or_else(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(Vec::new()),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_and_device_links_are_signs_of_use_but_a_pods_folder_is_not() {
        let kubelet = tempfile::tempdir().unwrap();
        let pods = kubelet.path().join("pods");
        for folder in [
            "a/volumes/kubernetes.io~local-volume/pv1",
            "b/volumeDevices/kubernetes.io~local-volume",
            "c",
        ] {
            std::fs::create_dir_all(pods.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(
            "gone",
            pods.join("b/volumeDevices/kubernetes.io~local-volume/pv1"),
        )
        .unwrap();
        assert_eq!(pods_using(kubelet.path(), "pv1").unwrap(), ["a", "b"]);
        assert!(pods_using(kubelet.path(), "pv2").unwrap().is_empty());
    }

    #[test]
    fn a_folder_that_is_not_the_kubelets_proves_nothing() {
        assert!(pods_using(tempfile::tempdir().unwrap().path(), "pv1").is_err());
    }
}
