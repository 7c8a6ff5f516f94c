//! Verifying a large cluster's records, on its API server and in an export.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_api::kubernetes::ClaimRef;
use holystone_api::record::RecordChain;
use holystone_api::{Object, Operation, Write, names};
use holystone_erase::Outcome;
use holystone_lab::{Cluster, Options, Usage};
use holystone_ledger::{Head, Key, creation};
use holystone_node::{Account, Cause, Stated, Subject};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::common::{Objects, holystone, install_crds};
use crate::figures::{POLL, mebibytes, print};

/// The default `recordMaxCount`.
const PER_NODE: usize = 50;
const REPORT: &str = r#"{"outcome":"erased","identity":{"id":"","strong":true},"action":"zero","check":"sampled","dataMayRemain":false,"bytes":3840755982336,"files":0}"#;

pub async fn report() -> Result<()> {
    let count: usize = std::env::var("RECORDS").map_or(Ok(100_000), |count| count.parse())?;
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    install_crds(&cluster).await?;
    let nodes = stream::iter(0..count / PER_NODE).map(|node| add_chain(&cluster, node));
    let sizes: Vec<usize> = nodes.buffer_unordered(16).try_collect().await?;
    print(
        "a signed record, as stored",
        "holystone",
        format!("{} bytes", sizes.first().context("no records")?),
    );

    let bundle = cluster.temp_dir()?.join("records.jsonl");
    std::fs::write(&bundle, holystone(&cluster, &["records", "export"]).run().await?)?;
    for (place, words) in [("the cluster", None), ("an export", Some(&bundle))] {
        let started = Instant::now();
        let verify = holystone(&cluster, &["records", "verify"]).args(words).spawn("verify")?;
        let mut peak = 0;
        while verify.is_running() {
            peak = peak.max(Usage::of(verify.pid()).map_or(0, |usage| usage.peak_rss));
            tokio::time::sleep(POLL).await;
        }
        let (took, log) = (started.elapsed(), verify.log());
        ensure!(
            verify.wait().await?.success() && log.contains(&format!("{count} signed")),
            "{log}"
        );
        print(
            &format!("verifying {count} records in {place}"),
            "holystone",
            format!("{took:.1?}, {}", mebibytes(peak)),
        );
    }
    cluster.shutdown().await
}

/// Returns the size of its last record.
async fn add_chain(cluster: &Cluster, number: usize) -> Result<usize> {
    let (node, key) = (format!("worker-{number}.example.internal"), Key::generate()?);
    let name = format!("node-{node}-{}", names::digest(&[&node]));
    let (mut head, mut last) = (Head::start(&name, Some(&node), &key, Timestamp::now()), None);
    for turn in 0..PER_NODE {
        let record = erasure(&node, turn)?;
        let signed =
            head.append(&key, &record.target.name, body(record.clone())?["spec"].take(), None)?;
        last = Some(cluster.create(body(creation(&signed).context("no statement")?)?).await?);
    }
    let chain =
        json!({ "metadata": { "name": name }, "spec": { "node": node, "head": head.sign(&key)? } });
    cluster.create(body(Write::create(RecordChain::KIND, chain))?).await?;
    Ok(last.context("no record")?.get().await?.to_string().len())
}

fn erasure(node: &str, turn: usize) -> Result<Write> {
    let (id, uid) = (names::digest(&[node]), format!("0b5e6f1c-1111-2222-3333-{turn:012}"));
    let subject = Subject {
        node: Some(node.into()),
        disk: Some(format!("{node}-{id}")),
        identity: Some(format!("wwid:eui.{id}")),
        path: Some(format!("/mnt/disks/nvme-{id}")),
        volume: Some(format!("local-pv-{id}")),
        volume_uid: Some(uid.clone()),
        claim: Some(ClaimRef {
            namespace: "payments".into(),
            name: "data-postgres-0".into(),
            uid: uid.clone(),
        }),
        method: None,
    };
    let [model, serial, tool_version] =
        ["SAMSUNG MZQL23T8HCLS-00A07", "S64HNE0R500123", "0.1.0"].map(|it| Some(it.into()));
    let stated = Stated { model, serial, tool_version, ..Stated::default() };
    let evidence = Account { outcome: serde_json::from_str::<Outcome>(REPORT)?, stated }.into();
    let now = Timestamp::now();
    Ok(holystone_node::record(&subject, &evidence, Cause::Released, now..now, &[&uid]))
}

fn body(write: Write) -> Result<Value> {
    let Operation::Create(body) = write.operation else { anyhow::bail!("it creates nothing") };
    Ok(body)
}
