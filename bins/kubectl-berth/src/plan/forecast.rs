//! Works out a plan, by running the controllers' rules on the snapshot with the manifests applied.

use anyhow::{Result, anyhow};
use berth_api::Verbatim;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::VOLCANO_JOB;
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, WORKLOAD_PRIORITY_CLASS};
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::{Key, Kind};
use berth_core::action::{Prepared, Request};
use berth_core::lifecycle::known_kinds;
use berth_core::ownership::ControllerRef;
use berth_integrations::{Grant, Input, Integrator, registry};
use berth_job_rules::JobRecord;
use berth_quota_rules::{Forecast, Settings, Simulation};
use berth_ttl_rules::CleanupState;
use berth_workload::action::ALWAYS_ROOM;
use jiff::Timestamp;
use serde_json::Value;

use super::{Overlay, Plan, PlannedChange};
use crate::admission;
use crate::clean_up::{self, CleanUp, CleanUpEvaluator};
use crate::snapshot::Snapshot;
use crate::work::{Identity, Progress};

/// The actions of a plan, in the order in which they are shown.
const ACTIONS: [&str; 9] = ["Preempt", "Evict", "Admit", "Reserve", "Wait", "Run", "Delete", "DeleteLater", "Keep"];

impl Plan {
    pub(crate) fn of(snapshot: &mut Snapshot, overlay: &Overlay, settings: Settings, now: Timestamp) -> Result<Self> {
        admission::assume_namespaces(snapshot, overlay.new_jobs.iter().map(|(_, object)| object));
        let mut changes = match admission::failed_essential_list(snapshot) {
            Some(_) => Vec::new(),
            None => admissions(snapshot, overlay, settings, now)?,
        };
        // Waiting for the ledger only delays a deletion by a minute or so, which a plan ignores.
        snapshot.remove(USAGE_RECORD, &Key::new("", SUMMARY_RECORD));
        changes.extend(deletions(snapshot, overlay, now));
        changes.sort_by_key(|change| ACTIONS.iter().position(|action| *action == change.action));
        Ok(Self { changes })
    }
}

/// The changes in admission. The new jobs are submitted one by one, each after the simulation has settled.
fn admissions(
    snapshot: &Snapshot,
    overlay: &Overlay,
    settings: Settings,
    now: Timestamp,
) -> Result<Vec<PlannedChange>> {
    let job_settings = settings.jobs().clone();
    let mut simulation = admission::simulation(snapshot, settings, now);
    let (mut refusals, run) = (Vec::new(), |simulation: &mut Simulation| simulation.run().map_err(|why| anyhow!(why)));
    run(&mut simulation)?;
    for (kind, object) in &overlay.new_jobs {
        let asked = if *kind == VOLCANO_JOB { workload_for(object, snapshot, now) } else { Ok(None) };
        refusals.push(asked.map(|workload| workload.map(|workload| simulation.create_workload(workload))).err());
        simulation.store(kind, object.clone());
        run(&mut simulation)?;
    }
    let forecasts = simulation.forecasts();
    let admitted: std::collections::BTreeSet<_> = forecasts.iter().map(|it| it.workload.metadata.key()).collect();
    let mut changes: Vec<_> = forecasts.into_iter().map(PlannedChange::from).collect();
    for ((kind, object), refusal) in overlay.new_jobs.iter().zip(refusals) {
        let (identity, key) = (Identity::of(kind, object), object.metadata.key());
        let workload = if *kind == WORKLOAD { Some(key.clone()) } else { simulation.workload_of(object) };
        if workload.as_ref().is_some_and(|key| admitted.contains(key)) {
            continue;
        }
        let pending =
            simulation.explain(if workload.is_some() { WORKLOAD } else { kind }, workload.as_ref().unwrap_or(&key));
        let is_labelled = object.metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty());
        let switched_off =
            registry::job_kind(kind).filter(|_| is_labelled).and_then(|it| job_settings.why_switched_off(it));
        let (action, reason, message) = match (refusal, pending) {
            _ if let Some(why) = switched_off => ("Wait", "Unsupported", format!("The webhook would deny it: {why}")),
            (Some(why), _) => ("Wait", "Invalid", why),
            (None, Some(pending)) => ("Wait", pending.reason, pending.message),
            (None, None) if workload.is_some() => ("Wait", "Pending", "Its Workload would get no quota".into()),
            (None, None) => (
                "Run",
                "NotQueued",
                format!("It needs no quota: it lacks the label {QUEUE_NAME_LABEL}, or its namespace is exempt"),
            ),
        };
        let workload = workload.filter(|_| *kind == WORKLOAD).map(|key| key.name.to_string());
        changes.push(PlannedChange { action, identity, workload, reason: reason.into(), message });
    }
    Ok(changes)
}

/// The Workload that berth-job would create for a Volcano Job, if any. The error says why the Job would get no pods.
fn workload_for(job: &Verbatim, snapshot: &Snapshot, now: Timestamp) -> Result<Option<Value>, String> {
    let mut integrator = Integrator::new(VOLCANO_JOB);
    let of_pods = snapshot.of(PRIORITY_CLASS).map(|class| class.read().map(Input::PriorityClass));
    let of_workloads = snapshot.of(WORKLOAD_PRIORITY_CLASS).map(|class| class.read().map(Input::WorkloadPriorityClass));
    for class in of_pods.chain(of_workloads).flatten() {
        integrator.receive(class);
    }
    JobRecord::read(job.read()).ask_for_quota(&mut integrator)?;
    if let Some(Request::Deferred(task)) = integrator.next_action(now, ALWAYS_ROOM).map(|action| action.request)
        && let Prepared::Create(_, object) = task.prepare(&[job.read().ok()])
    {
        return Ok(Some(object));
    }
    match (integrator.take_events().pop(), integrator.grant(&job.metadata.revision())) {
        (Some(event), _) => Err(event.message),
        (None, Grant::Denied(why)) => Err(why),
        (None, _) => Ok(None),
    }
}

impl From<Forecast> for PlannedChange {
    /// Names the change after the Workload's job where there is one, since that is the name that users know.
    fn from(Forecast { workload, action, reason, message }: Forecast) -> Self {
        let job = ControllerRef::of(&workload.metadata).filter(|_| action != "Delete").and_then(|controller| {
            let kind: Kind = known_kinds().iter().map(|(kind, _)| *kind).find(|kind| controller.is_a(kind))?;
            Some(Identity::new(kind, &workload.metadata.namespace, &controller.key().name))
        });
        let identity = job.unwrap_or_else(|| Identity::of(WORKLOAD, &workload));
        Self { action, identity, workload: Some(workload.metadata.name.to_string()), reason, message }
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
            });
        }
    }
    changes
}
