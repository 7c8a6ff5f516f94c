//! An agent in the guest, with a Node that has no kubelet.

use anyhow::Result;
use holystone_lab::{Cluster, Guest, Process};

use crate::site::Site;

pub const BLOCK: &str = "volumeMode: Block";

#[derive(Clone)]
pub struct Machine {
    pub cluster: Cluster,
    pub guest: Guest,
}

impl From<Machine> for Guest {
    fn from(machine: Machine) -> Self {
        machine.guest
    }
}

impl Machine {
    /// Its folder is in the guest. `fields` go into the class's entry.
    pub async fn site(&self, fields: &str) -> Result<Site> {
        let mut site = Site::new(&self.cluster, fields).await?;
        site.folder = format!("/run/{}", site.class);
        site.configure(fields)?;
        self.guest.sh(&format!("mkdir {}", site.folder)).await?;
        Ok(site)
    }

    pub fn start_agent(&self, site: &Site) -> Result<Process> {
        let agent = self.guest.command("holystone").args(["agent", "--discovery-period=2s"]);
        let listen = format!("--listen-address=127.0.0.1:{}", port_of(site));
        agent
            .args([&listen, "--node-name", &site.node_name, "--config-dir"])
            .arg(site.config.path())
            .spawn("agent")
    }

    pub async fn link(&self, site: &Site, entry: &str, device: &str) -> Result<()> {
        self.guest.sh(&format!("ln -sfn {device} {}", site.path(entry))).await.map(drop)
    }

    pub async fn metrics(&self, site: &Site) -> Result<String> {
        let script = format!(
            r"exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3",
            port_of(site)
        );
        self.guest.command("bash").args(["-ec", &script]).run().await
    }
}

/// The last test's agent may still be ending.
fn port_of(site: &Site) -> u16 {
    let number = site.class.rsplit('-').next().and_then(|number| number.parse::<u16>().ok());
    8000 + number.unwrap_or_default()
}
