//! The next write for a Workload. Those for its job are in `job_steps`.

use berth_api::kueue::{StopPolicy, WORKLOAD, WorkloadStatus};
use berth_api::meta::Key;
use berth_core::conditions::is_true;
use berth_core::write::{Change, Propagation};
use berth_core::{LEDGER_PATIENCE, after};
use jiff::Timestamp;
use serde_json::json;

use super::family::Owner;
use super::standing::Standing;
use super::{Engine, Entry, Step};
use crate::action::{News, without_finalizer};
use crate::jobs::{self, Purpose, State};
use crate::workload::{Circumstances, Draft, Eviction, Status, WorkloadRecord, advance};

impl Engine {
    pub(super) fn visit_workload(&mut self, key: &Key, now: Timestamp) -> Step {
        if self.workloads.get(key).is_some_and(|entry| entry.booking.is_some() && entry.eviction.is_some()) {
            self.restand(key, now);
        }
        self.check_for_overdraft(key, now);
        let Some(entry) = self.workloads.get(key).filter(|entry| !entry.is_unreadable) else { return Step::Wait(None) };
        let owner = self.owner(&entry.record);
        // Each half of a pair is decided on the other, so neither moves while a write on either is under way.
        let is_job_busy = matches!(owner, Owner::Job(job) if job.lock.is_held(now));
        if entry.lock.is_held(now) || is_job_busy {
            return Step::Wait(None);
        }
        let step = self.workload_step(entry, &owner, now);
        match &step {
            Step::Act(action) if action.news.decisions.contains(&"reserve") => {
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

    /// An admitted job that is still suspended may have its quota from a former leader's late write, and that leader's
    /// write to start it may yet land.
    pub(super) fn distrust_unstarted(&mut self) {
        let unstarted = |key: &Key, entry: &Entry| match self.owner(&entry.record) {
            Owner::Job(job) if entry.record.is_reserved && entry.record.status().is_admitted() => {
                let is_unstarted = job.record.live()?.is_suspended;
                is_unstarted.then(|| (key.clone(), job.record.kind, job.record.revision.key.clone()))
            }
            _ => None,
        };
        for (workload, kind, job) in
            self.workloads.iter().filter_map(|(key, entry)| unstarted(key, entry)).collect::<Vec<_>>()
        {
            self.workloads.entry(workload).and_modify(|entry| entry.is_suspect = true);
            self.family.job_mut(kind, &job).into_iter().for_each(|job| job.lock.is_in_doubt = true);
        }
    }

    /// Two things take quota without a booking: a former leader's late write, and a job that restarts finished pods.
    fn check_for_overdraft(&mut self, key: &Key, now: Timestamp) {
        let Some(entry) = self.workloads.get(key) else { return };
        let Standing::Holding(holder) = &entry.standing else { return };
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
        let is_overdrawn = is_beyond_admission || ((has_grown || is_suspect) && self.ledger.is_overdrawn(&holder));
        let Some(entry) = self.workloads.get_mut(key) else { return };
        entry.is_suspect &= is_overdrawn;
        if is_overdrawn {
            entry.eviction = Some(Box::new(Eviction::Overdrawn(match has_grown {
                true => "Its job runs finished pods again, and it no longer has the quota for them",
                false => "Its quota was reserved by a former leader, and does not fit beside what others hold",
            })));
            self.restand(key, now);
        }
    }

    fn workload_step(&self, entry: &Entry, owner: &Owner, now: Timestamp) -> Step {
        let record = &entry.record;
        let write = |change| Step::write(WORKLOAD, &record.revision, change, News::default());
        if record.finish.is_some() {
            return self.finished_step(record, owner, now);
        }
        let status = record.status();
        let mut draft = Draft::new(record, &status, now);
        let orphaned = ("OwnerNotFound", "Its job has let go of it");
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
        let has_no_pods = end.is_some() || !record.has_owners || matches!(owner, Owner::Taken);
        if is_deleted && has_no_pods {
            return if record.has_finalizer() {
                write(without_finalizer(&record.finalizers))
            } else {
                Step::Wait(None)
            };
        }
        if let Some((reason, message)) = end {
            draft.finish(reason, message);
            return entry.store(draft);
        }
        let job = match owner {
            Owner::Outside => None,
            Owner::Taken => return write(Change::Delete(Propagation::Background)),
            Owner::Missing(kind, controller) => {
                return Step::task(
                    kind,
                    &controller.revision(),
                    Purpose::FindOwner(record.revision.clone()),
                    News::default(),
                );
            }
            Owner::Job(job) => match job.record.live() {
                Some(live) => Some((*job, live)),
                None => return Step::Wait(None),
            },
        };

        if let Some(booking) = &entry.booking {
            if job.is_some() && self.settings.pods_ready.is_some() {
                draft.await_start();
            }
            let queue = self.ledger.queues.by_name.get(&booking.applicant.queue);
            // Without the queue its checks are unknown. The booking stays, in case an earlier try lands.
            let Some(queue) = queue else { return Step::Wait(None) };
            let admission = booking.admission();
            let checks = queue.checks(Some(&admission));
            draft.reserve(admission, &checks);
            return entry.store(draft);
        }
        if record.is_active && !self.settings.is_integrator && is_true(&status.conditions, "DeactivationTarget") {
            return write(Change::Merge(json!({"spec": {"active": false}})));
        }
        let mut wake_at = None;
        match entry.eviction.as_deref().filter(|_| status.eviction().is_none()) {
            _ if is_deleted || self.settings.is_integrator => {}
            Some(eviction) => draft.evict_for(eviction),
            None => wake_at = advance(&mut draft, &self.circumstances(record, &status)),
        }
        if draft.is_changed() {
            return entry.store(draft);
        }
        match job.map_or(Step::Wait(None), |(job, live)| self.pair_step(entry, draft, job, live)) {
            Step::Wait(time) => {
                self.priority_step(record, job.map(|(_, live)| live), time.into_iter().chain(wake_at).min())
            }
            step => step,
        }
    }

    fn finished_step(&self, record: &WorkloadRecord, owner: &Owner, now: Timestamp) -> Step {
        let write =
            |change, decisions| Step::write(WORKLOAD, &record.revision, change, News { decisions, ..News::default() });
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
        if record.has_finalizer() {
            return write(without_finalizer(&record.finalizers), Vec::new());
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
    fn priority_step(&self, record: &WorkloadRecord, job: Option<&jobs::Live>, wake_at: Option<Timestamp>) -> Step {
        let present = record.own_priority_class();
        let (wanted, of_pods) = match job.filter(|job| job.prebuilt.is_none()) {
            // The kind of class is fixed while it has quota.
            Some(job) if !record.is_reserved || job.priority_class.is_some() == present.is_some() => {
                (job.priority_class.as_ref(), job.pod_priority_class.as_ref())
            }
            _ => (present, None),
        };
        match (wanted.or(present), self.catalog.priority(wanted, of_pods)) {
            (Some(_), Ok((priority, class))) if (priority, wanted) != (record.priority, present) => {
                let patch = json!({"spec": {"priority": priority, "priorityClassRef": class}});
                Step::write(WORKLOAD, &record.revision, Change::Merge(patch), News::default())
            }
            _ => Step::Wait(wake_at),
        }
    }

    fn circumstances(&self, record: &WorkloadRecord, status: &WorkloadStatus) -> Circumstances {
        let local = self.catalog.local_queues.get(&record.local_queue()).and_then(|stored| stored.spec.as_ref().ok());
        let name = status.reservation().map(|given| &given.cluster_queue).or(local.map(|spec| &spec.cluster_queue));
        let queue = name.and_then(|name| self.ledger.queues.by_name.get(name));
        let local_stop = local.map_or(StopPolicy::None, |spec| spec.stop_policy);
        let is_running = local.is_some()
            && local_stop == StopPolicy::None
            && queue.is_some_and(|queue| {
                !queue.problem.as_ref().is_some_and(|it| ["Stopped", "Terminating"].contains(&it.reason))
            });
        let is_readable =
            |name: &str| self.catalog.cluster_queues.get(&Key::new("", name)).is_some_and(|it| it.spec.is_ok());
        Circumstances {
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
        let (change, news) = draft.into_change(self.lock.had_no_effect);
        Step::write(WORKLOAD, &self.record.revision, change, news)
    }
}
