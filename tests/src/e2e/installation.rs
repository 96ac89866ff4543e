//! The packaged chart, as a Helm release on a real node.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use berth_testbed::objects::{self, KUEUE};
use berth_testbed::{Cluster, RealNode, Versions, built, wait_until, workspace};
use serde_json::Value;

use super::{SYSTEM, TEAM};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const RELEASE: &str = "prod";

fn dist(name: &str) -> PathBuf {
    workspace().join("dist").join(name)
}

/// Starts a cluster whose node has berth's image.
pub(super) fn start_node(name: &str, versions: Versions, definitions: &[Value]) -> Result<RealNode> {
    RealNode::start(name, versions, definitions, &dist(&format!("berth-image-{VERSION}.tar")))
}

pub(super) struct Installation<'a> {
    pub cluster: &'a Cluster,
    /// The values that it was installed with, for `--set`.
    values: &'a str,
}

impl<'a> Installation<'a> {
    /// Runs `helm install`, and returns when Helm has seen every Deployment available.
    pub(super) fn install(cluster: &'a Cluster, values: &'a str) -> Result<Self> {
        let installation = Self { cluster, values };
        let notes = installation.helm("install", &["--create-namespace"])?;
        assert!(notes.contains("runs ttl, eviction, quota, job"), "{notes}");
        Ok(installation)
    }

    /// Runs `helm upgrade` with more flags, and waits until every pod from before has gone.
    pub(super) fn upgrade(&self, flags: &[&str]) -> Result<()> {
        let before = self.pods()?;
        self.helm("upgrade", &[&["--set=podLabels.generation=second"], flags].concat())?;
        let is_old = |pod: &Value| before.iter().any(|old| old["metadata"]["uid"] == pod["metadata"]["uid"]);
        wait_until("the old pods to go", || Ok(!self.pods()?.iter().any(is_old)))
    }

    fn helm(&self, command: &str, more: &[&str]) -> Result<String> {
        let chart = dist(&format!("berth-{VERSION}.tgz")).display().to_string();
        let arguments = [command, RELEASE, &chart, "-n", SYSTEM, "--wait", "--timeout=4m", "--set", self.values];
        self.cluster.run("helm", &[&arguments, more].concat())
    }

    pub(super) fn pods(&self) -> Result<Vec<Value>> {
        self.cluster.admin.list("v1", "Pod", SYSTEM)
    }

    /// Waits until the release has this many pods, all ready, and checks that none has crashed or failed a probe.
    pub(super) fn await_ready(&self, count: usize) -> Result<()> {
        wait_until("every replica", || {
            Ok(self.pods()?.iter().filter(|pod| objects::is_true(pod, "Ready")).count() == count)
        })?;
        for pod in self.pods()? {
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{}", pod["status"]);
        }
        Ok(())
    }

    /// Runs `helm uninstall` and the rest of the documented removal. Users' objects stay, and new Jobs are not blocked.
    pub(super) fn remove(self) -> Result<()> {
        let admin = &self.cluster.admin;
        let kinds = [
            (KUEUE, "Workload"),
            (KUEUE, "ClusterQueue"),
            (objects::VOLCANO_JOB, "Job"),
            ("berth.dev/v1alpha1", "CleanupPolicy"),
        ];
        let count = |(api_version, kind): &(&str, &str)| Ok(admin.list(api_version, kind, "")?.len());
        let counts = || kinds.iter().map(count).collect::<Result<Vec<_>>>();
        let kept = counts()?;
        self.cluster.run("helm", &["uninstall", RELEASE, "-n", SYSTEM])?;
        wait_until("berth's pods to go", || Ok(self.pods()?.is_empty()))?;
        for api_service in ["v1beta2.visibility.kueue.x-k8s.io", "v1alpha1.tenant.berth.dev"] {
            admin.handle(&objects::named("apiregistration.k8s.io/v1", "APIService", "", api_service)).wait_gone()?;
        }
        assert!(counts()? == kept && !kept.contains(&0));
        admin.create(&objects::queued_job(TEAM, "afterwards", "1", "ready"))?;
        clear_finalizers(self.cluster)
    }
}

/// Runs the script from the docs that removes berth's finalizers, and checks that none are left.
fn clear_finalizers(cluster: &Cluster) -> Result<()> {
    let page = std::fs::read_to_string(workspace().join("docs/installing.md"))?;
    let script = page
        .split("```")
        .find(|block| block.contains("/metadata/finalizers"))
        .and_then(|block| block.strip_prefix("sh"));
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script.ok_or_else(|| anyhow!("the docs have no such script"))?])
        .env("KUBECONFIG", cluster.kubeconfig());
    ensure!(shell.env("PATH", format!("{}:/usr/bin:/bin", built("programs")?.display())).status()?.success());
    for (api_version, kind) in [("v1", "Pod"), (KUEUE, "Workload"), (KUEUE, "ClusterQueue"), (KUEUE, "ResourceFlavor")]
    {
        assert!(
            cluster.admin.list(api_version, kind, "")?.iter().all(|object| object["metadata"]["finalizers"].is_null()),
            "{kind}"
        );
    }
    Ok(())
}
