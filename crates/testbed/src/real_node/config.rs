//! The configuration files of a real node's programs. Paths are as the node sees them.

use serde_json::{Value, json};

use super::{NODE_ADDRESS, NODE_NAME, POD_RANGE, SERVICE_RANGE};

/// The image that `init.sh` makes of BusyBox. Unless it is given a command, it waits for SIGTERM.
const BUSYBOX_IMAGE: &str = "trainer:1";

/// The files, by name.
pub(super) fn files() -> [(&'static str, String); 5] {
    [
        ("containerd.toml", containerd()),
        ("kubelet.json", kubelet().to_string()),
        ("kube-proxy.json", kube_proxy().to_string()),
        ("cni/pods.conflist", network().to_string()),
        (
            "Corefile",
            format!(
                "cluster.local {{\n bind {NODE_ADDRESS}\n kubernetes {{\n kubeconfig kubeconfig testbed\n ttl 1\n }}\n}}\n"
            ),
        ),
    ]
}

/// The node's root may use neither cgroups, AppArmor nor overlays, so those are off.
fn containerd() -> String {
    format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni = {{ bin_dir = "/run/node/runtime/usr/lib/cni", conf_dir = "/run/node/cni" }}
"#
    )
}

fn kubelet() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        // Only this node's network can reach the kubelet, so the API server needs no certificate for logs and exec.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        // The rest keeps it from using cgroups, and from acting on the state of the machine's disk and memory.
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": {},
        "imageGCHighThresholdPercent": 100,
    })
}

/// The limits of connection tracking are the machine's, so they are left alone.
fn kube_proxy() -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "kubeconfig"},
        "hostnameOverride": NODE_NAME,
        "clusterCIDR": POD_RANGE,
        "mode": "iptables",
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
}

fn network() -> Value {
    let addresses = json!({"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": SERVICE_RANGE}]});
    let bridge = json!({"type": "bridge", "bridge": "pods", "isGateway": true, "hairpinMode": true, "ipam": addresses});
    json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
}
