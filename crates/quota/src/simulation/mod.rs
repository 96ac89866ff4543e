//! An [`Admitter`], run on a copy of a cluster in which every write lands and pods stop at once.

mod questions;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_admission::{PlacementOverview, QuotaNodeOverview, usage_in_words};
use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Condition, Key, Kind};
use berth_api::{Name, Time, Verbatim};
use berth_core::action::{ActionResult, Prepared, Request};
use berth_core::json::{append, items};
use berth_core::write::{Change, Outcome, Rank, Write, merged};
use berth_integrations::{GroupKey, Owner, PodRecord, PodState, registry};
use berth_ledger::{BudgetOverview, LedgerSettings};
use berth_topology::BoundPod;
use berth_workload::action::{ALWAYS_ROOM, Step, Subject};
use berth_workload::conditions::{ConditionType, EvictionReason, FinishReason, StatusReadings};
use berth_workload::draft::{ADMISSION_MANAGER, Draft};
use berth_workload::mention::with_party_named;
use berth_workload::record::WorkloadRecord;
use berth_workload::set_link::SetLink;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::admitter::Admitter;
use crate::cluster_copy::ClusterCopy;
use crate::engine::Engine;
use crate::input::Input;
use crate::settings::Settings;

/// Every chain of preemptions ends long before an object is written this often.
const MOST_WRITES_PER_OBJECT: u32 = 200;

/// Answers the plugin's questions with the controller's own rules, so that an answer cannot disagree with an action.
pub struct Simulation {
    pub(crate) admitter: Admitter,
    pub(crate) now: Timestamp,
    objects: HashMap<Subject, Verbatim>,
    writes: HashMap<Subject, u32>,
    version: u64,
    /// What has become of each Workload that has been written to.
    histories: BTreeMap<Key, History>,
    /// The evicted Workloads whose pods have yet to be stopped.
    stopping: Vec<Key>,
    /// The pods that take room on nodes for each placed Workload.
    placed_pods: HashMap<Key, BTreeSet<Key>>,
}

/// Whether a Workload had quota before the simulation first wrote to it, and how it then lost it.
struct History {
    had_quota: bool,
    eviction: Option<Forecast>,
}

/// Something that would happen to a Workload.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub workload: Verbatim,
    /// Admit, Reserve (for one with admission checks), Preempt, Evict or Delete.
    pub action: &'static str,
    pub reason: String,
    pub message: String,
    /// Where its pods would run, if it gets quota and is placed in a Topology.
    pub placements: Vec<PlacementOverview>,
}

/// The part of a [`Forecast`] that says what a Workload gets.
pub(crate) struct Grant {
    pub action: &'static str,
    pub reason: &'static str,
    pub message: String,
    pub placements: Vec<PlacementOverview>,
}

/// The cohort trees and the budgets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub roots: Vec<QuotaNodeOverview>,
    pub budgets: Vec<BudgetOverview>,
}

impl Simulation {
    /// Starts a simulation from `objects`, which must be as an API server has stored them.
    pub fn new<'a>(settings: Settings, objects: impl Iterator<Item = (Kind, &'a Verbatim)>, now: Timestamp) -> Self {
        // Time stands still and no UsageRecord is written, so nothing may wait for the ledger.
        let ledger = LedgerSettings { max_finalizer_wait: 0, max_reservation_wait: 0, ..settings.ledger };
        let admitter = Admitter::new(Settings { ledger, ..settings });
        let (stored, writes, histories, stopping, placed_pods) = Default::default();
        let mut simulation =
            Self { admitter, now, objects: stored, writes, version: 0, histories, stopping, placed_pods };
        simulation.admitter.tick(now);
        let (workloads, others): (Vec<_>, Vec<_>) = objects.partition(|(kind, _)| *kind == WORKLOAD);
        others.into_iter().chain(workloads).for_each(|(kind, object)| simulation.store(kind, object.clone()));
        simulation.admitter.begin_term();
        simulation.admitter.note_view_complete(true, now);
        simulation
    }

    /// Starts a simulation from a controller's records. It lacks the objects, so it can explain but cannot [`Self::run`].
    pub(crate) fn of_copy(copy: ClusterCopy, now: Timestamp) -> Self {
        let (objects, writes, histories, stopping, placed_pods) = Default::default();
        let (admitter, pods) = copy.into_admitter(now);
        let mut simulation = Self { admitter, now, objects, writes, version: 0, histories, stopping, placed_pods };
        pods.into_iter().for_each(|pod| simulation.receive_bound_pod(Input::BoundPod(pod)));
        simulation
    }

    /// Adds pods that are on nodes, and says that it now has all of those, and all nodes. Until then nothing is placed.
    pub fn complete_nodes(&mut self, pods: impl Iterator<Item = BoundPod>) {
        pods.for_each(|pod| self.receive_bound_pod(Input::BoundPod(pod)));
        self.admitter.set_nodes_listed(true);
    }

    /// Says which kinds of DRA it lacks, because they could not be listed.
    pub fn set_unlisted_device_kinds(&mut self, mut kinds: Vec<Kind>) {
        self.admitter.devices().take_unlisted_kinds(&mut kinds);
    }

    /// The Workloads that a job, a pod or a set has now. That of a Workload is itself.
    pub fn workloads_of(&self, kind: Kind, object: &Verbatim) -> Vec<Key> {
        let (cluster, metadata) = (&self.admitter.cluster, &object.metadata);
        match kind {
            WORKLOAD => vec![metadata.key()],
            POD => {
                let group = cluster.jobs.index().pod_groups.of_pod(&metadata.key());
                let is_own = |key: &&GroupKey| cluster.workloads.record(&key.workload).is_some_and(|it| key.owns(it));
                group.map(|(key, _)| key).filter(is_own).map(|key| key.workload.clone()).into_iter().collect()
            }
            _ if registry::is_queued_kind(kind) => {
                // Of an elastic job's slices, the one that waits says most.
                let all = cluster.jobs.index().workloads_of(&metadata.revision());
                let standing =
                    |key: &Key| cluster.workloads.record(key).map(|it| (it.finish.is_none(), !it.is_reserved));
                all.into_iter().max_by_key(standing).into_iter().collect()
            }
            _ => {
                let is_owned =
                    |it: &Verbatim| it.metadata.owner_references.iter().any(|owner| owner.uid == metadata.uid);
                let owned = self.objects.iter().filter(|((kind, _), it)| *kind == WORKLOAD && is_owned(it));
                owned.map(|((_, key), _)| key.clone()).collect::<BTreeSet<_>>().into_iter().collect()
            }
        }
    }

    /// A Workload as the simulation has left it.
    pub fn workload(&self, key: &Key) -> Option<&Verbatim> {
        self.objects.get(&(WORKLOAD, key.clone()))
    }

    pub fn has_quota(&self, workload: &Key) -> bool {
        self.admitter.admission.states().reserving(workload).is_some()
    }

    /// Adds an object, or replaces the one of its name.
    pub fn store(&mut self, kind: Kind, object: Verbatim) {
        let input = if kind == POD {
            object.read().into_iter().for_each(|pod| self.receive_bound_pod(Input::of_bound_pod(&pod)));
            object.read().ok().map(|pod| Input::of_managed_pod(&pod))
        } else {
            Input::read(kind, &object)
        };
        let Some(mut input) = input else { return };
        match &mut input {
            Input::Workload(record) => self.make_up_for_what_is_unseen(record),
            Input::Job(job) => job.ignore_template_lock(),
            _ => {}
        }
        self.admitter.receive(input);
        self.objects.insert((kind, object.metadata.key()), object);
    }

    fn receive_bound_pod(&mut self, input: Input) {
        if let Input::BoundPod(pod) = &input
            && let Some(workload) = pod.workload()
        {
            self.placed_pods.entry(workload).or_default().insert(pod.key.clone());
        }
        self.admitter.receive(input);
    }

    /// Takes the pods of a Workload that has been evicted off their nodes.
    pub(crate) fn unbind_pods(&mut self, workload: &Key) {
        for pod in self.placed_pods.remove(workload).into_iter().flatten() {
            self.admitter.receive(Input::BoundPodRemoved(pod));
        }
    }

    /// Fills in for the jobs and pods that a snapshot lacks.
    fn make_up_for_what_is_unseen(&mut self, workload: &mut WorkloadRecord) {
        // Its job may be in a namespace that the user cannot read, so the Workload is treated as having no job.
        if let Owner::Missing(..) = self.admitter.cluster.job_view().owner(workload) {
            workload.controller = None;
        }
        let namespace = &workload.revision.key.namespace;
        let is_seen = |set: &SetLink| {
            self.objects.contains_key(&(set.kind, Key { namespace: namespace.clone(), name: set.name.clone() }))
        };
        workload.set_link.take_if(|set| !is_seen(set));
        if let Owner::Pods(group) = self.admitter.cluster.job_view().owner(workload)
            && group.members().is_empty()
            && workload.set_link.is_none()
        {
            (workload.controller, workload.group_owners) = (None, None);
        }
        // A Workload that still has quota although its job has let go of its pods has it for pods that run.
        let owner = self.admitter.cluster.job_view().owner(workload);
        let is_left_running = workload.is_orphan || owner.leaves_pods_running();
        if workload.is_reserved && is_left_running {
            self.admitter.receive(Input::Pod(PodRecord::stand_in_for(&workload.pods_key())));
        }
        if workload.is_reserved && workload.was_evicted {
            self.stopping.push(workload.revision.key.clone());
        }
    }

    /// Runs until nothing more would happen at this time. The error names an object that never comes to rest.
    pub fn run(&mut self) -> Result<(), String> {
        self.stopping.clone().iter().for_each(|key| self.end_terminating_pods(key));
        loop {
            while let Some(action) = self.admitter.next_action(Rank::Decision, self.now, ALWAYS_ROOM) {
                let subject = (action.handle.kind, action.handle.target.key.clone());
                let writes = self.writes.entry(subject.clone()).or_default();
                *writes += 1;
                if *writes > MOST_WRITES_PER_OBJECT {
                    return Err(format!(
                        "the simulation does not end: {} {} keeps changing",
                        subject.0.name, subject.1
                    ));
                }
                let was_evicted = self.eviction_of(&subject).is_some();
                let result = self.carry_out(action.request);
                self.admitter.complete(action.handle, result, self.now);
                if let Some(eviction) = self.eviction_of(&subject).filter(|_| !was_evicted) {
                    let is_preempted = EvictionReason::of(&eviction) == Some(EvictionReason::Preempted);
                    let action = if is_preempted { "Preempt" } else { "Evict" };
                    let message = with_party_named(&eviction.message, |uid| self.workload_with(uid));
                    self.note_loss(&subject.1, action, eviction.reason, message);
                }
            }
            if self.stopping.is_empty() {
                return Ok(());
            }
            std::mem::take(&mut self.stopping).iter().for_each(|key| self.stop_pods(key));
        }
    }

    /// What has changed for Workloads: first those that lose their quota, then those that get some.
    pub fn forecasts(&self) -> Vec<Forecast> {
        let losses = self.histories.values().filter(|history| history.had_quota).filter_map(|it| it.eviction.clone());
        let gain = |(key, history): (&Key, &History)| {
            let is_new = !history.had_quota || history.eviction.is_some();
            let Grant { action, reason, message, placements } = is_new.then(|| self.grant(key))??;
            let workload = self.objects.get(&(WORKLOAD, key.clone()))?.clone();
            Some(Forecast { workload, action, reason: reason.into(), message, placements })
        };
        losses.chain(self.histories.iter().filter_map(gain)).collect()
    }

    /// What a Workload that has quota is given.
    pub(crate) fn grant(&self, key: &Key) -> Option<Grant> {
        let reserving = self.admitter.admission.states().reserving(key)?;
        let (action, reason) =
            if reserving.is_admitted { ("Admit", "Admitted") } else { ("Reserve", "AwaitingChecks") };
        let placements: Vec<_> =
            reserving.placements.iter().map(|set| PlacementOverview::of(set, self.admitter.nodes())).collect();
        let mut message = format!("ClusterQueue {} gives it {}", reserving.queue, usage_in_words(&reserving.usage));
        if !placements.is_empty() {
            let places: Vec<_> = placements.iter().map(ToString::to_string).collect();
            message = format!("{message}, and places {}", places.join("; "));
        }
        Some(Grant { action, reason, message, placements })
    }

    /// The Workload that has this UID, and its ClusterQueue.
    fn workload_with(&self, uid: &str) -> Option<(Key, Option<Name>)> {
        let cluster = &self.admitter.cluster;
        let record = cluster.workloads.records().find(|it| *it.revision.uid == *uid)?;
        Some((record.revision.key.clone(), cluster.catalog.cluster_queue_of(&record.local_queue()).cloned()))
    }

    fn eviction_of(&self, (kind, key): &Subject) -> Option<Condition> {
        let workload = self.admitter.cluster.workloads.record(key).filter(|it| *kind == WORKLOAD && it.was_evicted)?;
        workload.status().eviction().cloned()
    }

    fn note_loss(&mut self, key: &Key, action: &'static str, reason: String, message: String) {
        if let (Some(history), Some(workload)) =
            (self.histories.get_mut(key), self.objects.get(&(WORKLOAD, key.clone())))
        {
            let (workload, placements) = (workload.clone(), Vec::new());
            history.eviction.get_or_insert(Forecast { workload, action, reason, message, placements });
        }
        self.unbind_pods(key);
    }

    /// Does what the controller of an evicted Workload's job would: it reports the pods as gone, or releases the quota.
    fn stop_pods(&mut self, key: &Key) {
        self.unbind_pods(key);
        let (view, workloads) = (self.admitter.cluster.job_view(), &self.admitter.cluster.workloads);
        let Some(record) = workloads.record(key) else { return };
        if let Owner::Job(job) = view.owner(record) {
            let children = view
                .index
                .descendants_of(&job.record.revision)
                .into_iter()
                .filter_map(|(kind, key)| view.index.job(kind, key));
            for job in children
                .map(|it| it.record.as_stopped_child())
                .chain([job.record.with_pods_stopped()])
                .collect::<Vec<_>>()
            {
                self.admitter.receive(Input::Job(Box::new(job)));
            }
            return;
        }
        // The admitter stops the pods of a group itself, and then releases the quota.
        if let Owner::Pods(_) = view.owner(record) {
            return;
        }
        let status = record.status();
        if record.is_reserved && status.eviction().is_some() {
            let mut draft = Draft::new(record, &status, self.now);
            draft.release();
            if let Some(Step::Act(action)) = workloads.get(key).map(|workload| workload.write_status(draft)) {
                self.carry_out(action.request);
            }
        }
    }

    /// Ends the pods of an evicted Workload that were terminating before the simulation began.
    fn end_terminating_pods(&mut self, key: &Key) {
        let members = |simulation: &Self| {
            let cluster = &simulation.admitter.cluster;
            let Owner::Pods(group) = cluster.job_view().owner(cluster.workloads.record(key)?) else { return None };
            Some(group.members().iter().map(|it| (it.pod.revision.key.clone(), it.pod.state)).collect::<Vec<_>>())
        };
        for (pod, _) in members(self).into_iter().flatten().filter(|(_, state)| *state == PodState::Terminating) {
            if let Some(pod) = self.object(POD, &pod) {
                self.put(POD, ended(pod));
            }
        }
        // The controller would wait a moment for pods that its watch may lack, but no time passes here.
        let is_deserted = members(self).is_some_and(|members| members.is_empty());
        let workloads = &self.admitter.cluster.workloads;
        let Some(workload) = workloads.get(key).filter(|it| is_deserted && !it.record.has_parent()) else { return };
        let status = workload.record.status();
        let mut draft = Draft::new(&workload.record, &status, self.now);
        draft.finish(FinishReason::OwnerNotFound, "Its pods were deleted");
        if let Step::Act(action) = workload.write_status(draft) {
            self.carry_out(action.request);
        }
    }

    fn object(&self, kind: Kind, key: &Key) -> Option<Value> {
        self.objects.get(&(kind, key.clone()))?.read().ok()
    }

    fn carry_out(&mut self, request: Request) -> ActionResult {
        match request.prepare_from(|kind, key| self.object(kind, key)) {
            Prepared::Nothing(result) => result,
            Prepared::Write(write) => ActionResult::Wrote(self.write(write)),
            Prepared::Create(_, workload) => ActionResult::Wrote(self.create_workload(workload)),
        }
    }

    /// Adds a new Workload. Those made at one instant queue in the order of their UIDs, so each gets a higher one.
    pub fn create_workload(&mut self, mut object: Value) -> Outcome {
        object["metadata"]["uid"] = json!(format!("planned-{:08}", self.version));
        object["metadata"]["creationTimestamp"] = json!(Time::from(self.now));
        self.put(WORKLOAD, object)
    }

    fn write(&mut self, Write { kind, target, change }: Write) -> Outcome {
        let Some(before) = self.object(kind, &target.key) else { return Outcome::Superseded };
        if let Some(record) = self.admitter.cluster.workloads.record(&target.key).filter(|_| kind == WORKLOAD) {
            let (had_quota, is_finished) = (record.is_reserved, record.finish.is_some());
            let history = self.histories.entry(target.key.clone()).or_insert(History { had_quota, eviction: None });
            if let Change::Delete(_) = change {
                history.had_quota |= is_finished;
                let (action, reason, message) = match is_finished {
                    true => ("Delete", "Retention", "Its retention is over"),
                    false => ("Evict", "WorkloadReplaced", "Its Workload no longer matches it"),
                };
                self.note_loss(&target.key, action, reason.into(), message.into());
                self.stopping.push(target.key.clone());
            }
        }
        let before = if kind == POD && matches!(change, Change::Delete(_)) { ended(before) } else { before };
        self.put(kind, changed(before, change, self.now))
    }

    fn put(&mut self, kind: Kind, mut object: Value) -> Outcome {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(format!("planned-{}", self.version));
        let Ok(object) = Verbatim::new(&object.to_string()) else { return Outcome::Refused };
        let metadata = &object.metadata;
        if registry::is_queued_kind(kind) {
            let is_leaving =
                |key: &Key| self.admitter.admission.states().reserving(key).is_some_and(|it| it.is_evicted);
            self.stopping.extend(self.workloads_of(kind, &object).into_iter().filter(is_leaving).collect::<Vec<_>>());
        }
        if metadata.is_deleting() && metadata.finalizers.is_empty() {
            self.objects.remove(&(kind, metadata.key()));
            let key = metadata.key();
            if kind == POD {
                self.admitter.receive(Input::BoundPodRemoved(key.clone()));
            }
            self.admitter.receive(if kind == POD { Input::ManagedPodRemoved(key) } else { Input::Removed(kind, key) });
        } else {
            self.store(kind, object);
        }
        Outcome::Stored
    }
}

/// A pod as it is once its containers have been stopped.
fn ended(pod: Value) -> Value {
    merged(pod, &json!({"status": {"phase": "Failed"}}))
}

/// An object as the API server would have it after a change.
fn changed(before: Value, change: Change, now: Timestamp) -> Value {
    match change {
        Change::Merge(patch) => merged(before, &patch),
        Change::ApplyStatus { manager, mut status } if status.get("conditions").is_some() => {
            let is_admissions = |it: &Value| it["type"].as_str().and_then(ConditionType::parse).is_some();
            let is_kept = |it: &&Value| match manager {
                ADMISSION_MANAGER => !is_admissions(it),
                _ => items(&status["conditions"]).iter().all(|applied| applied["type"] != it["type"]),
            };
            let kept: Vec<_> = items(&before["status"]["conditions"]).iter().filter(is_kept).cloned().collect();
            append(&mut status, "conditions", kept);
            if manager != ADMISSION_MANAGER {
                return merged(before, &json!({"status": status}));
            }
            // Admission sends the whole status, but for the reclaimable pods.
            let status = merged(status, &json!({"reclaimablePods": before["status"]["reclaimablePods"]}));
            merged(merged(before, &json!({"status": null})), &json!({"status": status}))
        }
        Change::MergeStatus(status) | Change::ApplyStatus { status, .. } => merged(before, &json!({"status": status})),
        Change::Delete(_) => merged(before, &json!({"metadata": {"deletionTimestamp": Time::from(now)}})),
    }
}
