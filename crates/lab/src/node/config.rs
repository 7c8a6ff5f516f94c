//! The configuration files of a node's containerd, CNI plugin and kubelet.

use serde_json::{Value, json};

use super::wiring;
use crate::BUSYBOX_IMAGE;

/// In the node's own /run.
pub(super) const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

pub(crate) fn containerd(cni_programs: &str, cni_config: &std::path::Path) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "{CONTAINERD_SOCKET}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = {}, conf_dir = {} }}
"#,
        json!(cni_programs),
        json!(cni_config.to_string_lossy()),
    )
}

pub(crate) fn cni(number: u8) -> Value {
    let ipam = json!({"type": "host-local", "subnet": wiring::pod_subnet(number), "routes": [{"dst": "0.0.0.0/0"}]});
    json!({
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": ipam}],
    })
}

pub(crate) fn kubelet(cgroup: &str) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "cgroupRoot": cgroup,
        "volumePluginDir": "/var/lib/kubelet/flex-volumes",
        // Only the cluster's private network reaches the kubelet.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The machine's swap, free space and firewall are not the node's business.
        "failSwapOn": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "0%"},
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        // A collected image could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "maxPods": 250,
        "kubeAPIQPS": 1000,
        "kubeAPIBurst": 1000,
        // How long a changed ConfigMap takes to reach a pod.
        "syncFrequency": "10s",
        "volumeStatsAggPeriod": "10s",
    })
}
