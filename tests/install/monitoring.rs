//! The alert rules and the dashboard.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use anyhow::{Result, ensure};
use holystone_lab::{Program, Suite};
use serde_json::{Value, json};

use crate::common::text;
use crate::rendering::{find, render, run};

const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/install/alerts.yaml");

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test("monitoring::alerts_fire_when_they_should", alerts_fire_when_they_should)
        .test("monitoring::every_query_is_valid", every_query_is_valid)
}

async fn alerts_fire_when_they_should() -> Result<()> {
    run(Command::new(Program::Promtool.path().await?).args(["test", "rules", ALERT_TESTS]))?;
    let (rules, _) = shipped().await?;
    let cases = std::fs::read_to_string(ALERT_TESTS)?;
    for alert in strings_under(&rules, "alert") {
        ensure!(cases.contains(&format!("alertname=\"{alert}\"")), "no case makes {alert} fire");
    }
    Ok(())
}

async fn every_query_is_valid() -> Result<()> {
    let queries = strings_under(&shipped().await?.1, "expr");
    ensure!(!queries.is_empty());
    let rule = |(number, query)| json!({ "record": format!("query{number}"), "expr": query });
    let rules: Vec<_> = queries.iter().enumerate().map(rule).collect();
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "{}", json!({ "groups": [{ "name": "dashboard", "rules": rules }] }))?;
    run(Command::new(Program::Promtool.path().await?).args(["check", "rules"]).arg(file.path()))
        .map(drop)
}

/// Checks the rules and the dashboard against what running components serve.
pub async fn ensure_all_are_served(exposition: &str) -> Result<()> {
    // Only an NVMe drive has the first two, and only a pool the next three. Other tests look for those.
    let elsewhere = [
        "holystone_disk_wear_ratio",
        "holystone_disk_media_errors",
        "holystone_pool_available",
        "holystone_pool_bytes",
        "holystone_pool_volumes",
        "up",
    ];
    let mut served = BTreeSet::from(elsewhere.map(str::to_owned));
    for declared in exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let endings: &[&str] = match declared.split_once(' ') {
            Some((_, "counter")) => &["_total"],
            Some((_, "histogram")) => &["_bucket", "_count", "_sum"],
            _ => &[""],
        };
        let name = declared.split(' ').next().unwrap_or_default();
        served.extend(endings.iter().map(|ending| format!("{name}{ending}")));
    }
    let (rules, dashboard) = shipped().await?;
    let mut queries = [strings_under(&rules, "expr"), strings_under(&dashboard, "expr")].concat();
    queries.extend(
        strings_under(&dashboard, "query").into_iter().filter(|query| query != "prometheus"),
    );
    for query in queries {
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_metric = |word: &&str| {
            *word == "up" || word.starts_with("holystone_") || word.starts_with("local_")
        };
        let named: Vec<_> = words.filter(is_metric).collect();
        ensure!(!named.is_empty(), "{query} names no metric of ours");
        for name in named {
            ensure!(served.contains(name), "{name} is not served: {query}");
        }
    }
    Ok(())
}

/// The rules and the dashboard, as the chart installs them.
async fn shipped() -> Result<(Value, Value)> {
    let objects = render("{prometheusRule: {enabled: true}, dashboard: {enabled: true}}").await?;
    let dashboard = &find(&objects, "ConfigMap", "holystone-dashboard")?["data"]["holystone.json"];
    Ok((
        find(&objects, "PrometheusRule", "holystone")?.clone(),
        serde_json::from_str(text(dashboard))?,
    ))
}

fn strings_under(tree: &Value, key: &str) -> Vec<String> {
    let children = tree
        .as_array()
        .into_iter()
        .flatten()
        .chain(tree.as_object().into_iter().flat_map(|map| map.values()));
    let own = tree[key].as_str().map(str::to_owned);
    own.into_iter().chain(children.flat_map(|child| strings_under(child, key))).collect()
}
