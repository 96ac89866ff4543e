//! Takes the topology gate off the pods of admitted Workloads, and sends each to a leaf of its pod set's assignment.
//!
//! It knows a pod only by its labels and annotations, so it serves every kind of job, whichever program starts it.

mod allotment;
mod gang;
mod leaves;
mod pod;
mod ranking;
mod tracked_pod;
mod writes;

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::meta::{Key, ObjectReference};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::delay_queue::DelayQueue;
use berth_core::shrink_if_sparse;
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::Event;
use berth_workload::action::{Action, HasRoom, Step};
use berth_workload::contract::StartClearance;
use berth_workload::record::WorkloadRecord;
use foldhash::HashMap;
use jiff::Timestamp;

use self::allotment::PodWrite;
use self::gang::{Gang, Plan};
pub(crate) use self::pod::TopologyPod;
use self::tracked_pod::{Claim, TrackedPod};

/// The pods that topology assignments place, and which Workloads have a write due to one of theirs.
#[derive(Default)]
pub struct Ungater {
    pods: HashMap<Key, TrackedPod>,
    /// By the name of the Workload, which need not exist.
    gangs: HashMap<Key, Gang>,
    dirty: FairWorkQueue<Key>,
    /// When each pod that has been written to may be written to again.
    timers: DelayQueue<Key>,
}

impl Ungater {
    /// Takes in a version of a pod of the Workload with this name.
    pub(crate) fn store_pod(&mut self, key: Key, workload: Arc<str>, pod: TopologyPod) {
        let is_known = |known: &TrackedPod| pod.revision().is_some() && known.pod.revision() == pod.revision();
        if self.pods.get(&key).is_some_and(is_known) {
            return;
        }
        self.remove_pod(&key);
        let gang = self.gangs.entry(Key { namespace: key.namespace.clone(), name: workload });
        // The pods of one Workload share the text of its name.
        let workload = gang.key().clone();
        let (gang, tracked) = (gang.or_default(), TrackedPod { workload: workload.name.clone(), pod, attempt: None });
        gang.members.insert(key.name.clone());
        if let Some(allotment) = gang.allotment_mut(&tracked.pod.pod_set) {
            allotment.add(&key.name, &tracked);
            self.dirty.push(workload);
        }
        self.pods.insert(key, tracked);
    }

    /// Takes in that a pod has ended or gone, or has nothing to do with a topology.
    pub fn remove_pod(&mut self, key: &Key) {
        let Some(tracked) = self.pods.remove(key) else { return };
        shrink_if_sparse(&mut self.pods);
        self.timers.cancel(key);
        let workload = workload_of(key, &tracked);
        let Some(gang) = self.gangs.get_mut(&workload) else { return };
        gang.members.remove(&key.name);
        if let Some(allotment) = gang.allotment_mut(&tracked.pod.pod_set) {
            allotment.remove(&key.name, &tracked);
            self.dirty.push(workload.clone());
        }
        self.drop_if_unused(&workload);
    }

    /// Takes in a new version of a Workload, or with `None` its removal. Its pods wait for the next [`Self::clear`].
    pub fn observe_workload(&mut self, key: &Key, record: Option<&WorkloadRecord>) {
        match record {
            Some(record) if record.is_reserved => self.hold(key),
            _ => self.set_plan(key, None),
        }
    }

    /// Writes to no pod of a Workload until the next [`Self::clear`].
    pub fn hold(&mut self, workload: &Key) {
        if let Some(plan) = self.gangs.get_mut(workload).and_then(|gang| gang.plan.as_mut()) {
            plan.is_cleared = false;
        }
    }

    /// Lets the pods of a Workload be ungated, if it has a topology assignment. What keeps them gated all the same is added
    /// to `warnings`.
    pub fn clear(&mut self, clearance: &StartClearance, warnings: &mut Vec<Event>) {
        let (workload, key) = (clearance.workload(), &clearance.workload().revision.key);
        if clearance.admission().pod_set_assignments.iter().all(|it| it.topology_assignment.is_none()) {
            return self.set_plan(key, None);
        }
        match self.gangs.get_mut(key).and_then(|gang| gang.plan.as_deref_mut()) {
            Some(known) if known.workload == workload.revision => known.is_cleared = true,
            known => {
                let mut faults = Vec::new();
                let plan = Plan::new(clearance, &mut faults);
                let warning =
                    |why| Event::warning(workload.reference(), "CannotUngate", format!("Pods stay gated: {why}"));
                warnings.extend(faults.into_iter().map(warning));
                match known.filter(|known| known.has_same_places(&plan)) {
                    Some(known) => *known = Plan { allotments: std::mem::take(&mut known.allotments), ..plan },
                    None => self.set_plan(key, Some(plan)),
                }
            }
        }
        self.dirty.push(key.clone());
    }

    /// Replaces the plan of a Workload, and counts its pods into the new one.
    fn set_plan(&mut self, workload: &Key, plan: Option<Plan>) {
        if plan.is_none() && self.gangs.get(workload).is_none_or(|gang| gang.plan.is_none()) {
            return;
        }
        let gang = self.gangs.entry(workload.clone()).or_default();
        gang.plan = plan.map(Box::new);
        for name in gang.members.iter().cloned().collect::<Vec<_>>() {
            let key = Key { namespace: workload.namespace.clone(), name };
            let Some(tracked) = self.pods.get_mut(&key) else { continue };
            if let Claim::To(_) = tracked.claim() {
                tracked.attempt_mut().claim = Claim::Unknown;
            }
            if let Some(allotment) = gang.allotment_mut(&tracked.pod.pod_set) {
                allotment.add(&key.name, tracked);
            }
        }
        self.drop_if_unused(workload);
    }

    fn drop_if_unused(&mut self, workload: &Key) {
        if self.gangs.get(workload).is_some_and(|gang| gang.members.is_empty() && gang.plan.is_none()) {
            self.gangs.remove(workload);
            shrink_if_sparse(&mut self.gangs);
            self.dirty.remove(workload);
        }
    }

    /// Forgets the clearances and the writes of an earlier term as leader. [`Self::doubt_gated_pods`] must follow.
    pub fn begin_term(&mut self) {
        self.gangs.values_mut().for_each(|gang| gang.plan = None);
        self.gangs.retain(|_, gang| !gang.members.is_empty());
        self.pods.values_mut().for_each(|tracked| tracked.attempt = None);
        (self.dirty, self.timers) = Default::default();
    }

    /// Notes that a former leader's write may yet ungate any pod that shows its gate now.
    pub fn doubt_gated_pods(&mut self) {
        let gated = self.pods.iter().filter(|(_, tracked)| tracked.pod.is_gated());
        for key in gated.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.change_pod(&key, |tracked| tracked.attempt_mut().claim = Claim::Unknown);
        }
    }

    /// Changes what is known of the writes to a pod, and keeps its allotment in step.
    fn change_pod(&mut self, key: &Key, change: impl FnOnce(&mut TrackedPod)) {
        let Some(tracked) = self.pods.get_mut(key) else { return };
        let workload = workload_of(key, tracked);
        let Some(allotment) = self.gangs.get_mut(&workload).and_then(|it| it.allotment_mut(&tracked.pod.pod_set))
        else {
            return change(tracked);
        };
        allotment.remove(&key.name, tracked);
        change(tracked);
        allotment.add(&key.name, tracked);
        self.dirty.push(workload);
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }

    /// Lets the pods whose timers are due be written to again.
    pub fn expire_timers(&mut self, now: Timestamp) {
        while let Some(key) = self.timers.pop_due(now) {
            self.change_pod(&key, |tracked| tracked.attempt_mut().is_held = false);
        }
    }

    /// The next write. It does not wait for the results of earlier ones. A pod that has no place is told so in `events`.
    pub fn next_action(&mut self, events: &mut Vec<Event>, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        loop {
            let workload = self.dirty.pop(has_room)?;
            let Some(plan) = self.gangs.get(&workload).filter(|it| it.is_cleared()).and_then(|it| it.plan.as_deref())
            else {
                continue;
            };
            let Some((write, action)) = self.next_write(plan, now) else {
                events.extend(self.waiting_events(plan));
                continue;
            };
            self.change_pod(&action.handle.target.key, |tracked| {
                let attempt = tracked.attempt_mut();
                attempt.pending_write.mark_sent();
                attempt.is_held = true;
                if let PodWrite::Ungate(leaf) = write {
                    attempt.claim = Claim::To(leaf);
                }
            });
            return Some(action);
        }
    }

    fn next_write(&self, plan: &Plan, now: Timestamp) -> Option<(PodWrite, Action)> {
        plan.allotments.iter().find_map(|(_, allotment)| {
            let (name, write) = allotment.next_write()?;
            let pod = self.member(plan, name)?;
            let unbound = pod.unbound.as_deref()?;
            let step = match write {
                PodWrite::Ungate(leaf) => writes::ungate(unbound, allotment.leaves.labels(leaf), &plan.removals, now),
                PodWrite::Fence => writes::fence(unbound),
                PodWrite::Fail => writes::fail(unbound, allotment.leaves.lost_node(pod)?, now),
            };
            let Step::Act(action) = step else { return None };
            Some((write, *action))
        })
    }

    /// One Event for each pod set that has gated pods and no place for them.
    fn waiting_events<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = Event> + 'a {
        plan.allotments.iter().filter_map(move |(pod_set, allotment)| {
            let about = ObjectReference::to(POD, self.member(plan, allotment.pod_without_place()?)?.revision()?);
            let message = format!(
                "It stays gated, because the places that Workload {} has for it in pod set {pod_set} are taken by other \
                 pods, or are on a failed node",
                plan.workload.key.name
            );
            Some(Event::normal(about, "WaitingForPlace", message))
        })
    }

    fn member(&self, plan: &Plan, name: &Arc<str>) -> Option<&TopologyPod> {
        Some(&self.pods.get(&Key { namespace: plan.workload.key.namespace.clone(), name: name.clone() })?.pod)
    }

    /// Takes in the result of any write. Returns whether it was one that is awaited here.
    pub fn complete_write(&mut self, handle: &WriteHandle, result: &ActionResult, now: Timestamp) -> bool {
        let (ActionResult::Wrote(outcome), WriteHandle { kind: POD, target, is_creation: false }) = (result, handle)
        else {
            return false;
        };
        let tracked = self.pods.get_mut(&target.key).filter(|tracked| tracked.pod.revision() == Some(target));
        let attempt = tracked.and_then(|tracked| tracked.attempt.as_mut());
        let Some(attempt) = attempt.filter(|attempt| attempt.pending_write.is_in_flight()) else { return false };
        self.timers.schedule(target.key.clone(), attempt.pending_write.complete(*outcome, now));
        true
    }
}

fn workload_of(pod: &Key, tracked: &TrackedPod) -> Key {
    Key { namespace: pod.namespace.clone(), name: tracked.workload.clone() }
}
