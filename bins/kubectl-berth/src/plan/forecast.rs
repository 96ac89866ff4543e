//! Works out a plan, by running the controllers' rules on the snapshot with the manifests applied.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_admission::Overdraft;
use berth_api::Name;
use berth_api::frameworks::{DEPLOYMENT, POD};
use berth_api::kueue::{CLUSTER_QUEUE, QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::Key;
use berth_quota_rules::{Forecast, Settings, Simulation};
use berth_ttl_rules::CleanupState;
use berth_workload::resources::quantity;
use jiff::Timestamp;

use super::submissions::{Submission, Submitter};
use super::{Overlay, Plan, PlannedChange};
use crate::clean_up::{self, CleanUp, CleanUpEvaluator};
use crate::job_names::{JobNames, job_of};
use crate::snapshot::Snapshot;
use crate::work::{Identity, Progress, replicas};
use crate::workload_index::group_name;
use crate::{admission, nodes, work_kinds};

/// The actions of a plan, in the order in which they are shown.
const ACTIONS: [&str; 10] =
    ["Preempt", "Evict", "Exceed", "Admit", "Reserve", "Wait", "Run", "Delete", "DeleteLater", "Keep"];

/// The most jobs that the row of a ClusterQueue over its quota names.
const MOST_HOLDERS_NAMED: usize = 5;

impl Plan {
    pub(crate) fn of(snapshot: &mut Snapshot, overlay: &Overlay, settings: Settings, now: Timestamp) -> Result<Self> {
        admission::assume_namespaces(snapshot, overlay.new_jobs.iter().map(|(_, object)| object));
        let changes = match admission::failed_essential_list(snapshot).or(nodes::failed_list(snapshot)) {
            Some(_) => Vec::new(),
            None => admissions(snapshot, overlay, settings, now)?,
        };
        Ok(Self::with_deletions(changes, snapshot, overlay, now))
    }

    /// The plan that has these changes in admission, and the deletions.
    pub(super) fn with_deletions(
        mut changes: Vec<PlannedChange>,
        snapshot: &mut Snapshot,
        overlay: &Overlay,
        now: Timestamp,
    ) -> Self {
        // Waiting for the ledger only delays a deletion by a minute or so, which a plan ignores.
        snapshot.remove(USAGE_RECORD, &Key::new("", SUMMARY_RECORD));
        changes.extend(deletions(snapshot, overlay, now));
        changes.sort_by_key(|change| ACTIONS.iter().position(|action| *action == change.action));
        Self { changes, preempted_in_other_namespaces: None }
    }
}

/// The changes in admission. The new jobs are submitted one by one, each after the simulation has settled.
fn admissions(
    snapshot: &Snapshot,
    overlay: &Overlay,
    settings: Settings,
    now: Timestamp,
) -> Result<Vec<PlannedChange>> {
    let (mut simulation, submissions) = submit_all(snapshot, overlay, settings, now)?;
    let forecasts = simulation.forecasts();
    let mut reported: BTreeSet<_> = forecasts.iter().map(|it| it.workload.metadata.key()).collect();
    let mut planned = Snapshot::default();
    forecasts.iter().for_each(|forecast| planned.insert(WORKLOAD, forecast.workload.clone()));
    let mut changes: Vec<_> = forecasts.into_iter().map(PlannedChange::from).collect();
    if overlay.changes_quota {
        changes.extend(simulation.overdrafts().into_iter().map(|overdraft| excess(overdraft, snapshot)));
    }
    for submission in submissions {
        changes.extend(waits(submission, &mut simulation, &mut reported));
    }
    for PlannedChange { identity, message, .. } in &mut changes {
        for snapshot in [&planned, snapshot] {
            *message = JobNames { snapshot, namespace: &identity.namespace }.in_message(message);
        }
    }
    Ok(changes)
}

/// A simulation that has been given all that is new.
pub(super) fn submit_all(
    snapshot: &Snapshot,
    overlay: &Overlay,
    settings: Settings,
    now: Timestamp,
) -> Result<(Simulation, Vec<Submission>)> {
    let job_settings = settings.jobs().clone();
    let mut submitter = Submitter::new(admission::simulation(snapshot, settings, now), snapshot, job_settings, now)?;
    for (deployment, ordinals) in &overlay.grown_deployments {
        submitter.submit_pods(DEPLOYMENT, deployment, ordinals.clone())?;
    }
    overlay.new_jobs.iter().try_for_each(|(kind, object)| submitter.submit(kind, object))?;
    Ok((submitter.simulation, submitter.submissions))
}

/// The row of a ClusterQueue that would be over its quota.
fn excess(
    Overdraft { cluster_queue, flavor_resource, used, excess, holders }: Overdraft,
    snapshot: &Snapshot,
) -> PlannedChange {
    let names = JobNames { snapshot, namespace: &Name::default() };
    let named = holders.iter().take(MOST_HOLDERS_NAMED).map(|it| names.of(&Key::new(&it.namespace, &it.workload)));
    let unnamed =
        (holders.len() > MOST_HOLDERS_NAMED).then(|| format!("and {} more", holders.len() - MOST_HOLDERS_NAMED));
    let [used, excess] = [used, excess].map(|amount| quantity(&flavor_resource.resource, amount));
    PlannedChange {
        action: "Exceed",
        identity: Identity::new(CLUSTER_QUEUE, &Name::default(), &cluster_queue),
        workload: None,
        reason: "OverQuota".into(),
        message: format!(
            "It uses {used} {flavor_resource}, and admits no more of that until {excess} is free. These go on running: {}",
            named.chain(unnamed).collect::<Vec<_>>().join(", ")
        ),
        placements: Vec::new(),
    }
}

/// What becomes of a new object, apart from its Workloads that are `reported` already. Its others are added to those.
pub(super) fn waits(
    Submission { kind, object, refusal }: Submission,
    simulation: &mut Simulation,
    reported: &mut BTreeSet<Key>,
) -> Vec<PlannedChange> {
    let (identity, key) = (Identity::of(kind, &object), object.metadata.key());
    let change = |action, reason: &str, message| PlannedChange {
        action,
        identity: identity.clone(),
        workload: None,
        reason: reason.into(),
        message,
        placements: Vec::new(),
    };
    if let Some((reason, message)) = refusal {
        return vec![change("Wait", reason, message)];
    }
    let workloads = simulation.workloads_of(kind, &object);
    if workloads.is_empty() {
        let is_labelled = object.metadata.labels.contains_key(QUEUE_NAME_LABEL);
        return vec![match simulation.explain(kind, &key) {
            Some(pending) => change("Wait", pending.reason, pending.message),
            None if is_labelled && replicas(&object) == 0 => change("Run", "NotQueued", "It has no replicas".into()),
            None => change(
                "Run",
                "NotQueued",
                format!("It needs no quota: it lacks the label {QUEUE_NAME_LABEL}, or its namespace is exempt"),
            ),
        }];
    }
    let is_shared = kind == POD && group_name(&object).is_some();
    let wait = |workload: Key| {
        let change = match simulation.explain(WORKLOAD, &workload) {
            Some(pending) => change("Wait", pending.reason, pending.message),
            None if is_shared && simulation.has_quota(&workload) => {
                return change(
                    "Admit",
                    "Admitted",
                    format!("It joins the pod group {}, which has quota", workload.name),
                );
            }
            None => change("Wait", "Pending", "Its Workload would get no quota".into()),
        };
        let is_named = is_shared || kind == WORKLOAD || work_kinds::REPLICATED_KINDS.contains(&kind);
        let identity =
            if is_shared { Identity::new(WORKLOAD, &key.namespace, &workload.name) } else { change.identity };
        PlannedChange { identity, workload: is_named.then(|| workload.name.to_string()), ..change }
    };
    workloads.into_iter().filter(|workload| reported.insert(workload.clone())).map(wait).collect()
}

impl From<Forecast> for PlannedChange {
    /// Names the change after the Workload's job where there is one, since that is the name that users know.
    fn from(Forecast { workload, action, reason, message, placements }: Forecast) -> Self {
        let identity =
            job_of(&workload).filter(|_| action != "Delete").unwrap_or_else(|| Identity::of(WORKLOAD, &workload));
        Self { action, identity, workload: Some(workload.metadata.name.to_string()), reason, message, placements }
    }
}

/// The objects that are due for deletion. For the CleanupPolicies in the files, it also lists what they would keep or
/// delete later.
fn deletions(snapshot: &Snapshot, overlay: &Overlay, now: Timestamp) -> Vec<PlannedChange> {
    let evaluator = CleanUpEvaluator::of(snapshot, now);
    let is_planned =
        |decision: &CleanUp| decision.policy.as_ref().is_some_and(|policy| overlay.policies.contains(policy));
    let mut changes = Vec::new();
    for (kind, reader) in clean_up::kinds_of_work(snapshot) {
        for object in snapshot.of(kind).filter(|object| Progress::of(kind, &reader, object).is_finished()) {
            let under_dry_run_policy = evaluator.under_dry_run_policy((kind, object)).filter(is_planned);
            let under_dry_run_policy = under_dry_run_policy.map(|decision| CleanUp {
                message: format!("{}, once its dryRun is off", decision.message),
                ..decision
            });
            let decision = under_dry_run_policy.unwrap_or_else(|| evaluator.clean_up((kind, object)));
            let action = match decision.state {
                CleanupState::Due => "Delete",
                CleanupState::Waiting if is_planned(&decision) => "DeleteLater",
                CleanupState::Held(_) if is_planned(&decision) => "Keep",
                _ => continue,
            };
            let identity = Identity::of(kind, object);
            changes.push(PlannedChange {
                action,
                identity,
                workload: None,
                reason: decision.reason.into(),
                message: decision.message,
                placements: Vec::new(),
            });
        }
    }
    changes
}
