//! An encrypted volume's key, across power cuts.

use anyhow::{Result, ensure};
use holystone_lab::{Bus, Cluster, MIB, eventually};
use serde_json::json;

use crate::agent::Machine;
use crate::common::{manifests, text};
use crate::pool_site::PoolSite;
use crate::{holds_secret, write_secret};

/// Stands before the real one on the guest's `PATH`, and hangs at the action that `/run/hang-at` names.
const HANGING_CRYPTSETUP: &str = r#"cat >/usr/local/sbin/cryptsetup <<'SCRIPT'
#!/bin/sh
if [ "$1" = "$(cat /run/hang-at 2>/dev/null)" ]; then touch /run/hanging; exec sleep 86400; fi
exec /usr/sbin/cryptsetup "$@"
SCRIPT
chmod +x /usr/local/sbin/cryptsetup; sync"#;

pub async fn a_power_cut_at_each_step_loses_and_leaves_nothing(machine: Machine) -> Result<()> {
    let Machine { cluster, guest } = &machine;
    let site =
        PoolSite::new(cluster, guest, "volumeGroup: NAME", json!({ "encrypted": "true" })).await?;
    let (disk, group) = (guest.disk(Bus::Nvme, 64 * MIB).await?, &site.name);
    guest.sh(&format!("vgcreate -q {group} {}\n{HANGING_CRYPTSETUP}", disk.device())).await?;
    let cut_power = async |hang_at: &str| {
        guest.cut_power().await?;
        guest.power_on().await?;
        guest.sh(&format!("echo {hang_at} >/run/hang-at")).await?;
        site.start().await
    };

    // The key is stored, and there is no header yet. Then there is one, but no volume. Then there is no PV.
    guest.sh("echo luksFormat >/run/hang-at").await?;
    let _agent = site.start().await?;
    let tenant = site.tenant("16Mi", "Block").await?;
    let name = format!("pvc-{}.block.luks", tenant.claim.uid().await?);
    let (key, device) = (format!("/var/lib/{group}/keys/{name}"), format!("/dev/{group}/{name}"));
    let stored = site.until(&format!("test -e /run/hanging; sha256sum {key}")).await?;
    let _agent = cut_power("close").await?;
    site.until("test -e /run/hanging").await?;
    refuse_creating(cluster, "persistentvolumes").await?;
    let _agent = cut_power("").await?;
    site.until(&format!("test -e {device}")).await?;
    let _agent = cut_power("").await?;
    refuse_creating(cluster, "erasurerecords").await?;
    let volume = tenant.volume().await?;
    assert_eq!(guest.sh(&format!("sha256sum {key}")).await?, stored);
    let write = write_secret("/dev/mapper/test", 0, 16);
    guest.sh(&format!("cryptsetup open --key-file {key} {device} test; {write}; cryptsetup close test; cp {key} /root/key")).await?;
    assert!(!holds_secret(&disk)?);

    // The header is gone, and the key is not. Then both are, but there is no record.
    guest.sh(&format!("chattr +i {key}; sync")).await?;
    tenant.claim.delete().await?;
    site.until(&format!("! cryptsetup isLuks {device}")).await?;
    let _agent = cut_power("").await?;
    guest.sh(&format!("chattr -i {key}")).await?;
    refuse_creating(cluster, "persistentvolumes").await?;
    site.until(&format!("test ! -e {key}")).await?;
    let _agent = cut_power("").await?;
    let record = tenant.until_erased(&volume).await?;
    ensure!(record["claim"]["name"] == tenant.claim.name, "{record}");

    // Even a copy of the key opens nothing: neither of the two headers is anywhere on the disk.
    let bytes = std::fs::read(disk.backing_file())?;
    ensure!(
        !bytes
            .chunks(512)
            .any(|block| block.starts_with(b"LUKS\xba\xbe") || block.starts_with(b"SKUL\xba\xbe"))
    );
    let left = guest
        .sh(&format!(
            "rm /usr/local/sbin/cryptsetup; ls /var/lib/{group}/keys; lvs --noheadings {group}"
        ))
        .await?;
    ensure!(left.is_empty(), "{left} is left of {}", text(&volume["metadata"]["name"]));
    cluster.kubectl(["delete", "validatingadmissionpolicybinding", "refuse"]).await.map(drop)
}

/// In place of whatever was refused before.
async fn refuse_creating(cluster: &Cluster, resource: &str) -> Result<()> {
    let version = "admissionregistration.k8s.io/v1";
    let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource] });
    let policy = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": "false" }] });
    let binding = json!({ "policyName": "refuse", "validationActions": ["Deny"] });
    for (kind, spec) in
        [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        cluster.apply(json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "refuse" }, "spec": spec }).to_string()).await?;
    }
    let probe = manifests::local_volume("probe", "none", "none", "/none").to_string();
    eventually("the policy to be in force", async || {
        let create = cluster.command(holystone_lab::Program::Kubectl.path().await?).args([
            "create",
            "--dry-run=server",
            "-f-",
        ]);
        ensure!(
            create.stdin(probe.clone()).output().await?.status.success()
                == (resource != "persistentvolumes")
        );
        Ok(())
    })
    .await
}
