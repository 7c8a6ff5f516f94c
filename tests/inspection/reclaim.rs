//! `holystone reclaim` on a terminal and in a script.

use anyhow::{Result, ensure};
use holystone_api::names::{RECLAIM, RELEASE, UNDO_PERIOD};
use holystone_lab::Cluster;
use serde_json::{Value, json};

use crate::common::{Objects, binary, manifests, text};
use crate::fixture::{Site, ensure_says};

/// No controller runs, so a request shows only on the PV.
pub async fn asks_only_on_a_terminal(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "ask", "Immediate").await?;
    let mut volume = manifests::local_volume(&site.name, &site.name, &site.name, "/mnt/ask");
    volume["metadata"]["annotations"] = json!({ RECLAIM: "Recycle", UNDO_PERIOD: "24h" });
    volume["spec"]["claimRef"] = json!({ "namespace": site.name, "name": "data", "uid": "gone" });
    let volume = cluster.create(volume).await?;
    volume.until_phase("Released").await?;
    let requests = async || {
        let volume = volume.get().await?;
        let state =
            serde_json::from_str::<Value>(text(&volume["metadata"]["annotations"][RELEASE]));
        anyhow::Ok(state.unwrap_or_default()["reclaimRequests"].as_u64().unwrap_or(0))
    };
    let on_terminal = async |flags: &str, answer: &str| {
        let line = format!(r#""$HOLYSTONE" reclaim {} {flags}"#, volume.name);
        let script = cluster.command("script").args(["-qec", &line, "/dev/null"]);
        script.env("HOLYSTONE", binary()).stdin(answer).output().await
    };

    let refused = on_terminal("", "n\n").await?;
    ensure_says(&refused.stdout, "its data is held until")?;
    ensure!(!refused.status.success() && requests().await? == 0, "{refused:?}");
    let agreed = on_terminal("", "y\n").await?;
    ensure!(agreed.status.success() && requests().await? == 1, "{agreed:?}");
    let unasked = on_terminal("--yes", "").await?;
    ensure!(!unasked.stdout.contains("[y/N]") && requests().await? == 2, "{unasked:?}");
    let scripted = site.run(&format!("reclaim {}", volume.name)).await?;
    ensure!(scripted.status.success() && requests().await? == 3, "{scripted:?}");
    Ok(())
}
