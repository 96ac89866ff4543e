//! Decides which patches carry out a command, or why it would be ignored or denied.

use anyhow::{Context, Result, bail, ensure};
use berth_api::frameworks::DEPLOYMENT;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, QUEUE_NAME_LABEL, WORKLOAD, WORKLOAD_PRIORITY_CLASS};
use berth_api::meta::{Key, Kind, Revision};
use berth_api::{Name, Verbatim};
use berth_integrations::{PREBUILT_KEY, PRIORITY_CLASS_LABEL};
use berth_workload::hold::{HOLD_ANNOTATION, is_held};
use berth_workload::record::WorkloadRecord;
use serde_json::{Value, json};

use super::queued_work::QueuedWork;
use crate::installed;
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work::Identity;

/// The most names that an error offers in place of one that does not exist.
const MAX_NAMES: usize = 10;

pub(super) enum Verb {
    Stop {
        deactivates: bool,
        keeps_running: bool,
    },
    Resume,
    /// To the class of this name, or else to this number.
    SetPriority(Name),
    SetQueue(Name),
}

/// A merge patch for one version of an object.
pub(super) struct Edit {
    pub kind: Kind,
    pub target: Revision,
    pub patch: Value,
}

#[derive(Default)]
pub(super) struct Decision {
    pub edits: Vec<Edit>,
    /// What to print once they are stored.
    pub outcome: String,
    /// What it means if the caller may not edit a Workload.
    pub if_forbidden: Option<&'static str>,
    /// The end of a warning of the webhook that rules the change out. It tells what the caller may not look up.
    pub fatal_warning: Option<String>,
    /// The Workload that will show that a controller has taken up the hold.
    pub workload_to_hold: Option<Key>,
}

impl Decision {
    pub(super) fn of(verb: &Verb, snapshot: &Snapshot, kind: Kind, key: &Key) -> Result<Self> {
        let object = snapshot.get(kind, key).with_context(|| format!("there is no {} {key}", kind.name))?;
        if [CLUSTER_QUEUE, LOCAL_QUEUE].contains(&kind) {
            return set_stop_policy(verb, (kind, object));
        }
        let work = QueuedWork::of(snapshot, (kind, object))?;
        let knows_holds = installed::running(snapshot, "kueue").next().is_none();
        match verb {
            Verb::Stop { keeps_running: true, .. } => bail!("--keep-already-running is for a queue"),
            Verb::Stop { deactivates: false, .. } if knows_holds && !work.carriers.is_empty() => hold(&work),
            Verb::Stop { deactivates, .. } => deactivate(&work, *deactivates),
            Verb::Resume => Ok(resume(&work)),
            Verb::SetPriority(priority) => match priority.parse() {
                Ok(number) if snapshot.get(WORKLOAD_PRIORITY_CLASS, &Key::clusterwide(priority)).is_none() => {
                    set_priority_number(&work, number)
                }
                _ => set_priority_class(&work, priority, snapshot),
            },
            Verb::SetQueue(queue) => set_queue(&work, &Key::new(&key.namespace, queue), snapshot),
        }
    }

    /// The decision to make edits to something, which is then as `done` says.
    fn new(label: &str, done: &str, edits: Vec<Edit>) -> Self {
        let outcome = format!("{label} {}", if edits.is_empty() { "unchanged" } else { done });
        Self { edits, outcome, ..Self::default() }
    }
}

fn set_stop_policy(verb: &Verb, (kind, queue): ObjectWithKind) -> Result<Decision> {
    let (policy, done) = match verb {
        Verb::Stop { deactivates: true, .. } => bail!("--deactivate is for a job"),
        Verb::Stop { keeps_running: true, .. } => ("Hold", "stopped; its running jobs go on"),
        Verb::Stop { .. } => ("HoldAndDrain", "stopped; its running jobs are evicted"),
        Verb::Resume => ("None", "resumed"),
        Verb::SetPriority(_) | Verb::SetQueue(_) => bail!("`set` changes a job, and not a queue"),
    };
    let stored: Value = queue.read().unwrap_or_default();
    let edit = Edit { kind, target: queue.metadata.revision(), patch: json!({"spec": {"stopPolicy": policy}}) };
    let edits = (stored["spec"]["stopPolicy"].as_str().unwrap_or("None") != policy).then_some(edit);
    Ok(Decision::new(&Identity::of(kind, queue).label, done, edits.into_iter().collect()))
}

fn hold(work: &QueuedWork) -> Result<Decision> {
    refuse_to_stop_set(work)?;
    refuse_to_delete_pods(work)?;
    let patch = json!({"metadata": {"annotations": {HOLD_ANNOTATION: "true"}}});
    let done = if work.has_quota() { "held; it gives up its quota" } else { "held" };
    Ok(Decision {
        workload_to_hold: work.workloads.iter().min_by_key(|it| !it.is_reserved).map(|it| it.revision.key.clone()),
        ..Decision::new(&work.label, done, edit_carriers(work, |it| !is_held(&it.metadata), &patch))
    })
}

/// Deactivates the work's Workloads. `is_asked_for` is false where that stands in for a hold.
fn deactivate(work: &QueuedWork, is_asked_for: bool) -> Result<Decision> {
    // A Deployment would replace each pod, and the new ones get Workloads of their own.
    if !is_asked_for || work.set().is_some_and(|(kind, _)| kind == DEPLOYMENT) {
        refuse_to_stop_set(work)?;
        refuse_to_delete_pods(work)?;
    }
    ensure!(!work.workloads.is_empty(), "{} has no Workload to deactivate", work.label);
    let edits = edit_workloads(work, |workload| workload.is_active, &json!({"spec": {"active": false}}));
    let if_forbidden = Some("only someone who may edit Workloads can deactivate it");
    Ok(Decision { if_forbidden, ..Decision::new(&work.label, "deactivated", edits) })
}

fn refuse_to_stop_set(work: &QueuedWork) -> Result<()> {
    let Some((_, Verbatim { metadata, .. })) = work.set() else { return Ok(()) };
    bail!("to stop {0}, scale it to zero: kubectl scale -n {1} {0} --replicas=0", work.label, metadata.namespace)
}

fn refuse_to_delete_pods(work: &QueuedWork) -> Result<()> {
    let why = "a pod cannot be suspended; delete it, or give --deactivate, which deletes it too";
    ensure!(!work.has_started_pods(), "{} has started, and {why}", work.label);
    Ok(())
}

fn resume(work: &QueuedWork) -> Decision {
    let mut edits = edit_workloads(work, |workload| !workload.is_active, &json!({"spec": {"active": true}}));
    let release = json!({"metadata": {"annotations": {HOLD_ANNOTATION: null}}});
    edits.extend(edit_carriers(work, |carrier| is_held(&carrier.metadata), &release));
    edits.extend(edit_workloads(work, |it| it.is_held && it.is_active && work.carriers.is_empty(), &release));
    let if_forbidden = Some("it is deactivated, which only someone who may edit Workloads can undo");
    Decision { if_forbidden, ..Decision::new(&work.label, "resumed", edits) }
}

fn set_priority_number(work: &QueuedWork, priority: i32) -> Result<Decision> {
    ensure!(!work.workloads.is_empty(), "{} has no Workload to give the number to; name a class", work.label);
    let edits = edit_workloads(work, |it| it.priority != priority, &json!({"spec": {"priority": priority}}));
    let if_forbidden = Some("only someone who may edit Workloads can set a number; name a WorkloadPriorityClass");
    Ok(Decision { if_forbidden, ..Decision::new(&work.label, &format!("has priority {priority}"), edits) })
}

fn set_priority_class(work: &QueuedWork, class: &Name, snapshot: &Snapshot) -> Result<Decision> {
    let (label, key) = (&work.label, Key::clusterwide(class));
    require(snapshot, WORKLOAD_PRIORITY_CLASS, &key)?;
    ensure!(!work.carriers.is_empty(), "{label} has no job whose label could name a class; give a number");
    ensure!(!is_prebuilt(work), "{label} has a prebuilt Workload, which ignores the job's class; give a number");
    ensure!(
        work.set().is_some() || work.workloads.iter().all(|it| !it.is_reserved || it.own_priority_class().is_some()),
        "{label} was admitted without a WorkloadPriorityClass, and cannot gain one while it has quota"
    );
    Ok(Decision {
        fatal_warning: Some(format!("{} {class} does not exist", WORKLOAD_PRIORITY_CLASS.name)),
        ..Decision::new(label, &format!("has priority class {class}"), relabel(work, PRIORITY_CLASS_LABEL, class))
    })
}

fn set_queue(work: &QueuedWork, queue: &Key, snapshot: &Snapshot) -> Result<Decision> {
    let (label, name) = (&work.label, &*queue.name);
    require(snapshot, LOCAL_QUEUE, queue)?;
    let edits = match work.carriers.is_empty() {
        true => edit_workloads(work, |it| it.queue != name, &json!({"spec": {"queueName": name}})),
        false => relabel(work, QUEUE_NAME_LABEL, name),
    };
    if !edits.is_empty() {
        ensure!(!is_prebuilt(work), "{label} has a prebuilt Workload, which would no longer match it");
        ensure!(!work.has_started_pods(), "{label} has started, and a pod cannot be queued again");
        let stop = if work.set().is_some() { "scale it to zero" } else { "stop it with `kubectl berth stop`" };
        ensure!(!work.has_quota(), "{label} has quota in its present queue; {stop}, and let its pods end first");
    }
    Ok(Decision::new(label, &format!("moved to LocalQueue {name}"), edits))
}

/// Fails if an object is known not to exist, and names those that do.
fn require(snapshot: &Snapshot, kind: Kind, key: &Key) -> Result<()> {
    if snapshot.get(kind, key).is_some() || snapshot.failed_list(kind).is_some() {
        return Ok(());
    }
    let others = snapshot.of(kind).filter(|it| it.metadata.namespace == key.namespace).map(|it| &*it.metadata.name);
    let mut others: Vec<_> = others.take(MAX_NAMES + 1).collect();
    others.iter_mut().skip(MAX_NAMES).for_each(|last| *last = "and others");
    let others = if others.is_empty() { "none".into() } else { others.join(", ") };
    bail!("{} {key} does not exist; those that do: {others}", kind.name)
}

fn is_prebuilt(work: &QueuedWork) -> bool {
    let has_key = |Verbatim { metadata, .. }: &Verbatim| {
        metadata.labels.contains_key(PREBUILT_KEY) || metadata.annotations.contains_key(PREBUILT_KEY)
    };
    work.carriers.iter().any(|(_, carrier)| has_key(carrier))
}

fn relabel(work: &QueuedWork, key: &str, value: &str) -> Vec<Edit> {
    let differs = |carrier: &Verbatim| carrier.metadata.labels.get(key).is_none_or(|present| present != value);
    edit_carriers(work, differs, &json!({"metadata": {"labels": {key: value}}}))
}

fn edit_carriers(work: &QueuedWork, needs_it: impl Fn(&Verbatim) -> bool, patch: &Value) -> Vec<Edit> {
    let edit = |(kind, it): &ObjectWithKind| Edit { kind, target: it.metadata.revision(), patch: patch.clone() };
    work.carriers.iter().filter(|(_, carrier)| needs_it(carrier)).map(edit).collect()
}

fn edit_workloads(work: &QueuedWork, needs_it: impl Fn(&WorkloadRecord) -> bool, patch: &Value) -> Vec<Edit> {
    let edit = |it: &WorkloadRecord| Edit { kind: WORKLOAD, target: it.revision.clone(), patch: patch.clone() };
    work.workloads.iter().filter(|workload| needs_it(workload)).map(edit).collect()
}
