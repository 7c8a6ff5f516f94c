//! PostgreSQL between a node and a guest that is one, which has the stores that need device-mapper.

#![allow(dead_code, reason = "the tests of moves use the rest")]

#[path = "../moves/postgres.rs"]
mod postgres;
#[path = "../moves/site.rs"]
mod site;

use anyhow::Result;
use holystone_lab::{Bus, Cluster, GUEST_DEADLINE, Group, GuestOptions, Image, MIB, Options};
use serde_json::json;

use self::site::{NODES, Site};
use crate::common::{Objects, binary, manifests};
use crate::{chart, chart_cycle};

/// The first node runs this machine's lvm, if it has one, and must find no such group.
const GROUP: &str = "holystone-lab-moves";

pub fn group() -> Group {
    Group::new("moves", chart_cycle::with_a_slow_node(Options::nodes(1)))
        .timeout(3 * GUEST_DEADLINE)
        .test_on_demand("postgres_keeps_every_commit_in_lvm_and_encrypted", there_and_back)
}

async fn there_and_back(cluster: Cluster) -> Result<()> {
    cluster.load_image(Image::shipped(binary())).await?;
    let guest = cluster.add_guest(GuestOptions::named(NODES[1]).with_kubelet()).await?;
    let disk = guest.disk(Bus::Nvme, 512 * MIB).await?;
    guest.sh(&format!("vgcreate -q {GROUP} {}", disk.device())).await?;
    let site = Site::new(cluster.clone(), Some(guest));
    site.mount(NODES[0], "/mnt/pool", 512).await?;
    let pools = json!([
        { "name": "files", "hostDir": "/mnt/pool", "storageClass": true },
        { "name": "group", "volumeGroup": GROUP, "storageClass": true },
    ]);
    let controller = json!({ "controllers": ["reclaim", "move"] });
    chart::install(&cluster, &json!({ "pools": pools, "controller": controller })).await?;
    cluster
        .create(manifests::pool_class("secret", "group", json!({ "encrypted": "true" })))
        .await?;
    postgres::keeps_every_commit(&site, "files", &["group", "files", "secret", "files"]).await
}
