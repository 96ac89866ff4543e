//! The next step for one group, and the reasons that its set and its pods are told.

use berth_core::after;
use berth_core::write::Event;
use berth_workload::action::Step;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::RequestDefaults;
use berth_workload::store::StoredWorkload;
use jiff::{SignedDuration, Timestamp};

use super::index::Group;
use super::layout::{GroupId, MOST_GROUPS};
use super::record::SetRecord;
use super::view::{GroupView, name_of_workload};
use super::{pod_steps, workload_steps};
use crate::reconciler::view::JobView;

/// How long a pod may be without a Workload before it is told why. Until then the watch of its set may only be lagging.
const PLACEMENT_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// One group, and what it is reconciled against.
pub(super) struct GroupReconciler<'a> {
    pub jobs: JobView<'a>,
    pub id: &'a GroupId,
    pub group: &'a Group,
    pub set: Option<&'a SetRecord>,
    pub defaults: &'a RequestDefaults<'a>,
    pub now: Timestamp,
}

impl<'a> GroupReconciler<'a> {
    /// The next write, or else when to look again. What cannot be mended by a write is added to `warnings`.
    pub(super) fn step(&self, warnings: &mut Vec<Event>) -> Step {
        let (step, why_unplaced) = match self.view() {
            Ok(view) => (self.step_of_queued(&view, warnings), why_unplaced(&view)),
            Err(why) => (self.step_of_unqueued(&why), why),
        };
        let wake_at = match step {
            Step::Act(_) => return step,
            Step::Wait(time) => time,
            Step::Warn(event, time) => {
                warnings.push(event);
                time
            }
        };
        let mut times = Vec::from_iter(wake_at);
        for pod in pod_steps::gated_pods(self.group).filter(|pod| pod.record.is_unplaced()) {
            let due = after(pod.record.created_at, PLACEMENT_PATIENCE);
            if self.now < due {
                times.push(due);
            } else if !pod.pending_write.blocks_writes(self.now) {
                let message = format!("It stays gated, because {why_unplaced}");
                warnings.push(Event::warning(pod.record.reference(), "NotQueued", message));
            }
        }
        times
            .extend(self.group.pods().flat_map(|pod| [pod.record.given_up_at, pod.pending_write.retry_at()]).flatten());
        Step::Wait(times.into_iter().filter(|time| self.now < *time).min())
    }

    /// The view of a group whose set is queued. The error says why it is not.
    fn view(&self) -> Result<GroupView<'a>, String> {
        let Self { jobs, id, group, defaults, now, .. } = *self;
        let kind = id.kind.name;
        if !jobs.settings.queues(id.kind) {
            return Err(format!("integrations.frameworks in berth-quota's configuration leaves out the kind {kind}"));
        }
        if !jobs.is_listed(id.kind) {
            return Err(format!("berth-quota cannot list {}", id.kind.definition_name()));
        }
        let set =
            self.set.ok_or_else(|| format!("it is annotated as the pod of a queued {kind}, and there is none"))?;
        let spec = set.spec.as_ref().map_err(|error| format!("the {kind} cannot be read: {error}"))?;
        if let Some(feature) = spec.unsupported {
            return Err(format!("the {kind} cannot be admitted. {}", PendingReason::Unsupported(feature)));
        }
        if !jobs.environment.is_managed(&id.set.namespace, jobs.settings) {
            return Err("managedJobsNamespaceSelector leaves out its namespace".into());
        }
        let queue = jobs.queue_or_default(spec.queue.as_ref()).ok_or_else(|| format!("the {kind} names no queue"))?;
        // A Workload that an older Kueue made has another name, and is found by its owner.
        let workload = self.workloads().find(|workload| self.is_owned(workload));
        let workload_name = workload.map_or_else(|| name_of_workload(id, set), |it| it.key().name.clone());
        let status = workload.map(|workload| workload.record.status()).unwrap_or_default();
        Ok(GroupView { jobs, id, group, set, spec, queue, workload_name, workload, status, defaults, now })
    }

    fn step_of_queued(&self, view: &GroupView, warnings: &mut Vec<Event>) -> Step {
        if self.id.index == 0 {
            warnings.extend(warning_about_set(view));
        }
        let census = view.census();
        (workload_steps::adoption_step(view, self.workloads()))
            .or_else(|| self.former_workload_step())
            .or_else(|| pod_steps::deletion_step(view))
            .or_else(|| workload_steps::step(view, &census))
            .or_else(|| pod_steps::placement_step(view, &census))
            .unwrap_or(Step::IDLE)
    }

    fn step_of_unqueued(&self, why: &str) -> Step {
        match self.set {
            _ if !self.jobs.settings.queues(self.id.kind) || !self.jobs.is_listed(self.id.kind) => Step::IDLE,
            None => (pod_steps::orphan_step(self.group, self.now))
                .or_else(|| self.former_workload_step())
                .unwrap_or(Step::IDLE),
            Some(set)
                if self.id.index == 0
                    && self.jobs.environment.is_managed(&self.id.set.namespace, self.jobs.settings) =>
            {
                Step::warn(Event::warning(set.reference(), "NotQueued", format!("Not queued: {why}")))
            }
            Some(_) => Step::IDLE,
        }
    }

    fn former_workload_step(&self) -> Option<Step> {
        let mut former = self.workloads().filter(|workload| !self.is_owned(workload));
        former.find_map(|workload| workload_steps::former_workload_step(self.group, workload, self.now))
    }

    fn workloads(&self) -> impl Iterator<Item = &'a StoredWorkload> {
        self.group.workloads.iter().filter_map(|key| self.jobs.workloads.get(key))
    }

    /// Whether a Workload belongs to the present set, and not to an earlier one of the same name.
    fn is_owned(&self, workload: &StoredWorkload) -> bool {
        let owner = workload.record.set_link.as_ref().and_then(|link| link.owner_uid.as_ref());
        self.set.is_some_and(|set| owner == Some(&set.revision.uid))
    }
}

/// The Event for a queued set whose pods are not held back, or whose Workload cannot get the class that it names.
fn warning_about_set(view: &GroupView) -> Option<Event> {
    let about = view.set.reference();
    if !view.spec.is_stamped {
        let message = "Its pods are charged but not held back, because berth's webhook has never seen it. Any change \
                       to its labels or annotations mends that, and restarts its pods";
        return Some(Event::warning(about, "NotGated", message));
    }
    let why = view.workload.and_then(|_| workload_steps::priority(view).err())?;
    Some(Event::warning(about, "PriorityClassNotFound", format!("It keeps its priority: {why}")))
}

/// Why a pod of a queued set would have no Workload, once there is nothing left to write.
fn why_unplaced(view: &GroupView) -> String {
    let (kind, workload) = (view.id.kind.name, &view.workload_name);
    match view.workload.map(|workload| &workload.record) {
        _ if !view.is_wanted() => {
            format!("its group is beyond the replicas of its {kind}, or the {MOST_GROUPS} that are queued at most")
        }
        None if view.spec.is_worker_copy => "the MultiKueue manager has not sent its Workload".into(),
        None if let Err(why) = workload_steps::priority(view) => why,
        None => format!("the Workload {workload} has not been created. The Events of its {kind} say why"),
        Some(record) if record.deleted_at.is_some() || record.finish.is_some() => {
            format!("the Workload {workload} has ended, and has yet to be replaced")
        }
        Some(_) if let Some(gate) = &view.spec.admission_gate => format!("its {kind} is gated by {gate}"),
        Some(_) if view.spec.keeps_pods_together() => format!(
            "the Workload {workload} has no place for it, and its topology annotations keep it from being queued alone"
        ),
        Some(_) => format!("it is not one of the pods that its {kind} and the Workload {workload} provide for"),
    }
}
