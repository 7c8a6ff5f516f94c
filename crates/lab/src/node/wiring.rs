//! The cluster's private network: a hub that holds the control plane and routes between the nodes.
//!
//! Node or guest N is 10.89.N.2 on a link to the hub, and its pods are in 10.88.N.0/24. Nothing leads
//! outside.

use std::sync::Arc;

use anyhow::Result;

use crate::cluster::SERVICE_ADDRESS;
use crate::command::Command;
use crate::janitor::Janitor;
use crate::namespaces::{Isolation, Namespaces};

pub(crate) async fn create_hub(janitor: &Arc<Janitor>) -> Result<Arc<Namespaces>> {
    let hub = Namespaces::create(janitor, "network", Isolation::Network).await?;
    ip(janitor, &hub, format!("link set lo up\naddress add {}/32 dev lo\n", SERVICE_ADDRESS.ip()))
        .await?;
    // This setting belongs to the network namespace, not to the machine.
    hub.in_network(|| Ok(std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?))?;
    Ok(hub)
}

pub(crate) fn node_address(number: u8) -> String {
    format!("10.89.{number}.2")
}

pub(crate) fn gateway(number: u8) -> String {
    format!("10.89.{number}.1")
}

pub(super) fn pod_subnet(number: u8) -> String {
    format!("10.88.{number}.0/24")
}

pub(super) async fn connect(
    janitor: &Arc<Janitor>,
    hub: &Arc<Namespaces>,
    node: &Arc<Namespaces>,
    number: u8,
) -> Result<()> {
    let (address, gateway) = (node_address(number), gateway(number));
    let link = format!("link add node{number} type veth peer name eth0 netns {}", node.pid()?);
    let node_side = format!(
        "link set lo up
        address add {address}/30 dev eth0
        link set eth0 up
        route add default via {gateway}\n"
    );
    ip(janitor, hub, hub_side(&link, number)).await?;
    ip(janitor, node, node_side).await
}

/// The guest sets up its own end when it boots.
pub(crate) async fn connect_guest(
    janitor: &Arc<Janitor>,
    hub: &Arc<Namespaces>,
    number: u8,
) -> Result<()> {
    ip(janitor, hub, hub_side(&format!("tuntap add node{number} mode tap"), number)).await
}

fn hub_side(add_link: &str, number: u8) -> String {
    let (address, gateway, pods) = (node_address(number), gateway(number), pod_subnet(number));
    format!(
        "{add_link}
        address add {gateway}/30 dev node{number}
        link set node{number} up
        route add {pods} via {address}\n"
    )
}

async fn ip(janitor: &Arc<Janitor>, namespaces: &Arc<Namespaces>, batch: String) -> Result<()> {
    Command::new(janitor, "ip")
        .inside(Some(namespaces))
        .args(["-batch", "-"])
        .stdin(batch)
        .run()
        .await
        .map(drop)
}
