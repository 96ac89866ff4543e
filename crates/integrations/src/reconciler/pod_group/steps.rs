//! The steps for the Workload of a pod group.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::pods::ADMISSION_GATE;
use berth_api::kueue::{IN_USE_FINALIZER, WorkloadStatus};
use berth_api::meta::{Key, Revision};
use berth_core::action::Basis;
use berth_core::write::{Change, Event, Propagation};
use berth_core::{after, conditions};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::StatusReadings;
use berth_workload::contract::StartClearance;
use berth_workload::draft::Draft;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::RequestDefaults;
use jiff::Timestamp;
use serde_json::json;

use super::ending::group_ending;
use super::member_writes::{MemberWrites, StopReason};
use super::spec::{differs, update_step};
use crate::additions::PodSetInfo;
use crate::endings::Ending;
use crate::gate_removal::GateRemovals;
use crate::pod_groups::composition::owner_reference;
use crate::pod_groups::group::{Member, PodGroup};
use crate::pod_groups::managed_pod::PodState;
use crate::pod_groups::role::{Role, is_stranger};
use crate::pod_groups::writes::PodGroupWrite;
use crate::pods::TERMINATION_PATIENCE;
use crate::reconciler::hold;
use crate::reconciler::reclaim::reclaim;
use crate::reconciler::release::{Release, lingering_pods};
use crate::reconciler::view::Owner;

/// The condition of a group's Workload that says whether some of its pods are missing.
const WAITING_FOR_REPLACEMENT: &str = "WaitingForReplacementPods";
/// Kueue's field manager for that condition.
const POD_MANAGER: &str = "kueue-pod-controller";

/// The counterparts, for a pod group, of the steps that a job's Workload has.
#[derive(Clone, Copy)]
pub(crate) struct PodGroupSteps<'a> {
    pub release: Release<'a>,
    pub group: &'a PodGroup,
    pub now: Timestamp,
}

impl<'a> PodGroupSteps<'a> {
    fn record(self) -> &'a WorkloadRecord {
        &self.release.workload.record
    }

    /// The step for a Workload that has finished, is to finish or is being deleted. `None` for any other, and for a
    /// finished one of which only the retention is left.
    pub(crate) fn wind_down(self, status: &WorkloadStatus) -> Option<Step> {
        let (record, mut writes) = (self.record(), MemberWrites::new(self.now));
        let known = self.release.view.known_ending(&record.revision.key).cloned();
        let by_pods = || group_ending(self.group, record).filter(|(_, from)| *from <= self.now).map(|it| it.0);
        let step = if record.finish.is_some() {
            self.after_finish(&mut writes)?
        } else if let Some(ending) = known.or_else(by_pods) {
            self.end(&mut writes, status, Some(ending))
        } else if record.deleted_at.is_some() {
            self.delete_members(&mut writes).unwrap_or_else(|| self.end(&mut writes, status, None))
        } else {
            self.find_owner()?
        };
        Some(writes.conclude(step))
    }

    /// Deletes the pods of a Workload that is being deleted. A pod that is not its owner came too late to be a member,
    /// and will get the next Workload of that name.
    fn delete_members(self, writes: &mut MemberWrites) -> Option<Step> {
        let others = [PodState::Gated, PodState::Succeeded, PodState::Lost].into_iter();
        let owners = others.flat_map(|state| self.group.in_state(state)).filter(|it| it.is_owner);
        let staying = self.group.in_state(PodState::Started).chain(owners).filter(|it| it.pod.deleted_at.is_none());
        let why = StopReason::seen("WorkloadDeleted", "Its Workload is being deleted");
        match writes.first(staying.clone()) {
            Some(member) => Some(writes.stop(member, &why)),
            None => staying.count().gt(&0).then_some(Step::IDLE),
        }
    }

    /// Finishes the Workload, or lets it be deleted, once its pods have ended.
    fn end(self, writes: &mut MemberWrites, status: &WorkloadStatus, ending: Option<Ending>) -> Step {
        let why = ending.as_ref().map_or("Its Workload is being deleted", |ending| &ending.message);
        let step = writes.stop_started(self.group, &StopReason::new("NotAdmitted", why));
        // A finalizer must not keep a pod that is deleted by force, and the outcome is settled already.
        if let Some(step) = step.or_else(|| writes.let_go(self.group.in_state(PodState::Terminating))) {
            return step;
        }
        if let Some(until) = self.group.charged_until(self.now).filter(|_| self.record().is_reserved) {
            return Step::wait_until(until);
        }
        let draft = Draft::new(self.record(), status, self.now);
        self.confirming_if_unseen(self.release.end_step(draft, Owner::Pods(self.group), ending))
    }

    /// Makes a write that frees quota wait for proof that the watch of pods is current, if that shows no pod at all.
    fn confirming_if_unseen(self, step: Step) -> Step {
        let is_unseen = self.group.members().is_empty() && self.record().is_reserved;
        if is_unseen { step.after_confirming(Basis::Only(POD)) } else { step }
    }

    /// Stops pods that outlive their Workload, removes all finalizers, and makes way for a new group of the same name.
    fn after_finish(self, writes: &mut MemberWrites) -> Option<Step> {
        let (record, members) = (self.record(), self.group.members());
        let is_newcomer = |member: &&Member| member.is(PodState::Gated) && !member.is_owner;
        let former = members.iter().filter(|member| !is_newcomer(member));
        let lingering = || lingering_pods(self.release.view, record, self.now);
        let make_way = || {
            members.iter().find(is_newcomer).filter(|it| !it.pod.is_prebuilt && record.deleted_at.is_none())?;
            Some(self.release.workload.write(Change::Delete(Propagation::Background)))
        };
        let is_held_up = |it: &Member| it.is(PodState::Started) || it.pod.has_finalizer();
        (writes.stop_started(self.group, &StopReason::new("NotAdmitted", "Its Workload has finished")))
            .or_else(|| writes.let_go(former.clone()))
            .or_else(|| lingering().map(|pods| Step::wait_until(pods.charged_until)))
            .or_else(|| self.release.finalizer_step())
            .or_else(|| former.clone().any(is_held_up).then_some(Step::IDLE))
            .or_else(make_way)
    }

    /// Asks the API server about a Workload's pod, if the watch shows none and nothing else is to make one.
    fn find_owner(self) -> Option<Step> {
        let record = self.record();
        if !self.group.members().is_empty() || record.has_parent() {
            return None;
        }
        let pod = match (&record.controller, &record.group_owners) {
            (Some(controller), _) => controller.revision(),
            (None, owners) => {
                let owner = owners.as_ref()?.references().first()?;
                let key = Key { name: owner.name.clone(), ..record.revision.key.clone() };
                Revision { key, uid: owner.uid.clone(), version: Default::default() }
            }
        };
        Some(PodGroupWrite::FindOwner { workload: record.revision.clone(), pod }.into_step(Effects::default()))
    }

    /// Starts or stops the pods as the Workload's status says, and keeps the Workload in line with them. `draft` is that
    /// status, unchanged.
    pub(crate) fn follow_admission(self, draft: Draft, defaults: &RequestDefaults) -> Step {
        let (record, mut writes) = (self.record(), MemberWrites::new(self.now));
        let status = draft.status.clone();
        let roles: Vec<_> =
            record.pod_sets.iter().map(|set| Role::new(set, record, &status, self.group, defaults)).collect();
        let step = (self.stop_unless_admitted(&mut writes, &status))
            .or_else(|| hold::group_step(self.release.workload, self.group, self.now))
            .or_else(|| self.tend_members(&mut writes, &roles))
            .or_else(|| {
                reclaim(self.release.workload, &status, self.group.needed_pods()).filter(|_| record.set_link.is_none())
            })
            .or_else(|| self.report_vacancies(&roles, &status))
            .unwrap_or_else(|| self.release_or_start(&mut writes, &roles, draft));
        if !matches!(step, Step::Act(_)) {
            writes.wake_by(group_ending(self.group, record).map(|(_, from)| from));
            // A replacement may start once the pod before it is given up.
            let leaving = self.group.in_state(PodState::Terminating);
            writes.wake_by(leaving.filter_map(|member| member.charged_until(self.now)).min());
        }
        writes.conclude(step)
    }

    fn stop_unless_admitted(self, writes: &mut MemberWrites, status: &WorkloadStatus) -> Option<Step> {
        let why = match status.eviction().filter(|_| self.record().is_reserved) {
            Some(eviction) => StopReason::seen(&format!("WorkloadEvictedDueTo{}", eviction.reason), &eviction.message),
            None if status.is_admitted() => return None,
            // Nothing can be starting, since the quota was released only after every late write was ruled out.
            None if !self.group.has(PodState::Started) => return None,
            None => StopReason::new("NotAdmitted", "It has not been admitted"),
        };
        writes.stop_started(self.group, &why)
    }

    /// Deletes the pods that are too many, makes the others owners, and lets go of those that have been replaced.
    fn tend_members(self, writes: &mut MemberWrites, roles: &[Role<'a>]) -> Option<Step> {
        let has_role = |member: &&Member| roles.iter().any(|role| role.pod_set.name == member.pod.pod_set().name);
        let without_role = |state| self.without_role(roles, state);
        let excess = roles.iter().flat_map(Role::excess).chain(without_role(PodState::Started));
        if let Some(step) = writes.delete_excess(excess) {
            return Some(step);
        }
        let is_joining = |it: &&Member| it.pod.deleted_at.is_none() && has_role(it) && !is_stranger(it, self.record());
        let joining: Vec<_> = self.group.non_owners().filter(is_joining).collect();
        if !joining.is_empty() {
            let present = self.record().group_owners.iter().flat_map(|owners| owners.references()).cloned();
            let added = joining.iter().map(|Member { pod, .. }| owner_reference(&pod.group, &pod.revision));
            let mut metadata = json!({"ownerReferences": present.chain(added).collect::<Vec<_>>()});
            // One that was made ahead of its pods must now outlast them, like any other.
            if !self.record().has_owners && !self.record().has_finalizer() {
                let others = self.record().finalizers.iter().map(Name::as_str);
                metadata["finalizers"] = others.chain([IN_USE_FINALIZER]).collect();
            }
            return Some(self.release.workload.write(Change::Merge(json!({"metadata": metadata}))));
        }
        let unneeded = [PodState::Lost, PodState::Succeeded].into_iter().flat_map(without_role);
        writes.let_go(roles.iter().flat_map(Role::replaced).chain(unneeded))
    }

    /// The members in one state whose role the Workload lacks.
    fn without_role(self, roles: &[Role], state: PodState) -> Vec<&'a Member> {
        let members = self.group.in_state(state);
        if members.len() == roles.iter().map(|role| role.in_state(state).len()).sum::<usize>() {
            return Vec::new();
        }
        members.filter(|member| roles.iter().all(|role| role.pod_set.name != member.pod.pod_set().name)).collect()
    }

    /// The write that says whether the group lacks pods, if its Workload does not say so already.
    fn report_vacancies(self, roles: &[Role], status: &WorkloadStatus) -> Option<Step> {
        self.group.members().first().filter(|member| member.pod.group.single_pod.is_none())?;
        let stored = conditions::find(&status.conditions, WAITING_FOR_REPLACEMENT);
        let was_waiting = stored.is_some_and(|condition| condition.status == "True");
        let is_waiting = roles.iter().any(|role| role.vacancies() > 0);
        let (reason, message) = match status.eviction() {
            _ if !is_waiting => ("PodsReady", "No pod needs a replacement"),
            Some(eviction) => (&*eviction.reason, &*eviction.message),
            None => ("PodsFailed", "Some of its pods have failed, or do not exist"),
        };
        let has_new_reason = is_waiting && status.eviction().is_some() && stored.is_some_and(|it| it.reason != reason);
        if is_waiting == was_waiting && !has_new_reason {
            return None;
        }
        let mut conditions: Vec<_> = stored.into_iter().cloned().collect();
        let stamp = conditions::Stamp { now: self.now, generation: self.record().generation };
        stamp.set(&mut conditions, WAITING_FOR_REPLACEMENT, is_waiting.into(), reason, message);
        let status = json!({"conditions": conditions});
        Some(self.release.workload.write(Change::ApplyStatus { manager: POD_MANAGER, status }))
    }

    fn release_or_start(self, writes: &mut MemberWrites, roles: &[Role<'a>], mut draft: Draft) -> Step {
        let (workload, record) = (self.release.workload, self.record());
        if !record.is_reserved {
            return update_step(self.group, workload).unwrap_or(Step::IDLE);
        }
        if let Some(eviction) = draft.status.eviction() {
            // A pod that claims the Workload and is no member counts only for a while, since nothing stops it.
            let deadline = after(conditions::since(eviction).unwrap_or_default(), TERMINATION_PATIENCE);
            let of_others = self.release.view.pods.summary(&record.revision.key).charged_until(deadline, self.now);
            if let Some(until) = self.group.charged_until(self.now).max(of_others) {
                return Step::wait_until(until);
            }
            draft.release();
            return self.confirming_if_unseen(workload.write_status(draft));
        }
        if !self.group.has_started() && differs(self.group, record) {
            let why = StopReason::new("NoMatchingWorkload", "It was changed before it started");
            if self.group.charged_until(self.now).is_some() {
                return writes.stop_started(self.group, &why).unwrap_or(Step::IDLE);
            }
            draft.reset_checks();
            draft.unreserve(None, "Its pods were changed before they started");
            return workload.write_status(draft);
        }
        StartClearance::of(&draft).map_or(Step::IDLE, |clearance| self.start(writes, roles, &clearance))
    }

    /// Takes the gates off the next pod that has a place, or says why a pod stays gated.
    fn start(self, writes: &mut MemberWrites, roles: &[Role<'a>], clearance: &StartClearance) -> Step {
        let Some(gated) = self.group.in_state(PodState::Gated).next() else { return Step::IDLE };
        let cannot_start = |Member { pod, .. }: &Member, why: &str| {
            Step::warn(Event::warning(pod.reference(), "CannotStart", format!("Its Workload is admitted, but {why}")))
        };
        let pod_set_infos = match self.release.view.environment.pod_set_infos(clearance) {
            Ok(pod_set_infos) => pod_set_infos,
            Err(why) => return cannot_start(gated, &why),
        };
        let workload = &self.record().revision;
        let mut warning = None;
        for (role, pod_set_info) in roles.iter().zip(pod_set_infos) {
            if let Some(step) = writes.cancel_start(role.starting_out_of_turn(self.now)) {
                return step;
            }
            let startable = role.startable(self.now).filter(|it| obstacle(it, &pod_set_info).is_none());
            if let Some(Member { pod, .. }) = writes.first(startable) {
                if let Some(step) = self.release.cancel_late_write() {
                    return step;
                }
                let message = format!("Its Workload {} was admitted", workload.key.name);
                let mut effects = Effects::of("start", Event::normal(pod.reference(), "Started", message));
                let is_group = pod.group.single_pod.is_none();
                effects.samples.push(GateRemovals::of(clearance).sample(ADMISSION_GATE, is_group, self.now));
                let (pod, workload) = (pod.revision.clone(), workload.clone());
                return PodGroupWrite::Start { pod, workload, pod_set_info }.into_step(effects);
            }
            let why_gated = |it| Some(cannot_start(it, &role.misfit(it).or_else(|| obstacle(it, &pod_set_info))?));
            warning = warning.or_else(|| role.in_state(PodState::Gated).find_map(why_gated));
        }
        let roleless = self.without_role(roles, PodState::Gated);
        let of_roleless = |it: &&Member| cannot_start(it, &format!("it has no pod set {}", it.pod.pod_set().name));
        warning.or_else(|| roleless.first().map(of_roleless)).unwrap_or(Step::IDLE)
    }
}

/// Why a pod that has a place in an admitted Workload cannot start, if it cannot.
fn obstacle(Member { pod, conflict, .. }: &Member, pod_set_info: &PodSetInfo) -> Option<String> {
    let shape = pod.pod_set().shape.as_ref().ok()?;
    let unsupported = shape.unsupported.map(|feature| format!("berth does not implement {feature}"));
    let own_reason = pod.inadmissible_reason.as_ref().map(|reason| format!("the pod is held back. {reason}"));
    let mut wanted = pod_set_info.additions.iter().flat_map(|update| &update.node_selector);
    let conflict = conflict.as_ref().map(|conflict| format!("the pod conflicts with the admission. {conflict}"));
    own_reason.or(unsupported).or(conflict).or_else(|| {
        wanted.find_map(|(key, value)| {
            let own = shape.constraints.node_selector.get(key).filter(|own| *own != value)?;
            Some(format!("the pod has nodeSelector {key}={own}, and the admission needs {value:?}"))
        })
    })
}
