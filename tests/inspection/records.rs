//! `holystone records`

use anyhow::{Result, ensure};
use holystone_lab::Cluster;
use serde_json::json;

use crate::common::{Objects, text};
use crate::fixture::{Site, ensure_says};

const HOSTILE: &str = "cannot remove \x1b]0;x\x07\n\u{9b}";

pub async fn filters_and_formats(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "audit", "Immediate").await?;
    // In the future, so that the controller of another test does not prune them.
    let records = [
        ("c", "2120-01-01", "n1", "shop", "data", "Erased"),
        ("b", "2120-01-02", "n2", "shop", "logs", "Failed"),
        ("a", "2120-01-03", "n1", "bank", "data", "Erased"),
    ];
    for (name, day, node, namespace, claim, outcome) in records {
        let spec = json!({
            "outcome": outcome, "startedAt": format!("{day}T11:00:00Z"), "finishedAt": format!("{day}T12:00:00Z"),
            "node": node, "claim": { "namespace": namespace, "name": claim, "uid": format!("uid-{name}") },
            "persistentVolume": format!("pv-{name}"), "method": "zero", "dataMayRemain": false, "message": HOSTILE,
        });
        let metadata = json!({ "name": name, "labels": { "test": "audit" } });
        let kind = json!({ "apiVersion": "holystone.dev/v1alpha1", "kind": "ErasureRecord", "metadata": metadata, "spec": spec });
        cluster.create(kind).await?;
    }
    for (filter, expected) in [
        ("-A", "cba"),
        ("--claim data", "ca"),
        ("--claim shop/data", "c"),
        ("--claim uid-b", "b"),
        ("-n shop", "cb"),
        ("--node n1", "ca"),
        ("--volume pv-a", "a"),
        ("--since 2120-01-02", "ba"),
        ("--until 2120-01-02", "cb"),
        ("--since 2120-01-02T12:00:01Z --node n1", "a"),
        ("--until 7d", ""),
    ] {
        let report = site.json(&format!("records -l test=audit {filter}")).await?;
        let items = report["items"].as_array().into_iter().flatten();
        let found: String = items.map(|item| text(&item["name"])).collect();
        ensure!(found == expected, "{filter}: {report}");
    }
    ensure!(site.json("records --claim uid-b").await?["items"][0]["message"] == HOSTILE);
    for format in ["wide", "json", "yaml"] {
        let shown = site.run(&format!("records --claim uid-b -o {format}")).await?.stdout;
        ensure_says(&shown, "cannot remove")?;
        ensure!(shown.chars().all(|c| c == '\n' || !c.is_control()), "{shown:?}");
    }
    let table = site.run("records --claim uid-b").await?.stdout;
    let row = table.split_whitespace().skip(9).collect::<Vec<_>>().join(" ");
    ensure!(
        row == "2120-01-02T12:00:00Z n2 shop/logs pv-b zero <none> Failed may-remain None",
        "{table}"
    );
    let none = site.run("records --node nowhere").await?;
    ensure!(none.status.success() && none.stdout.is_empty(), "{none:?}");
    ensure_says(&none.stderr, "No records found")
}
