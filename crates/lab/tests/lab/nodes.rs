//! Real nodes, disks and images.

use anyhow::{Context, Result, ensure};
use holystone_lab::{
    BUSYBOX_IMAGE, Cluster, Filesystem, Image, MIB, Match, NodeOptions, Program, eventually,
    free_port,
};
use serde_json::json;

use crate::workloads::{run_on_volume, running_pod, wait_for_pod_log};

pub async fn pods_write_block_and_filesystem_volumes(cluster: Cluster) -> Result<()> {
    let node = cluster.node("node-1")?;
    let (block, blank) = (cluster.disk(16 * MIB).await?, cluster.disk(16 * MIB).await?);
    let mounted = cluster.disk(300 * MIB).await?;
    node.link(&block, "/mnt/volumes/block").await?;
    node.link(&blank, "/mnt/volumes/blank").await?;
    mounted.format(Filesystem::Xfs).await?;
    node.mount(&mounted, "/mnt/volumes/mounted").await?;

    tokio::try_join!(
        run_on_volume(
            &cluster,
            "Block",
            "/mnt/volumes/block",
            "echo raw | dd of=/volume conv=fsync"
        ),
        run_on_volume(
            &cluster,
            "Filesystem",
            "/mnt/volumes/blank",
            "grep '/volume ext4' /proc/mounts"
        ),
        run_on_volume(&cluster, "Filesystem", "/mnt/volumes/mounted", "echo kept >/volume/file"),
    )?;
    assert_eq!(block.read_at(0, 4)?, b"raw\n");
    assert_eq!(std::fs::read_to_string(node.path("/mnt/volumes/mounted/file"))?, "kept\n");
    Ok(())
}

pub async fn a_daemon_set_has_credentials_and_sees_later_mounts(cluster: Cluster) -> Result<()> {
    let (node, namespace) = (cluster.node("node-1")?, cluster.namespace("daemon").await?);
    // kubectl stands in for the product: it is large, needs shared libraries and speaks to the API
    // server.
    let image = cluster.load_holystone_image(Program::Kubectl.path().await?).await?;
    node.create_dir("/mnt/daemon")?;
    let daemon_set = format!(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: daemon, namespace: {namespace}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}
subjects: [{{kind: ServiceAccount, name: default}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: daemon, namespace: {namespace}}}
spec:
  selector: {{matchLabels: {{app: daemon}}}}
  template:
    metadata: {{labels: {{app: daemon}}}}
    spec:
      nodeSelector: {{kubernetes.io/hostname: node-1}}
      volumes: [{{name: disks, hostPath: {{path: /mnt/daemon}}}}]
      containers:
      - name: main
        image: {image}
        args: [get, serviceaccounts, --watch, --output=name]
        volumeMounts: [{{name: disks, mountPath: /disks, mountPropagation: HostToContainer}}]"
    );
    cluster.apply(daemon_set).await?;
    let pod = running_pod(&cluster, &namespace, "node-1").await?;
    let pod = pod["metadata"]["name"].as_str().context("no name")?;
    wait_for_pod_log(&cluster, &namespace, pod, "serviceaccount/default").await?;

    let list = async || {
        cluster.kubectl(["exec", "--namespace", &namespace, pod, "--", "ls", "/disks/late"]).await
    };
    node.write("/mnt/source/file", "")?;
    node.bind_mount("/mnt/source", "/mnt/daemon/late").await?;
    assert_eq!(list().await?, "file\n");
    node.unmount("/mnt/daemon/late").await?;
    assert_eq!(list().await?, "");
    Ok(())
}

pub async fn an_added_node_is_separate_registers_again_and_dies(cluster: Cluster) -> Result<()> {
    let first = cluster.node("node-1")?;
    first.write("/mnt/only-on-the-first", "")?;
    cluster
        .load_image(Image::busybox().named("localhost/web:lab").file("/www/index.html", "hello"))
        .await?;
    let second =
        cluster.add_node(NodeOptions::named("second").hostname_label("other-name")).await?;
    ensure!(
        !second.path("/mnt/only-on-the-first").exists()
            && !std::fs::exists("/mnt/only-on-the-first")?
    );

    cluster.kubectl(["delete", "node", "second"]).await?;
    second.restart_kubelet().await?;
    let namespace = cluster.namespace("web").await?;
    let web = json!({"name": "web", "image": "localhost/web:lab", "command": ["httpd", "-f", "-h", "/www"]});
    let spec =
        json!({"containers": [web], "nodeSelector": {"kubernetes.io/hostname": "other-name"}});
    let metadata = json!({"name": "web", "namespace": namespace});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await?;
    let pod = running_pod(&cluster, &namespace, "second").await?;
    let address = pod["status"]["podIP"].as_str().context("no address")?;
    let page =
        eventually("the page", async || first.http_get_from_pod(address, 80, "/").await).await?;
    assert_eq!(page.body, "hello");

    let resident = second.command("sleep").arg("3600").spawn("resident")?;
    // Other tests load images and start proxies while a node dies, and afterwards.
    let endless_import = "#!/bin/sh\ntouch /mnt/importing; exec sleep 3600";
    second.write("/mnt/ctr", endless_import)?;
    second.sh("chmod +x /mnt/ctr; mount --bind /mnt/ctr $(command -v ctr)").await?;
    let kill_during_import = async {
        let importing = async || Ok(std::fs::metadata(second.path("/mnt/importing"))?);
        eventually("the import", importing).await?;
        second.kill().await
    };
    let image = || cluster.load_image(Image::busybox().named("localhost/late:lab"));
    tokio::try_join!(image(), kill_during_import)?;
    tokio::try_join!(image(), cluster.proxy())?;
    ensure!(!resident.wait().await?.success() && second.sh("true").await.is_err());
    first.sh("true").await.map(drop)
}

pub async fn a_privileged_job_reads_a_grown_disk(cluster: Cluster) -> Result<()> {
    let (node, namespace) = (cluster.node("node-1")?, cluster.namespace("job").await?);
    let disk = cluster.disk(16 * MIB).await?;
    disk.grow(32 * MIB).await?;
    disk.write_at(32 * MIB - 6, b"marker")?;
    let container = json!({
        "name": "main", "image": BUSYBOX_IMAGE, "securityContext": {"privileged": true},
        "command": ["sh", "-c", format!("tail -c 6 {} | grep marker", disk.device().display())],
        "volumeMounts": [{"name": "dev", "mountPath": "/dev"}],
    });
    let pod = json!({
        "nodeName": node.name(), "restartPolicy": "Never", "containers": [container],
        "volumes": [{"name": "dev", "hostPath": {"path": "/dev"}}],
    });
    let (metadata, spec) =
        (json!({"name": "read", "namespace": namespace}), json!({"template": {"spec": pod}}));
    cluster
        .apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}))
        .await?;
    cluster
        .kubectl([
            "wait",
            "--namespace",
            &namespace,
            "job/read",
            "--for=condition=Complete",
            "--timeout=2m",
        ])
        .await?;

    disk.grow(300 * MIB).await?;
    disk.format(Filesystem::Xfs).await?;
    node.mount(&disk, "/mnt/growing").await?;
    node.grow(&disk, 600 * MIB).await?;
    let space = rustix::fs::statvfs(node.path("/mnt/growing"))?;
    ensure!(space.f_blocks * space.f_frsize > 500 * MIB);
    node.remount("/mnt/growing", "ro").await?;
    ensure!(node.write("/mnt/growing/file", "").is_err());
    Ok(())
}

pub async fn a_process_in_a_node_is_reachable_and_reaches_the_proxy(
    cluster: Cluster,
) -> Result<()> {
    let (node, proxy, port) = (cluster.node("node-1")?, cluster.proxy().await?, free_port()?);
    let kubectl = node.command(Program::Kubectl.path().await?);
    kubectl.clone().args(["get", "--raw=/version"]).run().await?;
    let server = kubectl
        .kubeconfig(proxy.kubeconfig())
        .args(["proxy", "--port", &port.to_string()])
        .spawn("server")?;
    server.wait_for_log("Starting to serve").await?;
    assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", server.pid()))?, "kubectl\n");

    let _fault = proxy.reject(Match::any().resource("secrets"), 403);
    assert_eq!(node.http_get(port, "/api/v1/secrets").await?.status, 403);
    assert_eq!(node.http_get(port, "/api/v1/nodes").await?.status, 200);
    ensure!(
        holystone_lab::http_get(port, "/").await.is_err(),
        "the node's port is open on the host"
    );
    Ok(())
}
