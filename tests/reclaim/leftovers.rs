//! What a tenant can leave on a volume besides data.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_erase::RootAttributes;
use holystone_lab::Filesystem;
use holystone_lab::MIB;
use serde_json::json;

use crate::common::{Objects, manifests, text};
use crate::identities::{device, is_intact, is_noted};
use crate::recycling::folder;
use crate::support::{Lab, NODE, recycle};

pub async fn a_partitioned_device_is_recycled(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let (volume, disk) = device(&lab, recycle()).await?;
    let tenancy = lab.rent(volume).await?;
    let device = disk.device().display();
    let partitions = async || node.sh(&format!("lsblk --noheadings --output TYPE {device}")).await;
    node.sh(&format!("addpart {device} 1 2048 4096")).await?;
    ensure!(partitions().await?.contains("part"));
    tenancy.claim.delete().await?;
    tenancy.until_recycled().await?;
    ensure!(!is_intact(&disk)? && !partitions().await?.contains("part"));
    Ok(())
}

pub async fn a_roots_attributes_are_reset_whether_or_not_they_were_noted(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    try_join_all([true, false].map(async |is_opted_in_early| {
        let annotations = if is_opted_in_early { recycle() } else { json!({}) };
        let volume = lab.volume("attributes", "Retain", annotations);
        let (path, disk) = (folder(&volume), lab.cluster.disk(32 * MIB).await?);
        disk.format(Filesystem::Ext4).await?;
        node.mount(&disk, &path).await?;
        let in_folder = async |script: &str| node.sh(&format!("cd {path}; {script}")).await;
        in_folder("chown 7:8 .; chmod 770 .").await?;
        let (class, volume) =
            (text(&volume["spec"]["storageClassName"]).to_owned(), volume.clone());
        if is_opted_in_early {
            in_folder("setfattr -n user.admin -v kept .; setfacl -d -m g:9:rwx .").await?;
        }
        let attributes = async || {
            let plan = node.command(crate::common::binary());
            let plan = plan.args(["erase", "--dry-run", "-o", "json", &path]).run().await?;
            let mut plan: serde_json::Value = serde_json::from_str(&plan)?;
            anyhow::Ok(serde_json::from_value::<RootAttributes>(plan["rootAttributes"].take())?)
        };
        let original = attributes().await?;
        let volume = lab.cluster.create(volume).await?;
        volume.until("to be ready", |volume| !is_opted_in_early || is_noted(volume)).await?;
        let namespace = lab.cluster.namespace("tenant").await?;
        let tenancy = lab.occupy(manifests::claim(&namespace, "data", &class)).await?;

        if is_opted_in_early {
            in_folder("chown 1000 .; chmod 700 .; setfattr -x user.admin .").await?;
        }
        let tenant = "for space in user trusted security; do setfattr -n $space.secret -v x .; done; \
            setfacl -m u:1000:rwx,d:u:1000:rwx .; touch file; chattr +i file .";
        in_folder(tenant).await?;
        ensure!(attributes().await? != original);
        tenancy.claim.delete().await?;
        if !is_opted_in_early {
            volume.until_phase("Released").await?;
            volume.annotate(names::RECLAIM, Some("Recycle")).await?;
        }
        tenancy.until_recycled().await?;
        let left = attributes().await?;
        ensure!(left == original, "{left:?} is not {original:?}");
        Ok(())
    }))
    .await
    .map(drop)
}
