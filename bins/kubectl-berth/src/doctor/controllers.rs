//! The checks of each controller: that it has a leader and its CRDs, and that its upstream counterpart does not run
//! too.

use std::collections::BTreeSet;

use berth_api::cluster::{DEPLOYMENT, LEASE, Lease};
use berth_integrations::registry;
use jiff::{SignedDuration, Timestamp};

use super::{Check, Status, requirements};
use crate::installed::{self, Deployment};
use crate::snapshot::Snapshot;

/// The label selector for the Deployments of Volcano's and Karmada's controller managers.
pub(super) const UPSTREAM_SELECTOR: &str = "app in (volcano-controller,karmada-controller-manager)";
/// The allowance for clock skew, since a Lease's renewal time comes from another machine's clock.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(15);

/// One of berth's controllers, whether or not it is installed.
pub(super) struct Controller {
    program: &'static str,
    deployment: Option<Deployment>,
    /// A description of each of its Leases that is held.
    leaders: Vec<String>,
}

/// Describes each held Lease of this name, as in `pod-1 holds the Lease namespace/name`.
fn lease_holders(snapshot: &Snapshot, name: &str, now: Timestamp) -> Vec<String> {
    let leases = snapshot.of(LEASE).filter(|it| *it.metadata.name == *name).filter_map(|it| it.read::<Lease>().ok());
    let held = |Lease { metadata, spec }| {
        let renewed: Timestamp = spec.renew_time?.parse().ok()?;
        let is_fresh =
            now.duration_since(renewed) <= SignedDuration::from_secs(spec.lease_duration_seconds.into()) + CLOCK_SKEW;
        (is_fresh && !spec.holder_identity.is_empty())
            .then(|| format!("{} holds the Lease {}", spec.holder_identity, metadata.key()))
    };
    leases.filter_map(held).collect()
}

pub(super) fn find(snapshot: &Snapshot, now: Timestamp) -> Vec<Controller> {
    let controller = |program| {
        let deployment = installed::running(snapshot, program).next();
        let lease = deployment.as_ref().and_then(|it| it.value("leader-elect-resource-name")).unwrap_or(program);
        Controller { program, leaders: lease_holders(snapshot, lease, now), deployment }
    };
    requirements::PROGRAMS.into_iter().map(controller).collect()
}

impl Controller {
    fn is_installed(&self) -> bool {
        self.deployment.is_some() || !self.leaders.is_empty()
    }

    fn observes(&self) -> bool {
        self.deployment.as_ref().is_some_and(Deployment::observes)
    }

    /// Whether it runs against another API server, as berth-eviction does against Karmada's.
    fn uses_other_api_server(&self) -> bool {
        self.deployment.as_ref().is_some_and(|it| it.value("kubeconfig").is_some())
    }

    pub(super) fn leader_check(&self, snapshot: &Snapshot) -> Check {
        let (status, message) = match &self.deployment {
            _ if !self.leaders.is_empty() => (Status::Ok, self.leaders.join("; ")),
            Some(_) if self.uses_other_api_server() => {
                (Status::Unknown, "Its Lease is on the API server that its --kubeconfig names".into())
            }
            Some(it) if it.value("leader-elect") == Some("false") || it.value("dry-run") == Some("true") => {
                (Status::Unknown, format!("Deployment {} takes no Lease", it.key))
            }
            _ if snapshot.failed_list(LEASE).is_some() => {
                (Status::Unknown, "Leases cannot be listed in all namespaces".into())
            }
            Some(Deployment { key, object }) => {
                let ready = object["status"]["readyReplicas"].as_u64().unwrap_or(0);
                (Status::Failed, format!("Nobody holds its Lease. Deployment {key} has {ready} ready replicas"))
            }
            None if snapshot.failed_list(DEPLOYMENT).is_some() => (Status::Absent, "Nobody holds its Lease".into()),
            None => (Status::Absent, "It is not installed".into()),
        };
        status.of("leader", self.program, message)
    }

    pub(super) fn crd_check(&self, snapshot: &Snapshot) -> Option<Check> {
        if self.uses_other_api_server() {
            return None;
        }
        let kinds = requirements::of(self.program, self.observes()).map(|(kind, _)| kind);
        // A cluster need not have every kind of job that berth-quota can queue.
        let missing: BTreeSet<_> =
            kinds.filter(|kind| !snapshot.serves(kind) && registry::job_kind(kind).is_none()).collect();
        if missing.is_empty() {
            return Some(Status::Ok.of("CRDs", self.program, "All the CRDs that it uses are installed"));
        }
        let status = if !self.is_installed() {
            Status::Absent
        } else if missing.iter().any(|kind| requirements::is_essential(self.program, kind)) {
            Status::Failed
        } else {
            Status::Warning
        };
        let names: Vec<_> = missing.into_iter().map(|kind| kind.definition_name()).collect();
        Some(status.of("CRDs", self.program, format!("Missing: {}", names.join(", "))))
    }

    /// Checks that the Kueue, Karmada or Volcano controller that this one replaces does not run beside it.
    pub(super) fn upstream_check(&self, snapshot: &Snapshot, kueue_lease: &str, now: Timestamp) -> Option<Check> {
        let (system, app, part, effect) = match self.program {
            "berth-quota" => return self.kueue_check(snapshot, kueue_lease, now),
            "berth-eviction" => (
                "Karmada",
                "karmada-controller-manager",
                "gracefulEviction",
                "removes eviction tasks that berth-eviction would keep",
            ),
            "berth-job" => ("Volcano", "volcano-controller", "job-controller", "runs the same Jobs"),
            _ => return None,
        };
        let runs_it = |it: &Deployment| {
            let listed = it.values("controllers");
            let names = |signs: &[&str]| {
                listed.iter().any(|name| name.strip_suffix(part).is_some_and(|sign| signs.contains(&sign)))
            };
            !names(&["-"]) && (listed.is_empty() || listed.contains(&"*") || names(&["", "+"]))
        };
        let deployments: Vec<_> = installed::labelled(snapshot, "app", app).collect();
        let lease = if system == "Volcano" { "vc-controller-manager" } else { app };
        let (status, message) =
            match (deployments.iter().find(|it| runs_it(it)), lease_holders(snapshot, lease, now).pop()) {
                (Some(it), _) if self.is_installed() => (
                    Status::Failed,
                    format!("{system}'s Deployment {} {effect}. Add -{part} to its --controllers", it.key),
                ),
                (Some(it), _) => (
                    Status::Ok,
                    format!("{system}'s Deployment {} does this work, and berth's controller is not installed", it.key),
                ),
                _ if !self.is_installed() => return None,
                (None, Some(holder)) if deployments.is_empty() => {
                    (Status::Unknown, format!("{system} runs ({holder}). Make sure that its --controllers has -{part}"))
                }
                _ if snapshot.failed_list(DEPLOYMENT).is_some() => {
                    (Status::Unknown, "Deployments cannot be listed in all namespaces".into())
                }
                _ => (Status::Ok, format!("{system}'s {part} does not run")),
            };
        Some(status.of("upstream", self.program, message))
    }

    fn kueue_check(&self, snapshot: &Snapshot, kueue_lease: &str, now: Timestamp) -> Option<Check> {
        let (status, message) = match lease_holders(snapshot, kueue_lease, now).pop() {
            Some(holder) if self.is_installed() && !self.observes() => (
                Status::Warning,
                format!(
                    "Kueue is admitting Workloads ({holder}), so berth-quota is not. See `kubectl berth take-over`"
                ),
            ),
            Some(holder) => (Status::Ok, format!("Only Kueue is admitting Workloads ({holder})")),
            None if !self.is_installed() => return None,
            None if snapshot.failed_list(LEASE).is_some() => {
                (Status::Unknown, "Leases cannot be listed in all namespaces".into())
            }
            None if self.observes() => (
                Status::Warning,
                "berth-quota runs in observe mode and Kueue has no leader, so no Workload is admitted".into(),
            ),
            None => (Status::Ok, "Kueue has no leader".into()),
        };
        Some(status.of("upstream", self.program, message))
    }
}
