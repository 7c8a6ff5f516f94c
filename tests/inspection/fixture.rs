//! A namespace, a class and a node of one name, and ways to ask about them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Output, Process, Program, eventually};
use serde_json::{Value, json};

use crate::common::{
    AgentConfig, Handle, Objects, agent_command, binary, holystone, manifests, text,
};

pub struct Site {
    pub cluster: Cluster,
    pub name: String,
}

impl Site {
    pub async fn new(cluster: &Cluster, stem: &str, binding_mode: &str) -> Result<Self> {
        let name = cluster.namespace(stem).await?;
        let mut class = manifests::class(&name, "Delete");
        class["volumeBindingMode"] = binding_mode.into();
        cluster.create(class).await?;
        let node = cluster.create(manifests::node(&name)).await?;
        let ready = json!([{ "type": "Ready", "status": "True" }]);
        node.patch_status(json!({ "conditions": ready, "allocatable": { "pods": "100" } })).await?;
        node.patch(json!({ "spec": { "taints": null } })).await?;
        Ok(Self { cluster: cluster.clone(), name })
    }

    pub async fn volume(&self, suffix: &str) -> Result<Handle> {
        let name = format!("{}-{suffix}", self.name);
        let path = format!("/mnt/{name}");
        self.cluster.create(manifests::local_volume(&name, &self.name, &self.name, &path)).await
    }

    /// Makes these paths in a new folder, and starts an agent whose disks are that folder's entries.
    pub fn agent_on_folders(&self, paths: &[&str]) -> Result<(Process, PathBuf)> {
        let (cluster, name) = (&self.cluster, &self.name);
        let (folder, kubelet) = (cluster.temp_dir()?, cluster.temp_dir()?);
        std::fs::create_dir_all(kubelet.join("pods"))?;
        for path in paths {
            std::fs::create_dir_all(folder.join(path))?;
        }
        let config = AgentConfig::with_class(
            cluster,
            name,
            &folder.to_string_lossy(),
            "allowPlainFolders: true",
        )?;
        let agent = agent_command(cluster, name, &config).arg("--kubelet-dir").arg(kubelet);
        Ok((agent.spawn("agent")?, folder))
    }

    pub async fn claim(&self, name: &str) -> Result<Handle> {
        self.cluster.create(manifests::claim(&self.name, name, &self.name)).await
    }

    /// A claim of a class that binds at once, touched so that it need not wait for the binder's resync.
    pub async fn bound_claim(&self, name: &str) -> Result<Handle> {
        let claim = self.claim(name).await?;
        self.until_bound(&claim).await.map(|()| claim)
    }

    pub async fn until_bound(&self, claim: &Handle) -> Result<()> {
        eventually("the claim to be bound", async || {
            let touched = claim.annotate("touched", Some(&fastrand::u64(..).to_string())).await?;
            ensure!(touched["status"]["phase"] == "Bound", "{touched}");
            Ok(())
        })
        .await
    }

    pub async fn run(&self, line: &str) -> Result<Output> {
        holystone(&self.cluster, &line.split(' ').collect::<Vec<_>>()).output().await
    }

    pub async fn json(&self, line: &str) -> Result<Value> {
        let output = self.run(&format!("{line} -o json")).await?;
        serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))
    }

    /// Waits until the chain has these reasons, checks the exit code, and returns the text.
    pub async fn why(&self, object: &str, reasons: &str, exit_code: i32) -> Result<String> {
        fn chain(finding: &Value) -> Vec<&str> {
            let causes = finding["causes"].as_array().into_iter().flatten().flat_map(chain);
            [text(&finding["reason"])].into_iter().chain(causes).collect()
        }
        let line = format!("why {object} -n {}", self.name);
        eventually(&format!("{object} to be explained by {reasons}"), async || {
            let report = self.json(&line).await?;
            ensure!(chain(&report["items"][0]).join(" ") == reasons, "{report}");
            Ok(())
        })
        .await?;
        let output = self.run(&line).await?;
        ensure!(output.status.code() == Some(exit_code), "{output:?}");
        Ok(output.stdout)
    }

    /// Pastes into a shell the command that `explanation` gives under `purpose`.
    pub async fn follow_advice(&self, explanation: &str, purpose: &str) -> Result<()> {
        let mut lines = explanation.lines().skip_while(|line| !line.contains(purpose));
        let command = lines.nth(1).with_context(|| format!("no {purpose:?} in {explanation}"))?;
        // Nothing here would finish a deletion that kubectl waits for, or answer a question.
        let script = format!(
            r#"kubectl() {{ if [ "$1" = delete ]; then "$K" "$@" --wait=false; else "$K" "$@"; fi; }}
               holystone() {{ if [ "$1" = disk ]; then "$H" "$@" --yes; else "$H" "$@"; fi; }}
               {command}"#
        );
        let shell = self.cluster.command("sh").args(["-c", &script]);
        shell.env("K", Program::Kubectl.path().await?).env("H", binary()).run().await.map(drop)
    }
}

pub fn ensure_says(text: &str, words: &str) -> Result<()> {
    ensure!(text.contains(words), "expected {words:?} in:\n{text}");
    Ok(())
}
