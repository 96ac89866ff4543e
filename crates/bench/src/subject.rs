//! The programs that are measured, and how each is started: on loopback, without leader election or rate limit, and
//! with its Events and default logging.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use berth_testbed::objects::with;
use berth_testbed::{Cluster, Process, built, crds, free_port};
use serde_json::{Value, json};

/// An upstream controller that berth is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    Kueue,
    Karmada,
    KubeControllerManager,
}

/// A program whose run of a scenario is measured.
#[derive(PartialEq, Eq)]
pub(crate) enum Subject {
    /// The floor: a plain client that makes only the requests that the result needs.
    PlainClient,
    Berth(&'static str),
    Peer(Peer, PathBuf),
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PlainClient => formatter.write_str("floor"),
            Self::Berth(_) => formatter.write_str("berth"),
            Self::Peer(peer, _) => write!(formatter, "{peer:?}"),
        }
    }
}

impl Subject {
    /// The CRDs that the program needs in order to start, although their kinds stay empty.
    pub(crate) fn definitions(&self) -> Vec<Value> {
        let clusterwide =
            |api_version, kind| with(crds::schemaless(api_version, kind), json!({"spec": {"scope": "Cluster"}}));
        let (config, policy) = ("config.karmada.io/v1alpha1", "policy.karmada.io/v1alpha1");
        match self {
            Self::Peer(Peer::Karmada, _) => vec![
                clusterwide(config, "ResourceInterpreterCustomization"),
                clusterwide(config, "ResourceInterpreterWebhookConfiguration"),
                clusterwide(policy, "ClusterPropagationPolicy"),
                crds::schemaless(policy, "PropagationPolicy"),
            ],
            _ => Vec::new(),
        }
    }

    /// Starts the program. Returns `None` for the plain client, which runs in this process.
    pub(crate) fn start(&self, cluster: &Cluster, framework: &str) -> Result<Option<Process>> {
        let (program, flags) = match self {
            Self::PlainClient => return Ok(None),
            Self::Berth(binary) => {
                let pace = if *binary == "berth-ttl" { "--max-deletes-per-second=0" } else { "" };
                (built(binary)?, format!("--leader-elect=false --metrics-bind-address=127.0.0.1:0 {pace}"))
            }
            Self::Peer(Peer::Kueue, path) => {
                std::fs::write(
                    cluster.scratch().join("kueue.json"),
                    kueue_configuration(cluster, framework)?.to_string(),
                )?;
                (path.clone(), "--config=kueue.json --feature-gates=VisibilityOnDemand=false,MultiKueue=false".into())
            }
            Self::Peer(Peer::Karmada, path) => (path.clone(), format!("{UNLIMITED} {KARMADA}")),
            Self::Peer(Peer::KubeControllerManager, path) => {
                (path.clone(), format!("{UNLIMITED} --controllers=ttl-after-finished-controller --secure-port=0"))
            }
        };
        let mut command = Command::new(program);
        command
            .current_dir(cluster.scratch())
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig())
            .args(flags.split_whitespace());
        cluster.spawn("subject", command).map(Some)
    }
}

const UNLIMITED: &str = "--leader-elect=false --kube-api-qps=100000 --kube-api-burst=100000";
/// The flags of karmada-controller-manager. Its resource detector cannot be turned off, only kept away from most kinds.
const KARMADA: &str = "--controllers=gracefulEviction --feature-gates=PropagateDeps=false --metrics-bind-address=0
    --health-probe-bind-address=0 --rate-limiter-qps=100000 --rate-limiter-bucket-size=100000
    --skipped-propagating-apis=apps;batch;autoscaling;policy;apiextensions.k8s.io;apiregistration.k8s.io;\
    admissionregistration.k8s.io;certificates.k8s.io;coordination.k8s.io;discovery.k8s.io;node.k8s.io;\
    flowcontrol.apiserver.k8s.io;networking.k8s.io;rbac.authorization.k8s.io;resource.k8s.io;\
    scheduling.k8s.io;storage.k8s.io";

/// Kueue's configuration, with the numbers of workers that its manifests ship with.
fn kueue_configuration(cluster: &Cluster, framework: &str) -> Result<Value> {
    for (from, to) in [("apiserver.crt", "tls.crt"), ("apiserver.key", "tls.key")] {
        std::fs::copy(cluster.scratch().join(from), cluster.scratch().join(to))?;
    }
    let own = [("Workload", 10), ("LocalQueue", 5), ("ClusterQueue", 5)]
        .map(|(kind, count)| (format!("{kind}.kueue.x-k8s.io"), count));
    Ok(json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": format!("127.0.0.1:{}", free_port()?)},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": free_port()?, "certDir": cluster.scratch()},
        "internalCertManagement": {"enable": false},
        "leaderElection": {"leaderElect": false},
        "clientConnection": {"qps": -1},
        "controller": {"groupKindConcurrency": own.into_iter().chain([("Job.batch".into(), 5), ("Pod".into(), 5)]).collect::<Value>()},
        "integrations": {"frameworks": [framework]},
    }))
}
