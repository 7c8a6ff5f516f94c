//! Tenants come, grow and go in one volume group, plain and encrypted, while the power is cut. See docs/campaign.md.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holystone_api::names::SELECTED_NODE;
use holystone_lab::{Bus, GUEST_DEADLINE, MIB};
use serde_json::{Value, json};

use crate::agent::Machine;
use crate::common::{Objects, holystone, manifests, text};
use crate::pool_site::PoolSite;
use crate::tenant::Tenant;
use crate::{SECRET, holds_secret};

const POWER_CUTS: usize = 8;
const TENANTS: usize = 4;
/// About as long as an emulated agent takes for a round's work, so that the cut can come at any step of it.
const LONGEST_CALM_MS: u64 = 12_000;

struct Stay {
    tenant: Tenant,
    mebibytes: u64,
    /// How much of the volume it has filled with its marker.
    written: u64,
}

pub async fn power_cuts_lose_and_leak_nothing(machine: Machine) -> Result<()> {
    let seed = std::env::var("CAMPAIGN_SEED").map_or(Ok(fastrand::u64(..)), |it| it.parse())?;
    run(&machine, seed).await.with_context(|| format!("CAMPAIGN_SEED={seed}"))
}

async fn run(Machine { cluster, guest }: &Machine, seed: u64) -> Result<()> {
    let site = PoolSite::new(cluster, guest, "volumeGroup: NAME", json!({})).await?;
    let (group, secret) = (&site.name, format!("{}-secret", site.name));
    cluster.create(manifests::pool_class(&secret, group, json!({ "encrypted": "true" }))).await?;
    let disk = guest.disk(Bus::Nvme, 256 * MIB).await?;
    guest.sh(&format!("vgcreate -q {group} {}", disk.device())).await?;
    let mut _agent = site.start().await?;
    let (mut dice, mut stays) = (fastrand::Rng::with_seed(seed), Vec::<Stay>::new());
    let (mut left, mut growths) = (Vec::new(), 0);

    for _ in 0..POWER_CUTS {
        dice.shuffle(&mut stays);
        for Stay { tenant, .. } in stays.split_off(stays.len() / 2) {
            let volume = tenant.volume().await?;
            tenant.claim.delete().await?;
            left.push((tenant, volume));
        }
        if let Some(stay) = stays.first_mut() {
            (stay.mebibytes, growths) = (stay.mebibytes + 4, growths + 1);
            let requests = json!({ "storage": format!("{}Mi", stay.mebibytes) });
            stay.tenant
                .claim
                .patch(json!({ "spec": { "resources": { "requests": requests } } }))
                .await?;
        }
        while stays.len() < TENANTS {
            let class = if stays.len() % 2 == 0 { group } else { &secret };
            let tenant = Tenant::new(cluster, class, "4Mi", "Block", GUEST_DEADLINE).await?;
            tenant.claim.annotate(SELECTED_NODE, Some(group)).await?;
            stays.push(Stay { tenant, mebibytes: 4, written: 0 });
        }
        tokio::time::sleep(Duration::from_millis(dice.u64(..LONGEST_CALM_MS))).await;
        guest.cut_power().await?;
        guest.power_on().await?;
        _agent = site.start().await?;
        for stay in &mut stays {
            let volume = until_it_has_its_size(cluster, stay).await?;
            guest.sh(&search_and_write(group, stay, &volume)).await?;
            stay.written = stay.mebibytes;
        }
    }

    assert!(holds_secret(&disk)?);
    for Stay { tenant, .. } in stays {
        let volume = tenant.volume().await?;
        tenant.claim.delete().await?;
        left.push((tenant, volume));
    }
    let erased = left.iter().map(|(tenant, volume)| tenant.until_erased(volume));
    for ((_, volume), record) in left.iter().zip(try_join_all(erased).await?) {
        let is_encrypted = volume["spec"]["storageClassName"] == secret;
        ensure!((record["level"] == "KeyDestroyed") == is_encrypted, "{record}");
    }
    let rest = guest.sh(&format!("ls /var/lib/{group}/keys; lvs --noheadings {group}")).await?;
    ensure!(rest.is_empty() && !holds_secret(&disk)?, "{rest}");
    holystone(cluster, &["records", "verify"]).run().await?;
    println!("\n{} tenants, {growths} growths, {POWER_CUTS} power cuts, seed {seed}", left.len());
    Ok(())
}

async fn until_it_has_its_size(cluster: &holystone_lab::Cluster, stay: &Stay) -> Result<Value> {
    let name = stay.tenant.volume().await?["metadata"]["name"].take();
    let (volume, size) =
        (cluster.object("PersistentVolume", "", text(&name)), format!("{}Mi", stay.mebibytes));
    stay.tenant
        .until(&volume, "to have its size", |it| it["spec"]["capacity"]["storage"] == size)
        .await
}

/// A script that fails unless the volume has all that its tenant wrote and nobody's marker in the rest, and then fills it.
fn search_and_write(group: &str, stay: &Stay, volume: &Value) -> String {
    let Stay { tenant, mebibytes, written } = stay;
    let (name, secret) =
        (text(&volume["spec"]["csi"]["volumeHandle"]), String::from_utf8_lossy(SECRET));
    let (open, close) = if name.ends_with(".luks") {
        let open = format!("cryptsetup open --key-file /var/lib/{group}/keys/{name} $device own");
        (format!("{open}; device=/dev/mapper/own"), "cryptsetup close own")
    } else {
        Default::default()
    };
    format!(
        r#"device=/dev/{group}/{name}; until [ -e $device ]; do sleep 1; done
        {open}
        own() {{ yes "{secret} {claim}" | head -c "$1"M; }}
        [ "$(own {written} | cksum)" = "$(head -c {written}M $device | cksum)" ] || {{ echo LOST >&2; exit 1; }}
        if dd if=$device bs=1M skip={written} status=none | grep -qaF "{secret}"; then echo LEAK >&2; exit 1; fi
        own {mebibytes} | dd of=$device bs=1M iflag=fullblock conv=fsync status=none
        {close}"#,
        claim = tenant.claim.name
    )
}
