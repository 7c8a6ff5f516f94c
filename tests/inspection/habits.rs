//! What kubectl's users expect of any command.

use std::os::unix::fs::symlink;
use std::process::Stdio;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Program};
use serde_json::{Value, json};

use crate::common::{binary, holystone, text};
use crate::fixture::{Site, ensure_says};

pub async fn choosing_objects(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "choice", "Immediate").await?;
    let name = &site.name;
    site.claim("one").await?.patch(json!({ "metadata": { "labels": { "site": name } } })).await?;
    site.claim("two").await?;
    let names = |report: Value| {
        let items = report["items"].as_array().into_iter().flatten();
        items.map(|item| text(&item["name"])).collect::<Vec<_>>().join(" ")
    };
    for (line, expected) in [
        (format!("why pvc -n {name}"), "one two"),
        (format!("-n {name} why persistentvolumeclaim two"), "two"),
        (format!("why pvc -A -l site={name}"), "one"),
        ("why pvc".to_owned(), ""),
    ] {
        let found = names(site.json(&line).await?);
        ensure!(found == expected, "{line}: {found}");
    }
    let yaml = site.run(&format!("why pvc/two -n {name} -o yaml --context lab")).await?.stdout;
    let report: Value = serde_saphyr::from_str(&yaml)?;
    ensure!(
        report["items"][0]["remedies"][0]["command"] == "kubectl get pv --context lab",
        "{yaml}"
    );

    for (line, exit_code, words) in [
        ("why pvc/one", 1, "no PersistentVolumeClaim one in namespace default"),
        ("why svc/one", 2, "pvc/NAME"),
        ("why pvc -l =(", 1, "found '='"),
        ("records --since yesterday", 2, "36h"),
    ] {
        let output = site.run(line).await?;
        ensure!(output.status.code() == Some(exit_code), "{line}: {output:?}");
        ensure_says(&output.stderr, words)?;
    }
    Ok(())
}

pub async fn plugin(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "plugin", "Immediate").await?;
    let volume = site.volume("a").await?;
    site.bound_claim("data").await?.delete().await?;
    volume.until_phase("Released").await?;
    let folder = cluster.temp_dir()?;
    symlink(binary(), folder.join("kubectl-holystone"))?;
    symlink(binary(), folder.join("kubectl_complete-holystone"))?;
    let kubectl = cluster.command(Program::Kubectl.path().await?).env("PATH", folder);

    let why = kubectl.clone().args(["holystone", "why", "pv", &volume.name]).output().await?;
    ensure!(why.status.code() == Some(4), "{why:?}");
    ensure_says(&why.stdout, "  kubectl holystone restore -n")?;
    let help = kubectl.clone().args(["holystone", "status", "--help"]).run().await?;
    ensure_says(&help, "Usage: kubectl holystone status")?;
    ensure_says(
        &kubectl.args(["__complete", "holystone", "rec"]).run().await?,
        "records\nreclaim\n",
    )
}

pub async fn completions(cluster: Cluster) -> Result<()> {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(holystone records --si); COMP_CWORD=2
        _holystone holystone --si records; echo "${COMPREPLY[@]}""#;
    let completed = cluster.command("bash").args(["-c", script, binary()]).run().await?;
    ensure!(completed == "--since\n", "{completed}");
    for shell in ["zsh", "fish"] {
        ensure_says(&holystone(&cluster, &["completions", shell]).run().await?, "all-namespaces")?;
    }
    Ok(())
}

pub async fn colour_and_pipes(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "colour", "Immediate").await?;
    site.claim("data").await?;
    let line = format!("why pvc/data -n {}", site.name);
    ensure!(!site.why("pvc/data", "NoFittingVolume", 3).await?.contains('\x1b'));
    for (no_colour, is_red) in [("", true), ("1", false)] {
        let on_terminal =
            cluster.command("script").args(["-qc", &format!(r#""$H" {line}"#), "/dev/null"]);
        let shown =
            on_terminal.env("H", binary()).env("NO_COLOR", no_colour).output().await?.stdout;
        ensure_says(&shown, "NoFittingVolume")?;
        ensure!(shown.contains("\x1b[31m") == is_red, "{shown:?}");
    }
    for (line, exit_code) in [(&*line, 3), ("completions zsh", 0), ("crds", 0)] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = tokio::process::Command::new(binary());
        command.args(line.split(' ')).env_clear().env("KUBECONFIG", cluster.kubeconfig());
        let output =
            command.stdout(writer).stderr(Stdio::piped()).spawn()?.wait_with_output().await?;
        ensure!(output.status.code() == Some(exit_code) && output.stderr.is_empty(), "{output:?}");
    }
    Ok(())
}
