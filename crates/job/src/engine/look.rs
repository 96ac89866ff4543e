//! A look at a Job and all its pods: decides, stores the decision, and acts on what is stored.

use berth_api::volcano::{COMMAND, Command};
use berth_core::after;
use berth_core::write::{Change, Event, Propagation, merge_patch};
use berth_quota_rules::Grant;
use jiff::SignedDuration;
use serde_json::json;

use super::lull::PodWrite;
use super::pass::Pass;
use super::requests::Purpose;
use super::{Group, Scheduler, Work, quota};
use crate::machine::{self, Circumstances, Decision};
use crate::member::{Member, PodPhase};
use crate::memory::Course;
use crate::names::{ADOPT_ANNOTATION, STATE_ANNOTATION};
use crate::record::{Job, JobRecord, State};
use crate::roster::{Roster, Standing, standing};
use crate::status::{self, Hindrance};

/// How long changes to the counters are gathered before they are written.
const STATUS_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

impl Pass<'_> {
    pub(super) fn look(
        &mut self,
        job: Option<&JobRecord>,
        pods: Vec<&Member>,
        group: &mut Option<Box<Group>>,
        work: &mut Option<Box<Work>>,
    ) {
        match job.map(|record| (record, &record.state)) {
            None => pods.iter().for_each(|pod| self.release(pod)),
            Some((record, State::Open(job))) => self.tend(record, job, pods, group, work.get_or_insert_default()),
            Some((record, State::Over { has_succeeded })) => {
                *work = None;
                self.tidy_up(record, *has_succeeded, &pods, group);
            }
            Some((record, State::Unreadable(_))) if record.is_deleting => {
                pods.iter().for_each(|pod| self.release(pod));
            }
            Some((record, State::Unreadable(why))) => {
                self.engine.events.push(Event::undecodable(record.reference(), why));
            }
        }
    }

    fn tend(
        &mut self,
        record: &JobRecord,
        job: &Job,
        pods: Vec<&Member>,
        group: &mut Option<Box<Group>>,
        work: &mut Work,
    ) {
        work.expected.retain(|_, pending_write| !self.is_free(*pending_write));
        let roster = Roster::new(job, pods, work.expected.keys().cloned().collect());
        let is_adopted = job.metadata.annotations.get(ADOPT_ANNOTATION).is_some_and(|value| value == "true");
        work.is_foreign = !is_adopted && (work.is_foreign || roster.pods.iter().any(|pod| !pod.is_berths));
        if work.is_foreign {
            let message = format!(
                "Left alone, because another controller has made pods for it. If that has been turned off, annotate the Job with {ADOPT_ANNOTATION}=true"
            );
            self.warn(record, work, "AnotherController", &message);
            return roster.pods.iter().for_each(|pod| self.release(pod));
        }
        let is_queued =
            job.is_queued() || work.described.is_some() || self.engine.integrator.has_workload(&record.revision);
        if is_queued {
            let wake_at = quota::describe(&mut self.engine.integrator, &mut work.described, &roster, false, self.now);
            self.wake(wake_at);
        }
        if record.is_deleting {
            return roster.pods.iter().for_each(|pod| self.release(pod));
        }
        // While it is not known, a Job keeps the pods that it has.
        let grant = (!job.is_queued() || self.engine.quota_outage.is_none())
            .then(|| self.engine.integrator.grant(&record.revision));

        self.warn_of_doubtful_success(record, &roster, work);
        let command = self.next_command(record, Some(&job.memory.command));
        let gang_timeout =
            self.engine.settings.gang_timeout.filter(|_| self.engine.settings.scheduler == Scheduler::Default);
        let around = Circumstances {
            command: command.as_ref(),
            group_phase: group.as_ref().map(|group| group.phase.as_str()),
            denial: if let Some(Grant::Denied(why)) = &grant { Some(why) } else { None },
            gang_timeout,
            refused_since: work.trouble.as_ref().filter(|(it, _)| it.reason == "FailedCreate").map(|(_, since)| *since),
            now: self.now,
        };
        let decision = machine::decide(&roster, &around);
        self.wake(decision.wake_at);
        let (is_settled, is_extension) = (decision.memory == job.memory, job.memory.is_extended_by(&decision.memory));
        if !is_settled {
            self.store(record, decision, is_extension);
        }
        if !is_extension || *self.is_deciding {
            self.is_free(*self.job_write);
            return;
        }

        for pod in &roster.pods {
            match standing(job, &job.memory, pod) {
                Standing::Recorded => self.release(pod),
                Standing::Doomed => self.remove(pod),
                // Without a valid spec, it cannot be told what its eviction calls for.
                Standing::Current if pod.is_evicted && job.flaw.is_none() => self.remove(pod),
                Standing::Current => {}
            }
        }
        let expected_before = work.expected.len();
        let hindrance = self.supply(record, &roster, grant.as_ref(), group, work);
        if is_queued && (work.expected.len() > expected_before || self.remainder.order.is_some()) {
            quota::describe(&mut self.engine.integrator, &mut work.described, &roster, true, self.now);
        }
        if is_settled {
            self.report(record, &roster, hindrance.as_ref(), work);
        }
    }

    /// Explains why a pod that exited with 0 is not counted, which its owner would otherwise take for a fault.
    fn warn_of_doubtful_success(&mut self, record: &JobRecord, roster: &Roster, work: &mut Work) {
        let is_doubtful = |pod: &&Member| {
            pod.is_evicted
                && pod.phase == PodPhase::Succeeded
                && standing(roster.job, &roster.job.memory, pod) == Standing::Current
        };
        if let Some(pod) = roster.pods.iter().copied().find(is_doubtful) {
            let message = format!(
                "Pod {} exited with 0, but it may have been told to stop before its work was done, so it counts as evicted",
                pod.revision.key.name
            );
            self.warn(record, work, "SuccessInDoubt", &message);
        }
    }

    /// For a Job that is over. A pod can still turn up, from a request that was under way.
    fn tidy_up(&mut self, record: &JobRecord, has_succeeded: bool, pods: &[&Member], group: &mut Option<Box<Group>>) {
        for pod in pods.iter().filter(|pod| pod.is_berths) {
            if pod.is_live() && !record.is_deleting { self.remove(pod) } else { self.release(pod) }
        }
        self.remove_group(group);
        self.next_command(record, None);
        if self.engine.integrator.has_workload(&record.revision) {
            quota::describe_end(&mut self.engine.integrator, record, has_succeeded);
        } else {
            self.engine.integrator.forget(record.revision.key.clone());
        }
    }

    /// Deletes the Command that has been acted on, or all if none can be. The next is taken only once that has gone.
    fn next_command(&mut self, job: &JobRecord, done: Option<&str>) -> Option<Command> {
        let mut all = self.engine.commands.remove(&job.revision.key)?;
        let is_meant = |command: &Command| command.target.uid.is_empty() || *command.target.uid == *job.revision.uid;
        let mut is_clear = true;
        for (command, pending_write) in
            all.iter_mut().filter(|(it, _)| is_meant(it) && done.is_none_or(|done| *it.metadata.uid == *done))
        {
            // One that another's finalizer keeps must not be taken up again, so it holds the rest back.
            is_clear = false;
            if !command.metadata.is_deleting() && self.is_free(*pending_write) && self.has_room() {
                let target = command.metadata.revision();
                self.write(COMMAND, &target, Change::Delete(Propagation::Background), Purpose::Command);
                pending_write.take();
            }
        }
        let next = all.iter().find(|(command, _)| is_clear && is_meant(command)).map(|(command, _)| command.clone());
        self.engine.commands.insert(job.revision.key.clone(), all);
        next
    }

    fn store(&mut self, record: &JobRecord, Decision { memory, deeds, .. }: Decision, is_extension: bool) {
        let change = Change::Merge(json!({"metadata": {"annotations": {STATE_ANNOTATION: json!(memory).to_string()}}}));
        let Some(action) = self.write_job(record, change) else { return };
        // Successes are facts, however late the watch has brought them.
        action.needs_live_view = !deeds.is_empty() && memory.course != Course::Succeed;
        action.decisions = deeds.iter().map(|deed| deed.decision).collect();
        let told = deeds.into_iter().filter(|deed| !deed.reason.is_empty());
        action.events = told
            .map(|deed| Event {
                severity: deed.severity,
                ..Event::normal(record.reference(), deed.reason, deed.message)
            })
            .collect();
        *self.is_deciding |= !is_extension;
    }

    fn report(&mut self, record: &JobRecord, roster: &Roster, hindrance: Option<&Hindrance>, work: &mut Work) {
        let before = &roster.job.status;
        let status = status::of(roster, hindrance, self.may_hold_companions(roster.job, work), self.now);
        if status == *before {
            work.status_dirty_since = None;
            return;
        }
        let is_making =
            !work.expected.is_empty() || work.companions.retry_at().is_none() && work.companions.is_held(self.now);
        let has_turned =
            (&status.state, status.version, status.retry_count) != (&before.state, before.version, before.retry_count);
        let due_at = after(*work.status_dirty_since.get_or_insert(self.now), STATUS_INTERVAL);
        if self.now < due_at && (is_making || !(has_turned || status::is_at_rest(&status))) {
            return self.wake(Some(due_at));
        }
        if self.write_job(record, Change::MergeStatus(merge_patch(&json!(before), &json!(status)))).is_some() {
            work.status_dirty_since = None;
        }
    }

    fn release(&mut self, pod: &Member) {
        if pod.has_finalizer() {
            self.write_pod(pod, PodWrite::Release);
        }
    }

    /// The finalizer goes first, so that the deletion cannot be taken for an eviction.
    fn remove(&mut self, pod: &Member) {
        match (pod.has_finalizer(), pod.deleted_at) {
            (true, _) => self.release(pod),
            (false, None) => self.write_pod(pod, PodWrite::Delete),
            (false, Some(_)) => {}
        }
    }
}
