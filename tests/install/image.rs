//! The shipped image, through a real registry.

use std::process::Command;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Image, Program, free_port};
use serde_json::json;

use crate::common::binary;
use crate::rendering::run;

pub async fn is_pushed_and_runs_when_pulled(cluster: Cluster) -> Result<()> {
    let (folder, address) = (cluster.temp_dir()?, format!("127.0.0.1:{}", free_port()?));
    let storage = json!({ "filesystem": { "rootdirectory": folder.join("registry") } });
    let config = json!({ "version": "0.1", "http": { "addr": address }, "storage": storage });
    std::fs::write(folder.join("config"), config.to_string())?;
    let registry =
        cluster.command(Program::Registry.path().await?).arg("serve").arg(folder.join("config"));
    let registry = registry.spawn("registry")?;
    registry.wait_for_log("listening on").await?;

    tokio::task::spawn_blocking(move || {
        let (archive, name) = (folder.join("a:b.tar"), format!("{address}/team/holystone:1"));
        Image::shipped(binary()).named(&name).write(&archive)?;
        ensure!(Image::push(&archive, &name, true).is_err(), "plain HTTP was accepted unasked");
        Image::push(&archive, &name, false)?;
        let pull_and_run = r#"
            skopeo --insecure-policy copy --quiet --src-tls-verify=false "docker://$0" dir:pulled
            mkdir root
            for layer in $(jq -r '.layers[].digest[7:]' pulled/manifest.json); do tar -xf "pulled/$layer" -C root; done
            chroot root sh -ec 'holystone --version; cryptsetup --version; /scripts/shred.sh -h
                truncate -s 300M /disk; mkfs.xfs -N /disk; mkfs.ext4 -q /disk; dumpe2fs -h /disk'"#;
        let printed = run(Command::new("sh").args(["-ec", pull_and_run, &name]).current_dir(&folder))?;
        ensure!(printed.starts_with(concat!("holystone ", env!("CARGO_PKG_VERSION"))), "{printed}");
        // Linux 5.10 mounts neither.
        ensure!(printed.contains("nrext64=0") && !printed.contains("orphan_file"), "{printed}");
        Ok(())
    })
    .await?
}
