//! `kubectl berth why`.

mod advice;
mod cron_job;
mod explain;
mod history;
mod pending;
mod pod_groups;
mod pods;
mod priority_class;
mod queue;
mod render;
mod subject;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use berth_admission::{PendingExplanation, StartOutlook};
use berth_api::batch::{CRON_JOB, JOB};
use berth_api::cluster::{EVENT, NAMESPACE};
use berth_api::frameworks::{DEPLOYMENT, POD, REPLICA_SET};
use berth_api::karmada::BINDING_KINDS;
use berth_api::kueue::{CLUSTER_QUEUE, JOB_UID_LABEL, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Time};
use berth_core::ownership::ControllerRef;
use berth_eviction_rules::AssessmentFlags;
use berth_integrations::{PodRecord, registry};
use berth_quota_rules::tenant::OtherNamespaces;
use berth_runtime::Source;
use berth_workload::mention::has_unnamed_party;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::explain::Explainer;
use self::subject::{Subject, Topic};
use crate::admission::{self, AdmissionFlags};
use crate::clean_up::{self, CleanUp};
use crate::devices;
use crate::nodes;
use crate::options::{NamespaceOptions, Output, Target};
use crate::reader::{ClusterReader, named, within};
use crate::snapshot::{FailedList, MAX_OWNERS};
use crate::tenant;
use crate::work::Identity;
use crate::work_kinds::WorkKinds;
use crate::workload_index::{is_group_workload, is_managed_pod, is_queued_by_pods, queued_pod_sources};

#[derive(clap::Args)]
pub(crate) struct WhyOptions {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    admission: AdmissionFlags,

    #[command(flatten, next_help_heading = "berth-eviction's flags, for explaining a Karmada binding")]
    assessment: AssessmentFlags,
}

/// The output of `why`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    reason: &'static str,
    message: String,
    #[serde(flatten)]
    identity: Identity,
    workload: Option<String>,
    local_queue: Option<Name>,
    #[serde(flatten)]
    pending: PendingExplanation,
    #[serde(flatten)]
    start: StartOutlook,
    /// The totals that stand for other namespaces in the lists above, if the tenant API was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    other_namespaces: Option<OtherNamespaces>,
    /// The job that the rest is about, if a CronJob or a queue was asked about.
    job: Option<Identity>,
    last_stop: Option<LastStop>,
    preempted: Option<Preempted>,
    restarts: Option<Restarts>,
    clean_up: Option<CleanUp>,
    eviction_tasks: Vec<EvictionTask>,
    /// The last Events of an object that no longer exists.
    last_events: Vec<RecentEvent>,
    advice: Vec<String>,
    /// The name of the job of each Workload that is listed above.
    #[serde(skip)]
    pub job_names: BTreeMap<Key, String>,
    #[serde(skip)]
    higher_class: HigherClass,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    circumstance: Option<Circumstance>,
}

/// What the reason does not tell, and the advice depends on.
enum Circumstance {
    /// It is a pod that was deleted because its Workload lost its quota, or went.
    StoppedPod,
    /// It is a pod that was deleted because its group had no place for it.
    ExcessPod,
    /// It was deleted because its Workload had been deactivated for too long.
    DeletedWhenDeactivated,
    /// It has pods outside quota. `owner` is the topmost of its owners, or the object itself.
    OutsideQuota { owner: Identity, names_queue: bool, is_paused: bool },
}

/// The lowest WorkloadPriorityClass with which a pending Workload would be better off.
enum HigherClass {
    /// Its name and its value.
    Named(Name, i32),
    /// The classes cannot be listed.
    Unknown,
    None,
}

/// The latest eviction of a Workload.
#[derive(Serialize)]
struct LastStop {
    /// It is unknown once the Workload has quota again, and the Event about it has expired.
    at: Option<Time>,
    message: String,
}

#[derive(Serialize)]
struct Preempted {
    /// The preempting Workload, as `namespace/name`, if it can still be identified.
    by: Option<String>,
    at: Option<Time>,
    message: String,
}

#[derive(Serialize)]
struct Restarts {
    count: u32,
    /// The cause of the last restart, if the job or an Event still records it.
    cause: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EvictionTask {
    from_cluster: String,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
struct RecentEvent {
    at: Option<Time>,
    reason: String,
    message: String,
    /// The UID of the object that it is about.
    #[serde(skip)]
    uid: String,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &WhyOptions) -> Result<()> {
    let (kind, key) = options.target.resolve(&reader.snapshot, scope, reader.client.default_namespace())?;
    let explanation = view(&mut reader, (kind, key), &options.admission, options.assessment.settings()?).await?;
    options.output.show(&explanation, &reader.snapshot)
}

/// Loads what tells why an object is in its state, and explains it.
pub(crate) async fn view(
    reader: &mut ClusterReader,
    (kind, key): (Kind, Key),
    flags: &AdmissionFlags,
    eviction: berth_eviction_rules::Settings,
) -> Result<Explanation> {
    match kind {
        CLUSTER_QUEUE | LOCAL_QUEUE => {
            reader.load([named(kind, &key)]).await;
            reader.require(kind)?;
            load_for_admission(reader, flags).await?;
            if kind == LOCAL_QUEUE && tenant::is_needed(&reader.snapshot) {
                queue::load_as_tenant(reader, &key).await;
            }
            let failed = admission::failed_essential_list(&reader.snapshot);
            let failed = failed.filter(|_| reader.snapshot.tenant.waits.is_none());
            if let Some(FailedList { kind: failed, cause, .. }) = failed {
                let fallback =
                    if kind == LOCAL_QUEUE { format!(", and {}", tenant::NOT_SERVED) } else { String::new() };
                bail!("cannot list {} across the cluster: {cause}{fallback}", failed.definition_name());
            }
        }
        CRON_JOB => {
            reader.load([named(kind, &key), within(JOB, &key.namespace)]).await;
            [kind, JOB].into_iter().try_for_each(|kind| reader.require(kind))?;
            if let Some(job) = cron_job::telling_job(&reader.snapshot, &key) {
                load_work(reader, (JOB, job), flags).await?;
            }
        }
        _ => load_work(reader, (kind, key.clone()), flags).await?,
    }
    admission::assume_namespaces(&mut reader.snapshot, std::iter::empty());
    let admission = flags.settings(&mut reader.snapshot)?;
    Explainer { snapshot: &reader.snapshot, admission, eviction, now: Timestamp::now() }.explain(kind, &key)
}

/// Loads all that the admission rules read.
async fn load_for_admission(reader: &mut ClusterReader, flags: &AdmissionFlags) -> Result<()> {
    reader.load(admission::sources()).await;
    if nodes::are_needed(&reader.snapshot) {
        nodes::load(reader).await;
    }
    reader.load_installed().await;
    let settings = flags.settings(&mut reader.snapshot)?;
    devices::load(reader, &settings.jobs().resources, false).await
}

/// Loads a piece of work or a binding, with as much else as its state calls for.
async fn load_work(reader: &mut ClusterReader, (kind, key): (Kind, Key), flags: &AdmissionFlags) -> Result<()> {
    let events = events_where(&key, &format!("involvedObject.name={}", key.name));
    reader.load([named(kind, &key)].into_iter().chain((!BINDING_KINDS.contains(&kind)).then_some(events))).await;
    reader.require(kind)?;
    load_relatives(reader, kind, &key).await;
    // The whole cluster is listed only if the object waits for quota.
    let subject = Subject::of(&reader.snapshot, kind, &key);
    let root_kind = subject.as_ref().map_or(kind, |subject| subject.root_owner.0);
    let own_workload = subject.as_ref().and_then(Subject::workload);
    let workload = own_workload.map(|it| it.metadata.key());
    let has_unnamed_preemptor =
        own_workload.is_some_and(|it| it.status.conditions.iter().any(|it| has_unnamed_party(&it.message)));
    let (topic, has_finished_job) =
        subject.map_or((Topic::Nothing, false), |it| (it.topic(), it.finished_job.is_some()));
    if has_finished_job {
        let running = Source { field_selector: Some(PodRecord::FIELD_SELECTOR.into()), ..within(POD, &key.namespace) };
        reader.load([running]).await;
    }
    match topic {
        Topic::Quota => {
            let warnings = events_where(&key, "involvedObject.kind=Workload,reason=WriteFailed");
            let refusals = events_where(&key, "involvedObject.kind=Workload,reason=WriteRefused");
            reader.load([warnings, refusals]).await;
            load_for_admission(reader, flags).await?;
            if let Some(workload) = workload.filter(|_| tenant::is_needed(&reader.snapshot)) {
                tenant::load_explanation(reader, &workload).await;
            }
        }
        Topic::CleanUp(kind) => {
            reader.load(clean_up::sources(&reader.snapshot).chain([within(kind, &key.namespace)])).await;
            reader.load_installed().await;
        }
        Topic::Pods => {
            let pending = Source { field_selector: Some("status.phase=Pending".into()), ..within(POD, &key.namespace) };
            let mut between = kinds_below(root_kind);
            between.extend((kind == WORKLOAD).then_some(JOB));
            let refusals =
                between.contains(&JOB).then(|| events_where(&key, "involvedObject.kind=Job,reason=FailedCreate"));
            let jobs = between.into_iter().map(|kind| within(kind, &key.namespace));
            let has_queued_pods = reader.snapshot.of(POD).any(is_managed_pod);
            let gated = has_queued_pods.then(|| events_where(&key, "involvedObject.kind=Pod,reason=CannotStart"));
            reader.load(jobs.chain(refusals).chain(gated).chain([pending])).await;
        }
        Topic::Nothing => {}
    }
    if has_unnamed_preemptor && topic != Topic::Quota {
        // Only those who may list all Workloads learn which it was, and the others need no warning.
        let failed_before = reader.snapshot.failed_lists.len();
        reader.load([Source::all(WORKLOAD)]).await;
        reader.snapshot.failed_lists.truncate(failed_before);
    }
    load_for_outside_quota(reader, kind, &key).await;
    Ok(())
}

/// Loads the pods of work that may not be queued. If some are not, it loads what tells whether they are outside quota.
async fn load_for_outside_quota(reader: &mut ClusterReader, kind: Kind, key: &Key) {
    let is_open = Subject::of(&reader.snapshot, kind, key).is_some_and(|it| it.may_have_unqueued_pods());
    if !is_open || !reader.snapshot.serves(CLUSTER_QUEUE) {
        return;
    }
    if kind != POD {
        let running = Source { field_selector: Some(PodRecord::FIELD_SELECTOR.into()), ..within(POD, &key.namespace) };
        let replica_sets = (kind == DEPLOYMENT).then(|| within(REPLICA_SET, &key.namespace));
        reader.load(replica_sets.into_iter().chain([running])).await;
    }
    if Subject::of(&reader.snapshot, kind, key).is_some_and(|it| !it.unqueued_pods().is_empty()) {
        reader.load([Source::all(CLUSTER_QUEUE)]).await;
        if reader.snapshot.of(CLUSTER_QUEUE).next().is_some() {
            reader.load([named(NAMESPACE, &Key::clusterwide(&key.namespace))]).await;
            reader.load_installed().await;
        }
    }
}

/// The kinds of job that lie between a job and its pods, at any depth.
fn kinds_below(kind: Kind) -> BTreeSet<Kind> {
    let (mut below, mut open) = (BTreeSet::new(), vec![kind]);
    while let Some(parent) = open.pop() {
        let children = registry::job_kind(parent).into_iter().flat_map(|job_kind| job_kind.child_kinds);
        open.extend(children.copied().filter(|child| *child != POD && below.insert(*child)));
    }
    below
}

/// The Events in an object's namespace that a field selector selects.
fn events_where(object: &Key, selector: &str) -> Source {
    Source { field_selector: Some(selector.into()), ..within(EVENT, &object.namespace) }
}

/// Loads an object's chain of owners, and the Workloads of the object and of those owners. Where pods are what is
/// queued, it loads the namespace's queued pods and Workloads.
async fn load_relatives(reader: &mut ClusterReader, mut kind: Kind, key: &Key) {
    let is_group = kind == WORKLOAD && reader.snapshot.get(kind, key).is_some_and(is_group_workload);
    let (kinds, mut key, mut uids) = (WorkKinds::of(&reader.snapshot), key.clone(), Vec::new());
    while let Some(object) = reader.snapshot.get(kind, &key).filter(|_| uids.len() < MAX_OWNERS && kinds.contains(kind))
    {
        uids.push(object.metadata.uid.to_string());
        let Some(controller) = ControllerRef::of(&object.metadata) else { break };
        let Some(owner) = kinds.kinds().find(|kind| controller.is_a(kind)) else { break };
        (kind, key) = (owner, controller.key().clone());
        reader.load([named(kind, &key)]).await;
    }
    if is_group || (!uids.is_empty() && is_queued_by_pods(kind)) || reader.snapshot.of(POD).any(is_managed_pod) {
        reader.load(queued_pod_sources(&key.namespace).into_iter().chain([within(WORKLOAD, &key.namespace)])).await;
    } else if !uids.is_empty() && kind != WORKLOAD {
        let label_selector = Some(format!("{JOB_UID_LABEL} in ({})", uids.join(",")));
        reader.load([Source { label_selector, ..within(WORKLOAD, &key.namespace) }]).await;
    }
}
