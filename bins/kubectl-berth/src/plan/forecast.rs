//! Runs the controllers' engines on the cluster as it would be.

use anyhow::{Result, anyhow};
use berth_api::Verbatim;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::VOLCANO_JOB;
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, WORKLOAD_PRIORITY_CLASS};
use berth_api::ledger::{HEAD, USAGE_RECORD};
use berth_api::meta::{Key, Kind};
use berth_core::lifecycle::known_kinds;
use berth_core::ownership::ControllerRef;
use berth_job_rules::JobRecord;
use berth_quota_rules::{ALWAYS_ROOM, Forecast, Grant, Input, Integrator, Prepared, Request, Settings, Simulation};
use berth_ttl_rules::CleanupState;
use jiff::Timestamp;
use serde_json::Value;

use super::{Change, Overlay, Plan};
use crate::admission;
use crate::clean_up::{self, CleanUp, Survey};
use crate::snapshot::Snapshot;
use crate::work::{Identity, Progress};

/// In the order in which they are shown.
const ACTIONS: [&str; 9] = ["Preempt", "Evict", "Admit", "Reserve", "Wait", "Run", "Delete", "DeleteLater", "Keep"];

impl Plan {
    pub(crate) fn of(snapshot: &mut Snapshot, overlay: &Overlay, settings: Settings, now: Timestamp) -> Result<Self> {
        admission::assume_namespaces(snapshot, overlay.arrivals.iter().map(|(_, object)| object));
        let mut changes = match admission::blind_spot(snapshot) {
            Some(_) => Vec::new(),
            None => admissions(snapshot, overlay, settings, now)?,
        };
        // The ledger only puts a deletion off, by a minute or so.
        snapshot.remove(USAGE_RECORD, &Key::new("", HEAD));
        changes.extend(deletions(snapshot, overlay, now));
        changes.sort_by_key(|change| ACTIONS.iter().position(|action| *action == change.action));
        Ok(Self { changes })
    }
}

fn admissions(snapshot: &Snapshot, overlay: &Overlay, settings: Settings, now: Timestamp) -> Result<Vec<Change>> {
    let mut rehearsal = admission::rehearsal(snapshot, settings, now);
    let (mut refusals, run) = (Vec::new(), |rehearsal: &mut Simulation| rehearsal.run().map_err(|why| anyhow!(why)));
    run(&mut rehearsal)?;
    for (kind, object) in &overlay.arrivals {
        let asked = if *kind == VOLCANO_JOB { workload_for(object, snapshot, now) } else { Ok(None) };
        refusals.push(asked.map(|workload| workload.map(|workload| rehearsal.create_workload(workload))).err());
        rehearsal.store(kind, object.clone());
        run(&mut rehearsal)?;
    }
    let forecasts = rehearsal.forecasts();
    let admitted: std::collections::BTreeSet<_> = forecasts.iter().map(|it| it.workload.metadata.key()).collect();
    let mut changes: Vec<_> = forecasts.into_iter().map(Change::from).collect();
    for ((kind, object), refusal) in overlay.arrivals.iter().zip(refusals) {
        let (identity, key) = (Identity::of(kind, object), object.metadata.key());
        let workload = if *kind == WORKLOAD { Some(key.clone()) } else { rehearsal.workload_of(object) };
        if workload.as_ref().is_some_and(|key| admitted.contains(key)) {
            continue;
        }
        let outlook =
            rehearsal.outlook(if workload.is_some() { WORKLOAD } else { kind }, workload.as_ref().unwrap_or(&key));
        let (action, reason, message) = match (refusal, outlook) {
            (Some(why), _) => ("Wait", "Invalid", why),
            (None, Some(outlook)) => ("Wait", outlook.reason, outlook.message),
            (None, None) if workload.is_some() => ("Wait", "Pending", "Its Workload would get no quota".into()),
            (None, None) => (
                "Run",
                "NotQueued",
                format!("Quota has no say in it: it lacks {QUEUE_NAME_LABEL}, or its namespace is exempt"),
            ),
        };
        let workload = workload.filter(|_| *kind == WORKLOAD).map(|key| key.name.to_string());
        changes.push(Change { action, identity, workload, reason: reason.into(), message });
    }
    Ok(changes)
}

/// The Workload that berth-job would make, if any. The error is why the Job would get no pods.
fn workload_for(job: &Verbatim, snapshot: &Snapshot, now: Timestamp) -> Result<Option<Value>, String> {
    let mut integrator = Integrator::default();
    for kind in [PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS] {
        snapshot
            .of(kind)
            .filter_map(|class| Input::read(kind, class))
            .for_each(|class| drop(integrator.receive(class)));
    }
    JobRecord::read(job.read()).ask_for_quota(&mut integrator)?;
    if let Some(Request::Prepare(task)) = integrator.next_action(now, ALWAYS_ROOM).map(|action| action.request)
        && let Prepared::CreateWorkload { object, .. } = task.prepare(job.read().ok().as_ref(), None)
    {
        return Ok(Some(object));
    }
    match (integrator.take_events().pop(), integrator.grant(&job.metadata.revision())) {
        (Some(event), _) => Err(event.message),
        (None, Grant::Denied(why)) => Err(why),
        (None, _) => Ok(None),
    }
}

impl From<Forecast> for Change {
    /// Under the name of its job, which is what people know it by.
    fn from(Forecast { workload, action, reason, message }: Forecast) -> Self {
        let job = ControllerRef::of(&workload.metadata).filter(|_| action != "Delete").and_then(|controller| {
            let kind: Kind = known_kinds().iter().map(|(kind, _)| *kind).find(|kind| controller.is_a(kind))?;
            Some(Identity::new(kind, &workload.metadata.namespace, &controller.key().name))
        });
        let identity = job.unwrap_or_else(|| Identity::of(WORKLOAD, &workload));
        Self { action, identity, workload: Some(workload.metadata.name.to_string()), reason, message }
    }
}

/// All that is due, and for the policies in the files also what they would keep or delete later.
fn deletions(snapshot: &Snapshot, overlay: &Overlay, now: Timestamp) -> Vec<Change> {
    let survey = Survey::of(snapshot, now);
    let is_planned = |fate: &CleanUp| fate.policy.as_ref().is_some_and(|policy| overlay.policies.contains(policy));
    let mut changes = Vec::new();
    for (kind, reader) in clean_up::kinds_of_work(snapshot) {
        for object in snapshot.of(kind).filter(|object| Progress::of(kind, &reader, object).is_finished()) {
            let on_trial = survey.on_trial((kind, object)).filter(is_planned);
            let on_trial =
                on_trial.map(|fate| CleanUp { message: format!("{}, once its dryRun is off", fate.message), ..fate });
            let fate = on_trial.unwrap_or_else(|| survey.clean_up((kind, object)));
            let action = match fate.state {
                CleanupState::Due => "Delete",
                CleanupState::Waiting if is_planned(&fate) => "DeleteLater",
                CleanupState::Held(_) if is_planned(&fate) => "Keep",
                _ => continue,
            };
            let identity = Identity::of(kind, object);
            changes.push(Change {
                action,
                identity,
                workload: None,
                reason: fate.reason.into(),
                message: fate.message,
            });
        }
    }
    changes
}
