//! Finds the main reason for an object's state, by asking the rules of the controller that is responsible for it.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use berth_admission::{PendingExplanation, StartOutlook};
use berth_api::batch::CRON_JOB;
use berth_api::frameworks::POD;
use berth_api::karmada::BINDING_KINDS;
use berth_api::kueue::{CLUSTER_QUEUE, CheckState, LOCAL_QUEUE, QUEUE_NAME_LABEL, Workload};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Time, Verbatim};
use berth_core::conditions::{find_true, is_true};
use berth_eviction_rules::Evictions;
use berth_quota_rules::Settings;
use berth_workload::conditions::StatusReadings;
use berth_workload::record::{WorkloadRecord, is_orphan};
use jiff::Timestamp;

use super::history::deletion_by_queue;
use super::pending::waiting_share;
use super::subject::{Subject, Topic};
use super::{EvictionTask, Explanation, HigherClass, advice, pod_groups};
use crate::clean_up::CleanUpEvaluator;
use crate::job_names::JobNames;
use crate::screen;
use crate::snapshot::Snapshot;
use crate::work::Identity;
use crate::workload_index::is_queued_by_pods;

/// Explains the objects of a snapshot, under the settings that the controllers run with.
pub(crate) struct Explainer<'a> {
    pub snapshot: &'a Snapshot,
    pub admission: Settings,
    pub eviction: berth_eviction_rules::Settings,
    pub now: Timestamp,
}

pub(super) type ReasonAndMessage = (&'static str, String);

impl Explainer<'_> {
    pub(crate) fn explain(&self, kind: Kind, key: &Key) -> Result<Explanation> {
        match kind {
            CRON_JOB => return self.explain_cron_job(key),
            CLUSTER_QUEUE | LOCAL_QUEUE => return self.explain_queue(kind, key),
            _ => {}
        }
        let mut explanation = self.blank(kind, key);
        (explanation.reason, explanation.message) =
            match (self.snapshot.get(kind, key), Subject::of(self.snapshot, kind, key)) {
                (Some(binding), _) if BINDING_KINDS.contains(&kind) => {
                    self.explain_binding(binding, &mut explanation)?
                }
                (_, Some(subject)) => {
                    let (reason, message) = self.explain_work(&subject, &mut explanation);
                    let message = super::priority_class::noted(message, &subject, self.snapshot);
                    let outside = self.outside_quota(&subject, &mut explanation);
                    (reason, if let Some(words) = outside { sentences([&message, &words]) } else { message })
                }
                (_, None) => self.explain_absent(kind, key, &mut explanation)?,
            };
        explanation.advice = advice::of(&explanation);
        self.name_jobs(&mut explanation, &key.namespace);
        Ok(explanation)
    }

    /// An explanation that says nothing yet.
    pub(super) fn blank(&self, kind: Kind, key: &Key) -> Explanation {
        Explanation {
            reason: "",
            message: String::new(),
            identity: Identity::new(kind, &key.namespace, &key.name),
            workload: None,
            local_queue: None,
            pending: PendingExplanation::default(),
            start: StartOutlook::default(),
            other_namespaces: None,
            now: self.now,
            job: None,
            last_stop: None,
            job_names: BTreeMap::new(),
            higher_class: HigherClass::None,
            preempted: None,
            restarts: None,
            clean_up: None,
            eviction_tasks: Vec::new(),
            last_events: Vec::new(),
            advice: Vec::new(),
            circumstance: None,
        }
    }

    /// Puts the names of jobs in the place of those of their Workloads, for a reader in a namespace.
    fn name_jobs(&self, explanation: &mut Explanation, namespace: &Name) {
        let names = JobNames { snapshot: self.snapshot, namespace };
        let Explanation { message, last_stop, start, pending, job_names, .. } = explanation;
        let texts =
            [message].into_iter().chain(last_stop.as_mut().map(|it| &mut it.message)).chain(&mut start.no_start_time);
        texts.for_each(|text| *text = names.in_message(&self.with_preemptor_named(text)));
        let holders = pending.holders.iter().chain(&pending.victims).chain(&start.without_limit);
        let on_nodes = pending.closest.iter().flat_map(|it| &it.in_the_way).map(|it| Key::new(&it.namespace, &it.name));
        let keys = holders.map(|it| Key::new(&it.namespace, &it.workload)).chain(on_nodes);
        *job_names = keys.map(|key| (key.clone(), names.of(&key))).collect();
    }

    /// Explains a Karmada binding by its first graceful eviction task.
    fn explain_binding(&self, binding: &Verbatim, explanation: &mut Explanation) -> Result<ReasonAndMessage> {
        let binding = binding.read().map_err(|bad| anyhow!("cannot read the binding: {}", bad.error))?;
        let Some(evictions) = Evictions::of(binding, &self.eviction) else {
            return Ok(("NoEviction", "It has no graceful eviction tasks".into()));
        };
        let task =
            |(cluster, reason, message): (&str, _, _)| EvictionTask { from_cluster: cluster.into(), reason, message };
        explanation.eviction_tasks = evictions.assess(self.now).describe_tasks().into_iter().map(task).collect();
        let first = explanation.eviction_tasks.first().map(|task| (task.reason, task.message.clone()));
        Ok(first.unwrap_or(("Deleting", "It is being deleted, so its tasks are not assessed".into())))
    }

    /// Explains batch work that exists.
    fn explain_work(&self, subject: &Subject, explanation: &mut Explanation) -> ReasonAndMessage {
        let label = subject.root_owner.1.metadata.labels.get(QUEUE_NAME_LABEL).map(|queue| queue.as_str().into());
        explanation.workload = subject.workload().map(|workload| workload.metadata.name.to_string());
        explanation.local_queue = subject.workload().map(|workload| workload.spec.queue_name.clone()).or(label);
        explanation.preempted = subject.workload().and_then(|workload| self.preemption(workload));
        explanation.last_stop = self.last_stop(subject);
        explanation.restarts = self.restarts(subject.root_owner);
        let (kind, Verbatim { metadata, .. }) = subject.object;
        let deletion = deletion_by_queue(kind, &self.events(kind, &metadata.key(), Some(&metadata.uid)));
        let cause = deletion.map(|(_, cause)| cause).unwrap_or_default();
        let answer = match subject.topic() {
            _ if let Some(words) = pod_groups::kept_member(subject) => {
                Some(("KeptForReplacement", sentences([&words, &cause])))
            }
            Topic::CleanUp(_) => {
                let of_clean_up = self.explain_finished(subject, explanation);
                self.left_running(subject).or(Some(of_clean_up))
            }
            _ if subject.object.1.metadata.is_deleting() => {
                Some(("Deleting", sentences(["It is being deleted", &cause])))
            }
            _ if let Some(answer) = self.left_running(subject) => Some(answer),
            _ if subject.is_scaled_to_zero() => Some(("Suspended", "It is scaled to zero".into())),
            Topic::Quota
                if subject.workloads.is_empty()
                    && let Some(answer) = self.refused_replicas(subject) =>
            {
                Some(answer)
            }
            Topic::Quota => {
                let answer = self.explain_pending(subject, explanation);
                answer.map(|(reason, message)| (reason, waiting_share(subject) + &message))
            }
            Topic::Pods | Topic::Nothing => subject
                .workload()
                .and_then(|it| explain_by_workload(it, subject))
                .or_else(|| self.gated_pods(subject))
                .or_else(|| self.stuck_pods(subject))
                .or_else(|| self.refused_pods(subject))
                .or_else(|| self.refused_replicas(subject))
                .or_else(|| pod_groups::missing_members(subject).map(|words| ("PodsMissing", words))),
        };
        answer.unwrap_or_else(|| {
            let (reason, words) = match subject.progress.phase {
                "Active" => ("Running", "It is running"),
                "Suspended" => ("Suspended", "It is suspended, but is not waiting for quota"),
                "Pending" => ("Starting", "It has not started yet"),
                "Unreadable" => ("Undecodable", "It cannot be read"),
                _ => ("UnknownState", "Its controller has reported no state that berth knows"),
            };
            (reason, sentences([words, &subject.progress.message, &end_of_time_limit(subject).unwrap_or_default()]))
        })
    }

    /// Explains when finished work will be deleted, or why it is kept.
    fn explain_finished(&self, subject: &Subject, explanation: &mut Explanation) -> ReasonAndMessage {
        let evaluator = CleanUpEvaluator::of(self.snapshot, self.now);
        let (progress, mut clean_up) = (&subject.progress, evaluator.clean_up(subject.object));
        let is_root_owner_finished =
            Subject::of(self.snapshot, subject.root_owner.0, &subject.root_owner.1.metadata.key())
                .is_some_and(|root_owner| root_owner.progress.is_finished());
        if subject.root_owner.1.metadata.uid != subject.object.1.metadata.uid && is_root_owner_finished {
            let owners = evaluator.clean_up(subject.root_owner);
            clean_up.message = format!(
                "{}. For its owner {}: {}",
                clean_up.message,
                Identity::of(subject.root_owner.0, subject.root_owner.1).label,
                owners.message
            );
            clean_up.at = owners.at;
        }
        let ago = progress
            .finished_at
            .as_ref()
            .and_then(Time::get)
            .map(|time| format!(" {} ago", screen::format_duration(self.now.duration_since(time))));
        let end = format!("It {}{}", progress.state().to_lowercase(), ago.unwrap_or_default());
        let cause = if progress.has_failed() { &progress.message } else { "" };
        let answer = (clean_up.reason, sentences([&end, cause, &clean_up.message]));
        explanation.clean_up = Some(clean_up);
        answer
    }
}

/// Explains a job by its Workload, which has reserved quota or has finished. Returns `None` if the Workload does not
/// keep the job from running.
fn explain_by_workload(workload: &Workload, subject: &Subject) -> Option<ReasonAndMessage> {
    let conditions = &workload.status.conditions;
    // The Workloads of its pods may finish while it goes on.
    let is_of_a_pod = subject.object.0 != POD && is_queued_by_pods(subject.root_owner.0);
    if let Some(finished) = find_true(conditions, "Finished") {
        if is_of_a_pod {
            return None;
        }
        return Some((
            "WorkloadFinished",
            sentences(["Its Workload has finished, so it will not be admitted again", &finished.message]),
        ));
    }
    if is_orphan(&workload.metadata) {
        return Some((
            "OrphanedPods",
            "Its job was deleted without its pods. It keeps its quota until they end".into(),
        ));
    }
    if workload.metadata.is_deleting() {
        return Some((
            "Deleting",
            "Its Workload is being deleted, and keeps its quota until its pods have gone".into(),
        ));
    }
    if let Some(eviction) = find_true(conditions, "Evicted") {
        let reason = if eviction.reason == "Preempted" { "Preempted" } else { "Evicted" };
        return Some((reason, sentences([&eviction.message, "It keeps its quota until its pods have gone"])));
    }
    if !is_true(conditions, "Admitted") {
        let open = workload.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
        let open: Vec<_> = open
            .map(|check| match &*check.message {
                "" => format!("{} is {:?}", check.name, check.state),
                message => format!("{} is {:?} ({message})", check.name, check.state),
            })
            .collect();
        if open.is_empty() && workload.status.has_delayed_placement() {
            return Some(("AwaitingPlacement", "It has quota, and waits for room on nodes".into()));
        }
        return Some(("AwaitingChecks", sentences(["It has quota, and waits for admission checks", &open.join("; ")])));
    }
    (subject.progress.phase == "Suspended").then(|| ("Starting", "It is admitted, and about to be started".into()))
}

/// The words that say when admitted work reaches its maximum execution time, if it has one.
fn end_of_time_limit(subject: &Subject) -> Option<String> {
    let record = WorkloadRecord::from(subject.workload()?.clone());
    let admitted_at = record.reservation.as_ref().filter(|_| record.is_reserved)?.admitted_at?;
    let end = Timestamp::from_second(admitted_at + record.seconds_left_when_admitted()?).ok()?;
    Some(format!("It reaches its time limit, and is stopped, at {end}"))
}

/// Joins the parts that are not empty with full stops.
pub(super) fn sentences<const N: usize>(parts: [&str; N]) -> String {
    parts
        .map(|part| part.trim_end_matches('.'))
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(". ")
}
