//! The next write for a Workload. Those for its job are in `job_steps`.

use berth_api::kueue::{StopPolicy, WORKLOAD, WorkloadStatus};
use berth_api::meta::Key;
use berth_core::conditions::is_true;
use berth_core::write::{Change, Propagation};
use berth_core::{LEDGER_PATIENCE, after};
use jiff::Timestamp;
use serde_json::json;

use super::job_index::Owner;
use super::queue_state::QueueState;
use super::release::wait_until;
use super::{Engine, Entry, Step};
use crate::action::{Basis, Effects};
use crate::jobs::{self, OWNER_NOT_FOUND, Purpose, State};
use crate::workload::{Draft, Eviction, QueuePolicies, Status, WorkloadRecord, advance, requeue};

impl Engine {
    pub(super) fn visit_workload(&mut self, key: &Key, now: Timestamp) -> Step {
        if self.workloads.get(key).is_some_and(|entry| entry.booking.is_some() && entry.eviction.is_some()) {
            self.update_queue_state(key, now);
        }
        self.check_for_overdraft(key, now);
        self.workloads.get_mut(key).into_iter().for_each(|entry| entry.note_if_job_is_gone(now));
        let Some(entry) = self.workloads.get(key).filter(|entry| !entry.is_unreadable) else { return Step::Wait(None) };
        if self.unseen_job_kind(&entry.record).is_some() {
            self.to_explain.push(key.clone());
            return Step::Wait(None);
        }
        let owner = self.owner(&entry.record);
        // Each half of a pair is decided on the other, so neither moves while a write on either is under way.
        let job_write = if let Owner::Job(job) = owner { Some(job.pending_write) } else { None };
        if let Some(pending_write) =
            job_write.into_iter().chain([entry.pending_write]).find(|pending_write| pending_write.is_held(now))
        {
            return Step::Wait(pending_write.retry_at());
        }
        let step = self.workload_step(entry, &owner, now);
        if let Some((_, until)) = self.lost_reservation(entry, now) {
            self.timers.schedule((WORKLOAD, key.clone()), until);
        }
        match &step {
            Step::Act(action) if action.effects.decisions.contains(&"reserve") => {
                self.workloads
                    .get_mut(key)
                    .and_then(|entry| entry.booking.as_mut())
                    .into_iter()
                    .for_each(|it| it.is_sent = true);
            }
            Step::Wait(_)
                if !self.settings.is_integrator && entry.record.finish.is_none() && !entry.record.is_reserved =>
            {
                self.to_explain.push(key.clone());
            }
            _ => {}
        }
        step
    }

    /// A job that has quota and has not started may have it from a former leader's late write, and that leader's write to
    /// start it may yet land.
    pub(super) fn distrust_unstarted(&mut self) {
        let (mut workloads, mut jobs) = (Vec::new(), Vec::new());
        for (key, Entry { record, .. }) in self.workloads.iter().map(|(key, entry)| (key, &**entry)) {
            if !record.is_reserved || self.settings.is_integrator {
                continue;
            }
            match self.owner(record) {
                _ if !record.status().is_admitted() => workloads.push(key.clone()),
                Owner::Job(job) if job.record.live().is_some_and(|live| live.is_suspended) => {
                    workloads.push(key.clone());
                    jobs.push((job.record.kind, job.record.revision.key.clone()));
                }
                _ => {}
            }
        }
        for workload in workloads {
            self.workloads.entry(workload).and_modify(|entry| entry.is_suspect = true);
        }
        for (kind, job) in jobs {
            self.job_index.job_mut(kind, &job).into_iter().for_each(|job| job.pending_write.is_in_doubt = true);
        }
    }

    /// Two things take quota without a booking: a former leader's late write, and a job that restarts finished pods.
    fn check_for_overdraft(&mut self, key: &Key, now: Timestamp) {
        let Some(entry) = self.workloads.get(key) else { return };
        let QueueState::Holding(holder) = &entry.queue_state else { return };
        if holder.is_evicted || !entry.record.is_reserved {
            return;
        }
        let (mut has_grown, mut is_beyond_admission) = (false, false);
        if let Owner::Job(job) = self.owner(&entry.record)
            && let Some(live) = job.record.live()
        {
            let status = entry.record.status();
            for set in
                entry.record.sets.iter().filter(|set| jobs::reclaimable(live, set) < status.reclaimable(&set.name))
            {
                let given =
                    status.admission.iter().flat_map(|it| &it.pod_set_assignments).find(|it| it.name == set.name);
                let needed = set.count - jobs::reclaimable(live, set);
                has_grown = true;
                is_beyond_admission |=
                    set.min_count.is_none() && given.and_then(|it| it.count).is_some_and(|it| it < needed);
            }
        }
        let (holder, is_suspect) = (holder.clone(), entry.is_suspect);
        let is_overdrawn = is_beyond_admission || ((has_grown || is_suspect) && self.cache.is_overdrawn(&holder));
        let Some(entry) = self.workloads.get_mut(key) else { return };
        entry.is_suspect &= is_overdrawn;
        if is_overdrawn {
            entry.eviction = Some(Box::new(Eviction::Overdrawn(match has_grown {
                true => "Its job runs finished pods again, and it no longer has the quota for them",
                false => "Its quota was reserved by a former leader, and does not fit beside what others hold",
            })));
            self.update_queue_state(key, now);
        }
    }

    fn workload_step(&self, entry: &Entry, owner: &Owner, now: Timestamp) -> Step {
        let record = &entry.record;
        let write = |change| Step::write(WORKLOAD, &record.revision, change, Effects::default());
        if record.finish.is_some() {
            return self.finished_step(entry, owner, now);
        }
        let status = record.status();
        let mut draft = Draft::new(record, &status, now);
        let orphaned = (OWNER_NOT_FOUND, "Its job has let go of it");
        let end = match owner {
            Owner::Job(job) if let State::Finished(reason, message, _) = &job.record.state => {
                Some((*reason, &**message))
            }
            _ => entry
                .end
                .as_deref()
                .map(|(reason, message)| (*reason, &**message))
                .or(record.is_orphan.then_some(orphaned)),
        };
        let is_deleted = record.deleted_at.is_some();
        let has_no_job_to_stop = !record.has_owners || matches!(owner, Owner::Taken);
        if end.is_some() || (is_deleted && has_no_job_to_stop) {
            return self.end_step(entry, draft, owner, end);
        }
        let job = match owner {
            Owner::Outside => None,
            Owner::Taken => return write(Change::Delete(Propagation::Background)),
            Owner::Missing(kind, controller) => {
                return Step::task(
                    kind,
                    &controller.revision(),
                    Purpose::FindOwner(record.revision.clone()),
                    Effects::default(),
                );
            }
            Owner::Job(job) => match job.record.live() {
                Some(live) => Some((*job, live)),
                None => return Step::Wait(None),
            },
        };

        if let Some(booking) = &entry.booking {
            if let Some(time) = self.awaits_ledger(entry) {
                return Step::Wait(Some(time));
            }
            requeue(&mut draft);
            if job.is_some() && self.settings.pods_ready.is_some() {
                draft.await_start();
            }
            let queue = self.cache.queues.by_name.get(&booking.pending.queue);
            // Without the queue its checks are unknown. The booking stays, in case an earlier try lands.
            let Some(queue) = queue else { return Step::Wait(None) };
            let admission = booking.admission();
            let checks = queue.checks(Some(&admission));
            draft.reserve(admission, &checks);
            // Another controller starts its job as soon as it is admitted. If this write landed under a later leader, that
            // would be too soon, so the admission waits until a leader has seen the reservation stored.
            if job.is_some() || !record.has_owners {
                draft.admit_if_checked();
            }
            return entry.store(draft);
        }
        if record.is_active && !self.settings.is_integrator && is_true(&status.conditions, "DeactivationTarget") {
            return write(Change::Merge(json!({"spec": {"active": false}})));
        }
        let (mut wake_at, mut basis) = (None, Basis::All);
        match entry.eviction.as_deref().filter(|_| status.eviction().is_none()) {
            _ if is_deleted || self.settings.is_integrator => {}
            Some(eviction) => {
                if let Eviction::Preempted { .. } = eviction {
                    basis = Basis::Only(WORKLOAD);
                }
                draft.evict_for(eviction);
            }
            None => {
                // What is stored about the pods may be old, so no timeout is judged on it.
                job.into_iter().for_each(|(_, live)| self.observe_pods(&mut draft, live));
                wake_at = advance(&mut draft, &self.queue_policies(record, &status));
            }
        }
        if draft.is_changed() {
            return if draft.stops_job() { entry.store(draft).resting_on(basis) } else { entry.store(draft) };
        }
        match job.map_or(Step::Wait(None), |(job, live)| self.pair_step(entry, draft, job, live)) {
            Step::Wait(time) => {
                self.priority_step(record, job.map(|(_, live)| live), time.into_iter().chain(wake_at).min())
            }
            step => step,
        }
    }

    fn finished_step(&self, entry: &Entry, owner: &Owner, now: Timestamp) -> Step {
        let record = &entry.record;
        let write = |change, decisions| {
            Step::write(WORKLOAD, &record.revision, change, Effects { decisions, ..Effects::default() })
        };
        let mut is_needed = false;
        if let Owner::Job(job) = owner {
            // Without its finished Workload, an unfinished job would be queued again.
            is_needed = !matches!(job.record.state, State::Finished(..));
            if let Some(step) =
                job.record.live().and_then(|live| self.stop_step(job, live, Some(record), "Its Workload has finished"))
            {
                return step;
            }
        }
        if let Some(step) =
            self.lost_reservation(entry, now).map(|(_, until)| wait_until(until)).or_else(|| self.finalizer_step(entry))
        {
            return step;
        }
        let expiry =
            record.finish.as_ref().and_then(|finish| Some(after(finish.time?, self.settings.keep_finished_for?)));
        let finish = record.finish.as_ref().and_then(|finish| finish.time).map(|time| time.as_second());
        let is_unbooked = self.meter.booked_through().is_some_and(|through| Some(through) < finish);
        match expiry.filter(|_| !is_needed && record.deleted_at.is_none()) {
            Some(expiry) if is_unbooked && expiry <= now && now < after(expiry, LEDGER_PATIENCE) => {
                Step::Wait(Some(after(now, self.settings.ledger_interval).min(after(expiry, LEDGER_PATIENCE))))
            }
            Some(expiry) if expiry <= now => write(Change::Delete(Propagation::Background), vec!["delete"]),
            later => Step::Wait(later),
        }
    }

    /// Follows a WorkloadPriorityClass's value, and the job's choice of class.
    fn priority_step(
        &self,
        record: &WorkloadRecord,
        job: Option<&jobs::ActiveJob>,
        wake_at: Option<Timestamp>,
    ) -> Step {
        let present = record.own_priority_class();
        let (wanted, of_pods) = match job.filter(|job| job.prebuilt.is_none()) {
            // The kind of class is fixed while it has quota.
            Some(job) if !record.is_reserved || job.priority_class.is_some() == present.is_some() => {
                (job.priority_class.as_ref(), job.pod_priority_class.as_ref())
            }
            _ => (present, None),
        };
        let is_due = |class| self.catalog.workload_priorities.get(class).is_some_and(|class| class.is_due_to(record));
        match self.catalog.priority(wanted, of_pods) {
            Ok(priority) if wanted != present || wanted.is_some_and(is_due) => {
                Step::write(WORKLOAD, &record.revision, Change::Merge(priority.patch()), Effects::default())
            }
            _ => Step::Wait(wake_at),
        }
    }

    fn queue_policies(&self, record: &WorkloadRecord, status: &WorkloadStatus) -> QueuePolicies {
        let local = self.catalog.local_queues.get(&record.local_queue()).and_then(|stored| stored.spec.as_ref().ok());
        let name = status.reservation().map(|given| &given.cluster_queue).or(local.map(|spec| &spec.cluster_queue));
        let queue = name.and_then(|name| self.cache.queues.by_name.get(name));
        let local_stop = local.map_or(StopPolicy::None, |spec| spec.stop_policy);
        let is_running = local.is_some()
            && local_stop == StopPolicy::None
            && queue.is_some_and(|queue| {
                !queue.problem.as_ref().is_some_and(|it| ["Stopped", "Terminating"].contains(&it.reason))
            });
        let is_readable =
            |name: &str| self.catalog.cluster_queues.get(&Key::new("", name)).is_some_and(|it| it.spec.is_ok());
        QueuePolicies {
            pods_ready: self.settings.pods_ready,
            local_stop,
            cluster_stop: queue.map_or(StopPolicy::None, |queue| queue.spec.stop_policy),
            closed: if is_running { None } else { self.open_queue(record).err() },
            checks: queue.filter(|queue| is_readable(&queue.name)).map(|queue| queue.checks(status.reservation())),
        }
    }
}

impl Entry {
    pub(super) fn store(&self, draft: Draft) -> Step {
        let (change, effects) = draft.into_change(self.pending_write.had_no_effect);
        Step::write(WORKLOAD, &self.record.revision, change, effects)
    }
}
