//! The ways in which a laptop reaches a cluster.

use std::fs;
use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Command, Options, Program, eventually};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::common::{holystone, text};
use crate::fixture::ensure_says;

/// The admin's kubeconfig, after a change to its cluster and user.
fn kubeconfig(lab: &Cluster, change: impl FnOnce(&mut Value, &mut Value)) -> Result<PathBuf> {
    let mut config: Value = serde_json::from_slice(&fs::read(lab.kubeconfig())?)?;
    let mut cluster = config["clusters"][0]["cluster"].take();
    change(&mut cluster, &mut config["users"][0]["user"]);
    config["clusters"][0]["cluster"] = cluster;
    let path = lab.temp_dir()?.join("config");
    fs::write(&path, config.to_string())?;
    Ok(path)
}

fn any_command(cluster: &Cluster) -> Command {
    holystone(cluster, &["restore", "--list"])
}

/// A user whose credentials are the file `answer` in the folder. Each run adds a line to `runs`.
fn plugin(folder: &Path) -> Value {
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >>"$FOLDER/runs"; cat "$FOLDER/answer""#;
    json!({ "exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script],
        "env": [{ "name": "FOLDER", "value": folder }], "provideClusterInfo": true,
    } })
}

pub async fn a_proxy(cluster: Cluster) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (proxy, tunnels) = (listener.local_addr()?.to_string(), Arc::new(AtomicUsize::new(0)));
    let mut server = String::new();
    // Only the proxy knows this name, which is in the API server's certificate.
    let behind = kubeconfig(&cluster, |cluster, _| {
        server = text(&cluster["server"]).replace("https://", "");
        cluster["server"] = "https://kubernetes.default.svc".into();
    })?;
    let count = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(tunnel(client, server.clone()));
        }
    });
    let stated =
        kubeconfig(&cluster, |cluster, _| cluster["proxy-url"] = format!("http://{proxy}").into())?;
    for (config, no_proxy, is_proxied) in
        [(&*behind, "example.com,", true), (&stated, "*", true), (cluster.kubeconfig(), "", false)]
    {
        let command = any_command(&cluster).kubeconfig(config).env("HTTPS_PROXY", &proxy);
        command.env("NO_PROXY", no_proxy).run().await?;
        ensure!((tunnels.swap(0, Ordering::SeqCst) > 0) == is_proxied, "{}", config.display());
    }
    Ok(())
}

async fn tunnel(client: TcpStream, server: String) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0 && head.starts_with("CONNECT "));
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

pub async fn a_list_with_a_missing_file(cluster: Cluster) -> Result<()> {
    let absent = cluster.temp_dir()?.join("absent");
    let list = format!("{}::{}", absent.display(), cluster.kubeconfig().display());
    any_command(&cluster).kubeconfig(list).run().await?;
    let output = any_command(&cluster).kubeconfig(absent).output().await?;
    ensure!(output.status.code() == Some(5), "{output:?}");
    ensure_says(&output.stderr, "KUBECONFIG names no file that exists")
}

pub async fn another_user(cluster: Cluster) -> Result<()> {
    for line in ["why pv --as eve", "--as eve restore --list", "restore --list --as-user eve"] {
        let command = holystone(&cluster, &line.split(' ').collect::<Vec<_>>());
        let refused = command.output().await?;
        ensure!(refused.status.code() == Some(6) && refused.stderr.contains("eve"), "{refused:?}");
        let admitted =
            command.args(["--as-group", "a", "--as-group", "system:masters"]).output().await?;
        ensure!(!admitted.stderr.contains("eve"), "{admitted:?}");
    }
    Ok(())
}

pub async fn an_exec_plugin(cluster: Cluster) -> Result<()> {
    let (folder, mut token) = (cluster.temp_dir()?, Value::Null);
    let config = kubeconfig(&cluster, |_, user| {
        token = std::mem::replace(user, plugin(&folder))["token"].take()
    })?;
    let answer = |end: &str| {
        fs::write(
            folder.join("answer"),
            json!({ "status": { "token": token, "expirationTimestamp": end } }).to_string(),
        )
    };
    let runs = || fs::read_to_string(folder.join("runs"));
    answer("2999-01-01T00:00:00Z")?;
    holystone(&cluster, &["status"]).kubeconfig(&config).output().await?;
    ensure!(runs()?.lines().count() == 1 && runs()?.contains("https://127.0.0.1"), "{}", runs()?);

    answer("2000-01-01T00:00:00Z")?;
    let _watch = holystone(&cluster, &["status", "--watch"]).kubeconfig(&config).spawn("watch")?;
    eventually("the token to be renewed", async || {
        ensure!(runs()?.lines().count() >= 3);
        Ok(())
    })
    .await?;

    fs::write(folder.join("answer"), r#"{"status":"secret"}"#)?;
    let output = any_command(&cluster).kubeconfig(&config).output().await?;
    ensure!(output.status.code() == Some(5) && !output.stderr.contains("secret"), "{output:?}");
    Ok(())
}

const MAKE_KEYS: &str = r#"
    cd "$0"
    openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=authority
    openssl req -x509 -newkey rsa:2048 -nodes -keyout idp.key -out idp.crt -subj /CN=idp -CA ca.crt -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    user='-newkey rsa:2048 -nodes -keyout user.key -subj /O=system:masters/CN=user'
    # The first is for OpenSSL 3.2 and later.
    openssl req -x509v1 $user -config /dev/null -CA ca.crt -CAkey ca.key -out user.crt ||
        openssl req -new $user | openssl x509 -req -CA ca.crt -CAkey ca.key -out user.crt
    openssl x509 -in user.crt -text | grep 'Version: 1'"#;

fn make_keys(folder: &Path) -> Result<()> {
    let made = std::process::Command::new("sh").args(["-ec", MAKE_KEYS]).arg(folder).output()?;
    ensure!(made.status.success(), "{made:?}");
    Ok(())
}

/// From a file and from a plugin.
pub async fn a_version_1_certificate() -> Result<()> {
    let keys = tempfile::tempdir()?;
    let (folder, file) = (keys.path(), |name| keys.path().join(name));
    make_keys(folder)?;
    let flag = format!("--client-ca-file={}", file("ca.crt").display());
    let cluster =
        Cluster::start(Options::control_plane().without_controller_manager().api_server_flag(flag))
            .await?;
    let files = json!({ "client-certificate": file("user.crt"), "client-key": file("user.key") });
    let [certificate, key] = ["user.crt", "user.key"].map(|name| fs::read_to_string(file(name)));
    let status = json!({ "clientCertificateData": certificate?, "clientKeyData": key? });
    fs::write(file("answer"), json!({ "status": status }).to_string())?;
    for credentials in [files, plugin(folder)] {
        any_command(&cluster)
            .kubeconfig(kubeconfig(&cluster, |_, user| *user = credentials)?)
            .run()
            .await?;
    }
    ensure!(fs::read_to_string(file("runs"))?.lines().count() == 1);
    cluster.shutdown().await
}

/// The provider hands out a service account's token, which the API server accepts with no more set-up.
pub async fn an_expired_oidc_token(cluster: Cluster) -> Result<()> {
    let (folder, namespace) = (cluster.temp_dir()?, cluster.namespace("oidc").await?);
    make_keys(&folder)?;
    let token = cluster.kubectl(["create", "token", "default", "-n", &namespace]).await?;
    let issuer = start_provider(&folder, token.trim())?;
    std::os::unix::fs::symlink(Program::Kubectl.path().await?, folder.join("kubectl"))?;
    for (path, stored) in [(folder.clone(), "second"), (cluster.temp_dir()?, "first")] {
        let settings = json!({
            "idp-issuer-url": issuer, "idp-certificate-authority": folder.join("ca.crt"),
            "client-id": "a", "client-secret": "b", "refresh-token": "first",
            // Its claims are {"exp":1}.
            "id-token": "e30.eyJleHAiOjF9.e30",
        });
        let config = kubeconfig(&cluster, |_, user| {
            *user = json!({ "auth-provider": { "name": "oidc", "config": settings } })
        })?;
        let command = any_command(&cluster).kubeconfig(&config).env("PATH", path);
        let output = command.env("SSL_CERT_FILE", folder.join("ca.crt")).output().await?;
        ensure_says(&output.stderr, &format!("system:serviceaccount:{namespace}:default"))?;
        ensure_says(&fs::read_to_string(config)?, stored)?;
    }
    Ok(())
}

/// Gives one answer to everything, which serves as its discovery document and as its tokens. Returns its address.
fn start_provider(folder: &Path, token: &str) -> Result<String> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let issuer = format!("https://{}", listener.local_addr()?);
    let body = json!({ "token_endpoint": issuer, "access_token": "a", "id_token": token, "refresh_token": "second" });
    let body = body.to_string();
    let chain = vec![CertificateDer::from_pem_file(folder.join("idp.crt"))?];
    let provider =
        rustls::crypto::CryptoProvider::get_default().context("the lab has chosen none")?.clone();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let config = Arc::new(
        config.with_single_cert(chain, PrivateKeyDer::from_pem_file(folder.join("idp.key"))?)?,
    );
    let answer = move |socket| -> Result<()> {
        let stream =
            rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone())?, socket);
        let (mut stream, mut head) = (std::io::BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head)? > 0);
        }
        let head = head.to_lowercase();
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0");
        stream.read_exact(&mut vec![0; length.parse().context("its length")?])?;
        let headers = format!(
            "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
            body.len()
        );
        Ok(write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}")?)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket: std::net::TcpStream| drop(answer(socket)))
    });
    Ok(issuer)
}
