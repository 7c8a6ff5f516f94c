//! Credentials that come from another program: an exec plugin, or an OIDC provider.

use std::io::{IsTerminal, stdin};
use std::process::Stdio;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Failure;
use super::kubeconfig::Target;

/// kubectl too counts a token as expired this long before it is.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// So that a plugin with short-lived credentials does not run for each request.
const SHORTEST_USE: SignedDuration = SignedDuration::from_secs(5);

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Puts the credentials into `user`, and returns when to obtain new ones.
pub async fn obtain(user: &mut AuthInfo, target: &Target) -> Result<Option<Timestamp>, Failure> {
    let has_token = user.token.is_some() || user.token_file.is_some();
    // Left to kube, the plugin would run three times, and ask for a second factor each time.
    if let Some(plugin) = user.exec.take().filter(|_| !has_token) {
        let issued = run_plugin(&plugin).await?;
        user.token = issued.token.map(Into::into);
        if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data)
        {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        let earliest = Timestamp::now().checked_add(SHORTEST_USE)?;
        let due = issued.expiration_timestamp.map(|end| end.checked_sub(MARGIN)).transpose()?;
        return Ok(due.map(|due| due.max(earliest)));
    }
    if user.auth_provider.as_ref().is_some_and(|provider| provider.name == "oidc") {
        if oidc_renewal(user).is_none() {
            refresh_through_kubectl(target).await?;
            user.auth_provider = target.read_user()?.auth_provider;
        }
        return Ok(oidc_renewal(user));
    }
    Ok(None)
}

async fn run_plugin(plugin: &ExecConfig) -> Result<Issued, Failure> {
    let program = plugin.command.as_deref().ok_or("the kubeconfig's exec plugin has no command")?;
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    let mut spec = json!({ "interactive": interactive });
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request =
        json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });
    let variables =
        plugin.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let started = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let running = started
        .map_err(|error| format!("the credential plugin {program} did not start: {error}"))?;
    let output = running.wait_with_output().await?;
    if !output.status.success() {
        return Err(format!("the credential plugin {program} failed ({})", output.status).into());
    }
    // The parser's message could quote the token.
    let answer: ExecCredential = serde_json::from_slice(&output.stdout)
        .map_err(|_| format!("the credential plugin {program} printed no ExecCredential"))?;
    Ok(answer.status)
}

/// `None` if the ID token is due already.
fn oidc_renewal(user: &AuthInfo) -> Option<Timestamp> {
    let payload = user.auth_provider.as_ref()?.config.get("id-token")?.split('.').nth(1)?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
    let end = Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()?;
    end.checked_sub(MARGIN).ok().filter(|due| *due > Timestamp::now())
}

/// A provider may accept each refresh token once. kubectl stores the next one in the kubeconfig, under its own lock;
/// kube does not, which would log the user out of kubectl. So kube refreshes only where kubectl has not.
async fn refresh_through_kubectl(target: &Target) -> Result<(), Failure> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=20s"]);
    kubectl.arg(format!("--context={}", target.context));
    kubectl.env("KUBECONFIG", std::env::join_paths(&target.files)?).stdin(Stdio::null());
    let _ = kubectl.kill_on_drop(true).output().await;
    Ok(())
}
