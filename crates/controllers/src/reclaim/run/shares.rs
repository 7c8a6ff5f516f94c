//! Finds network volumes that lead to the same storage.

use holystone_api::{Meta, Object, object};
use holystone_runtime::{Context, Error};
use serde::Deserialize;

use crate::reclaim::plan::fitness::are_nested;

/// Where a PV's storage is. Its cache starts only when the first network volume is due.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Share {
    metadata: Meta,
    spec: Source,
}
object!(Share, "v1", "PersistentVolume", "persistentvolumes");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Source {
    nfs: Option<Export>,
    csi: Option<Handle>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Export {
    server: String,
    path: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Handle {
    driver: String,
    volume_handle: String,
}

impl Source {
    fn overlaps(&self, other: &Self) -> bool {
        let exports = self.nfs.as_ref().zip(other.nfs.as_ref());
        (self.csi.is_some() && self.csi == other.csi)
            || exports.is_some_and(|(ours, theirs)| {
                ours.server.eq_ignore_ascii_case(&theirs.server)
                    && are_nested(&ours.path, &theirs.path)
            })
    }
}

pub(super) async fn overlapping(context: &Context, volume: &str) -> Result<Vec<String>, Error> {
    let shares = context.cache::<Share>();
    shares.synced().await;
    shares.require_complete("")?;
    let unseen = || Error::Unknown {
        what: format!("the source of {volume}"),
        cause: "it has not been read yet".into(),
    };
    let own = shares.get(volume)?.ok_or_else(unseen)?;
    let others = shares
        .all()?
        .into_iter()
        .filter(|other| other.name() != volume && own.spec.overlaps(&other.spec));
    Ok(others.map(|other| other.name().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn overlap(one: Value, other: Value) -> bool {
        let source = |source| serde_json::from_value::<Source>(source).unwrap();
        source(one).overlaps(&source(other))
    }

    #[test]
    fn exports_overlap_by_server_and_folder_and_csi_volumes_by_handle() {
        let nfs = |server, path| json!({ "nfs": { "server": server, "path": path } });
        let csi = |handle| json!({ "csi": { "driver": "d", "volumeHandle": handle } });
        assert!(overlap(nfs("nas", "/a"), nfs("NAS", "/a/b")) && overlap(csi("1"), csi("1")));
        assert!(
            !overlap(nfs("nas", "/a"), nfs("nas", "/ab"))
                && !overlap(nfs("nas", "/a"), nfs("other", "/a"))
        );
        assert!(!overlap(csi("1"), csi("2")) && !overlap(json!({}), json!({})));
    }
}
