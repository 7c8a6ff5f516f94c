//! Signed records from a real agent, and the commands that an auditor runs on them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Match, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, holystone, text};
use crate::publishing::PLAIN;
use crate::releasing::occupied;
use crate::site::{MARKER, Site};

/// Runs `holystone records`, and returns its exit code and what it printed.
async fn records(cluster: &Cluster, words: &str) -> Result<(i32, String)> {
    let output = holystone(cluster, &["records"]).args(words.split(' ')).output().await?;
    Ok((output.status.code().unwrap_or(-1), output.stdout))
}

async fn report(cluster: &Cluster, words: &str) -> Result<(i32, Value)> {
    let (code, printed) = records(cluster, &format!("{words} -o json")).await?;
    Ok((code, serde_json::from_str(&printed).with_context(|| format!("records {words}"))?))
}

/// What `records verify` finds.
async fn troubles(cluster: &Cluster, words: &str) -> Result<Vec<String>> {
    let (code, findings) = report(cluster, format!("verify {words}").trim()).await?;
    let problems = findings["problems"].as_array().context("no list")?;
    ensure!(code == if problems.is_empty() { 0 } else { 3 }, "{code}: {findings}");
    Ok(problems.iter().map(|problem| text(&problem["trouble"]).to_owned()).collect())
}

async fn export(cluster: &Cluster) -> Result<PathBuf> {
    let path = cluster.temp_dir()?.join("records.jsonl");
    std::fs::write(&path, records(cluster, "export").await?.1)?;
    Ok(path)
}

/// Runs the script in docs/records.md beside the bundle.
async fn passes_openssl(cluster: &Cluster, bundle: &Path) -> Result<bool> {
    let page = include_str!("../../docs/records.md");
    let section = page.split("### With openssl").nth(1).context("the section is gone")?;
    let script =
        section.split("```").nth(1).and_then(|it| it.strip_prefix("sh")).context("no script")?;
    let script = format!("cd \"$(dirname \"$0\")\"\n{script}");
    let output = cluster.command("sh").args(["-c", &script]).arg(bundle).output().await?;
    ensure!(!output.stderr.contains("not found"), "{output:?}");
    Ok(output.status.success())
}

async fn turn_over(site: &Site) -> Result<()> {
    site.claim_and_write("a").await?.leave().await?;
    site.until_offered("a").await.map(drop)
}

pub async fn tampering_is_found_and_upkeep_is_not(cluster: Cluster) -> Result<()> {
    let cluster = &cluster;
    if holystone_lab::missing_privileges().is_none() {
        holystone_lab::install_packages()?;
    }
    let time = "2120-01-01T00:00:00Z";
    let site = Site::new(cluster, PLAIN).await?;
    let unsigned = |name: &str| {
        let spec = json!({ "node": site.node_name, "outcome": "Erased", "method": "remove", "startedAt": time, "finishedAt": time });
        json!({ "apiVersion": "holystone.dev/v1alpha1", "kind": "ErasureRecord", "metadata": { "name": name }, "spec": spec })
    };
    cluster.create(unsigned("old")).await?;
    site.add_folder("a")?;
    let agent = site.start()?;
    turn_over(&site).await?;
    let first = export(cluster).await?;
    let against = format!("--against {}", first.display());

    agent.kill().await?;
    let agent = site.command().arg("--rotate-key-after=1ms").spawn("rotating")?;
    turn_over(&site).await?;
    agent.kill().await?;
    site.config.set("recordMaxCount", "3")?;
    let agent = site.start()?;
    turn_over(&site).await?;
    turn_over(&site).await?;
    agent.kill().await?;
    let agent = site.start()?;
    eventually("a pruning", async || {
        let _: () = ensure!(site.records("a", "Erased").await?.len() == 3);
        Ok(())
    })
    .await?;
    agent.kill().await?;
    let (code, findings) = report(cluster, &format!("verify {against}")).await?;
    let expected = json!({ "verified": 3, "chains": 1, "pruned": 1, "unsigned": ["old"], "problems": [], "warnings": [] });
    assert_eq!((code, findings), (0, expected));
    let head = cluster.list("RecordChain", "").await?.pop().context("no chain")?;
    assert!(text(&head["spec"]["head"]["text"]).contains("oldKey"), "{head}");

    let bundle = export(cluster).await?;
    let offline = holystone(cluster, &["records", "verify"]).args([&first, &bundle]);
    let printed = offline.kubeconfig("/nonexistent").run().await?;
    assert!(printed.contains("4 signed records in 1 chain, 0 pruned, 0 problems"), "{printed}");
    assert!(passes_openssl(cluster, &bundle).await?);
    let whole = std::fs::read_to_string(&bundle)?;
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let signed: Vec<_> = lines.iter().filter(|line| line.contains("payloadType")).collect();
    let signature = |line: &str| line.split("\"sig\"").nth(1).unwrap_or_default().to_owned();
    let resigned = whole.replace(&signature(signed[0]), &signature(signed[1]));
    for damaged in signed.iter().map(|line| whole.replace(**line, "")).chain([resigned]) {
        std::fs::write(&bundle, &damaged)?;
        assert!(!passes_openssl(cluster, &bundle).await?, "{damaged}");
        assert!(!troubles(cluster, &bundle.display().to_string()).await?.is_empty());
    }

    let mut stored = cluster.list("ErasureRecord", "").await?;
    stored.retain(|record| record["metadata"]["name"] != "old");
    stored
        .sort_by_key(|record| text(&record["spec"]["finishedAt"]).parse::<jiff::Timestamp>().ok());
    let record = |index: usize| {
        cluster.object("ErasureRecord", "", text(&stored[index]["metadata"]["name"]))
    };
    record(0).patch(json!({ "spec": { "level": "Sanitized" } })).await?;
    record(2).delete().await?;
    cluster.create(unsigned("forged")).await?;
    assert_eq!(troubles(cluster, "").await?, ["Edited", "Removed", "NotSigned"]);
    assert_eq!(records(cluster, "export").await?.0, 3);

    // A reinstalled node has lost its key.
    std::fs::remove_dir_all(site.config.state_dir().join("signing-keys"))?;
    let _agent = site.start()?;
    turn_over(&site).await?;
    assert!(troubles(cluster, "").await?.contains(&"NewKey".into()));
    Ok(())
}

pub async fn an_erasure_that_cannot_be_signed_is_recorded_and_says_why(
    cluster: Cluster,
) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    agent.kill().await?;
    let proxy = cluster.proxy().await?;
    let _old_role = proxy.reject(Match::any().resource("recordchains"), 403);
    let agent = site.command().kubeconfig(proxy.kubeconfig()).spawn("refused")?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    site.record("a", "Erased").await?;
    agent.wait_for_log("it was written unsigned").await?;
    let (_, listed) = report(&cluster, &format!("--node {}", site.node_name)).await?;
    assert_eq!(listed["items"][0]["signed"], false);
    Ok(())
}

pub async fn a_claims_data_is_followed_until_the_raw_disk_has_none(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let disk = site.add_mount("a").await?;
    site.annotate_class("undo-period", Some("1h")).await?;
    let _agent = site.start()?;
    let is_on_raw_disk = || -> Result<bool> {
        let bytes = std::fs::read(disk.backing_file())?;
        Ok(bytes.chunks(1024).any(|block| block.starts_with(MARKER)))
    };
    let remaining = async || -> Result<Vec<String>> {
        let (code, answer) =
            report(&cluster, &format!("--remaining -n {}", site.namespace)).await?;
        let places = answer["places"].as_array().context("no list")?;
        ensure!(code == if places.is_empty() { 0 } else { 4 }, "{code}: {answer}");
        Ok(places.iter().map(|place| text(&place["state"]).to_owned()).collect())
    };
    let tenant = site.claim_and_write("a").await?;
    std::fs::File::open(site.file("a/marker"))?.sync_all()?;
    assert!(is_on_raw_disk()? && remaining().await? == ["Bound"]);
    tenant.leave().await?;
    site.until_state("a", "Held").await?;
    assert_eq!(remaining().await?, ["Held"]);
    holystone(&cluster, &["reclaim", "--yes", &tenant.volume.name]).run().await?;
    site.until_offered("a").await?;
    assert!(is_on_raw_disk()? && remaining().await? == ["LowLevel"]);

    site.annotate_class("free-space", Some("discard")).await?;
    site.claim("a").await?.leave().await?;
    site.until_state("a", "Held").await?;
    site.decide("erase --yes", "a").await?;
    site.until_offered("a").await?;
    assert!(!is_on_raw_disk()? && remaining().await?.is_empty());

    let user =
        cluster.kubectl(["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]).await?;
    let (_, listed) = report(&cluster, &format!("-n {}", site.namespace)).await?;
    let version = env!("CARGO_PKG_VERSION");
    for (index, done) in
        [["remove", "Unlinked", "Reclaim"], ["remove+discard", "Unmapped", "DiskErase"]]
            .iter()
            .enumerate()
    {
        let said = ["method", "level", "cause", "requestedBy", "toolVersion"]
            .map(|field| text(&listed["items"][index][field]));
        assert_eq!(said, [done[0], done[1], done[2], user.trim(), version]);
    }
    let (_, sheet) = records(&cluster, &format!("-n {} -o csv", site.namespace)).await?;
    assert!(sheet.lines().count() == 3 && sheet.contains(r#""Erased","Unmapped""#), "{sheet}");
    Ok(())
}

pub async fn forgetting_records_only_a_disk_that_may_hold_data(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Delete").await?;
    site.add_folder("used")?;
    let last_tenant = site.claim_and_write("used").await?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    for entry in ["a", "used"] {
        std::fs::rename(site.file(entry), cluster.temp_dir()?.join(entry))?;
        site.until_state(entry, "Missing").await?;
    }
    last_tenant.leave().await?;
    last_tenant.volume.until_phase("Released").await?;
    site.decide("forget --yes", "a").await?;
    site.decide("forget --yes", "used").await?;
    assert!(site.records("a", "NotErased").await?.is_empty());
    let (_, listed) = report(&cluster, &format!("--claim {}", last_tenant.claim_uid)).await?;
    let said =
        ["outcome", "level", "cause", "signed"].map(|field| listed["items"][0][field].clone());
    assert_eq!(said, [json!("NotErased"), json!("None"), json!("DiskForget"), json!(true)]);
    Ok(())
}
