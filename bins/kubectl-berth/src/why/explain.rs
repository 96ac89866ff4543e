//! Finds the main reason for an object's state, by asking the rules of the controller that is responsible for it.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use berth_admission::{PendingExplanation, StartOutlook, Wanted};
use berth_api::batch::{CRON_JOB, JOB, Job};
use berth_api::cluster::{EVENT, PRIORITY_CLASS};
use berth_api::frameworks::{DEPLOYMENT, POD, REPLICA_SET, STATEFUL_SET, VOLCANO_JOB};
use berth_api::karmada::BINDING_KINDS;
use berth_api::kueue::{
    CLUSTER_QUEUE, CheckState, LOCAL_QUEUE, QUEUE_NAME_LABEL, TOPOLOGY, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload,
    WorkloadPriorityClass,
};
use berth_api::meta::{Key, Kind};
use berth_api::{Document, Name, Time, Verbatim};
use berth_core::conditions::{self, find, find_false, find_true, is_true};
use berth_core::json::items;
use berth_core::lifecycle::Work;
use berth_eviction_rules::Evictions;
use berth_job_rules::JobRecord;
use berth_quota_rules::Settings;
use berth_quota_rules::tenant::WorkloadExplanation;
use berth_workload::conditions::StatusReadings;
use berth_workload::mention::with_party_named;
use berth_workload::pending_reason::PendingKind;
use berth_workload::record::is_orphan;
use berth_workload::slice::is_elastic;
use berth_workload::stored_decisions::pending_kind;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::subject::{Subject, Topic};
use super::{
    Circumstance, EvictionTask, Explanation, HigherClass, LastStop, Preempted, RecentEvent, Restarts, advice,
    pod_groups,
};
use crate::clean_up::CleanUpEvaluator;
use crate::job_names::JobNames;
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work::Identity;
use crate::workload_index::{Standing, is_queued_by_pods};
use crate::{admission, outside_quota, screen};

const MAX_EVENTS: usize = 5;
/// The reasons of the Events in which Kubernetes' Job controller reports an attempt to create a pod.
const POD_CREATIONS: [&str; 2] = ["FailedCreate", "SuccessfulCreate"];
/// The reasons of the Events in which berth reports a write that the API server did not store.
const WRITE_FAILURES: [&str; 2] = ["WriteFailed", "WriteRefused"];

/// Explains the objects of a snapshot, under the settings that the controllers run with.
pub(crate) struct Explainer<'a> {
    pub snapshot: &'a Snapshot,
    pub admission: Settings,
    pub eviction: berth_eviction_rules::Settings,
    pub now: Timestamp,
}

type ReasonAndMessage = (&'static str, String);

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

    /// A stored message with the name of its preemptor, if that is in another namespace and could be listed.
    fn with_preemptor_named(&self, message: &str) -> String {
        with_party_named(message, |uid| {
            let preemptor: Workload = self.snapshot.of(WORKLOAD).find(|it| *it.metadata.uid == *uid)?.read().ok()?;
            Some((preemptor.metadata.key(), preemptor.status.admission.map(|it| it.cluster_queue)))
        })
    }

    /// The lowest class whose priority is above that of a rival.
    fn class_above(&self, rival: Option<i32>) -> HigherClass {
        let Some(rival) = rival else { return HigherClass::None };
        if self.snapshot.failed_list(WORKLOAD_PRIORITY_CLASS).is_some() {
            return HigherClass::Unknown;
        }
        let classes =
            self.snapshot.of(WORKLOAD_PRIORITY_CLASS).filter_map(|it| it.read::<WorkloadPriorityClass>().ok());
        let lowest = classes.filter(|class| class.value > rival).min_by_key(|class| class.value);
        lowest.map_or(HigherClass::None, |class| HigherClass::Named(Name::from(&*class.metadata.name)))
    }

    /// A Workload's latest eviction, whatever its cause.
    fn last_stop(&self, subject: &Subject) -> Option<LastStop> {
        let eviction = find(&subject.workload()?.status.conditions, "Evicted")?;
        let (kind, Verbatim { metadata, .. }) = subject.root_owner;
        let of_event = || {
            let events = self.events(kind, &metadata.key(), Some(&metadata.uid));
            events.into_iter().rfind(|event| event.reason == "Stopped" || event.reason.starts_with("EvictedDueTo"))?.at
        };
        let at = eviction.last_transition_time.clone().filter(|_| eviction.status == "True").or_else(of_event);
        Some(LastStop { at, message: eviction.message.trim_start_matches("Previously: ").into() })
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

    /// Explains an object that does not exist, from its Events. Fails if it has none.
    fn explain_absent(&self, kind: Kind, key: &Key, explanation: &mut Explanation) -> Result<ReasonAndMessage> {
        let events = self.events(kind, key, None);
        let deletion = deletion_by_queue(kind, &events);
        explanation.last_events = events.into_iter().rev().take(MAX_EVENTS).rev().collect();
        if let Some((circumstance, cause)) = deletion {
            explanation.circumstance = Some(circumstance);
            return Ok(("Gone", sentences(["It no longer exists", &cause])));
        }
        let evaluator = CleanUpEvaluator::of(self.snapshot, self.now);
        let possible_causes = match evaluator.policies_for(kind)[..] {
            _ if !evaluator.knows_policies_of(&key.namespace) => {
                "Whether a CleanupPolicy covers its kind is unknown, since those cannot be read".into()
            }
            [] => {
                "No CleanupPolicy covers its kind, so it was deleted by its own TTL, with its owner, or by hand".into()
            }
            ref names => format!(
                "Finished work of its kind is deleted by its own TTL, or by CleanupPolicy {}",
                names.join(" or ")
            ),
        };
        let Some(last) = explanation.last_events.last() else {
            bail!("there is no {} {key}, and no Event about it. If it did exist: {possible_causes}", kind.name);
        };
        let ago = last
            .at
            .as_ref()
            .and_then(Time::get)
            .map(|time| format!(", {} ago", screen::format_duration(self.now.duration_since(time))));
        Ok((
            "Gone",
            format!(
                "It no longer exists. Its last Event was {}{}. {possible_causes}",
                last.reason,
                ago.unwrap_or_default()
            ),
        ))
    }

    /// The Events about an object, oldest first.
    fn events(&self, kind: Kind, key: &Key, uid: Option<&str>) -> Vec<RecentEvent> {
        let is_about = |about: &Value| {
            (&about["apiVersion"], &about["kind"], &about["name"])
                == (&kind.api_version.into(), &kind.name.into(), &(*key.name).into())
                && uid.is_none_or(|uid| about["uid"] == uid)
        };
        let read = |event: Value| {
            let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
            let at = ["lastTimestamp", "eventTime"].into_iter().find_map(|field| text(field).parse::<Timestamp>().ok());
            let uid = event["involvedObject"]["uid"].as_str().unwrap_or_default().into();
            RecentEvent { at: at.map(Time::from), reason: text("reason"), message: text("message"), uid }
        };
        // Timestamps are in whole seconds, so Events of the same second are ordered by resourceVersion.
        let mut stored: Vec<_> = self.snapshot.of(EVENT).collect();
        stored.sort_by_key(|event| (event.metadata.resource_version.len(), &event.metadata.resource_version));
        let stored = stored.into_iter().filter_map(|event| event.read::<Value>().ok());
        let mut events: Vec<_> = stored.filter(|event| is_about(&event["involvedObject"])).map(read).collect();
        events.sort_by_key(|event| event.at.as_ref().and_then(Time::get));
        events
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
            (reason, sentences([words, &subject.progress.message]))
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

    /// Why work was last evicted, and when it is to be deleted for that, if it is.
    fn cause_of_eviction(&self, subject: &Subject) -> String {
        let eviction = subject.workload().and_then(|it| find_true(&it.status.conditions, "Evicted"));
        let Some(eviction) = eviction else { return String::new() };
        let (kind, Verbatim { metadata, .. }) = subject.root_owner;
        let is_since = |event: &RecentEvent| event.at.as_ref().and_then(Time::get) >= conditions::since(eviction);
        let events = self.events(kind, &metadata.key(), Some(&metadata.uid));
        let deletion = events.iter().rfind(|event| event.reason == "DeletionScheduled" && is_since(event));
        sentences([&eviction.message, deletion.map_or("", |event| &event.message)])
    }

    /// Explains a wait for quota, by the tenant API's answer, or by simulating admission if the queues could be listed.
    fn explain_pending(&self, subject: &Subject, explanation: &mut Explanation) -> Option<ReasonAndMessage> {
        let (kind, key) = match subject.workload() {
            Some(workload) => (WORKLOAD, workload.metadata.key()),
            None if let Some(pod) = subject.gated_pods().next() => (POD, pod.metadata.key()),
            None => (subject.root_owner.0, subject.root_owner.1.metadata.key()),
        };
        // What keeps a pod from getting a Workload shows in its own namespace, unless that is a priority class.
        let knows_classes =
            [PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS].iter().all(|it| self.snapshot.failed_list(it).is_none());
        let is_complete = admission::failed_essential_list(self.snapshot).is_none();
        let is_trusted = |it: &PendingExplanation| match it.reason {
            "PriorityClassNotFound" => is_complete || knows_classes,
            "QueueInactive" => self.snapshot.failed_list(TOPOLOGY).is_none(),
            // It is the plugin that cannot see them.
            "NodesNotVisible" => false,
            _ => true,
        };
        let simulate = || admission::simulation(self.snapshot, self.admission.clone(), self.now);
        let simulated = || {
            let mut simulation = (is_complete || kind == POD).then(simulate)?;
            let pending = simulation.explain(kind, &key).filter(is_trusted)?;
            let start = (kind == WORKLOAD).then(|| simulation.look_ahead(Wanted::Only(&key)).outlook(&key));
            Some((pending, start.unwrap_or_default(), None))
        };
        let sent = self.snapshot.tenant.explanations.get(&key).filter(|_| kind == WORKLOAD);
        let answered =
            sent.and_then(|it| WorkloadExplanation::deserialize(it).ok()).map(WorkloadExplanation::into_parts);
        if let Some((pending, start, others)) =
            answered.map(|(pending, start, others)| (pending, start, Some(others))).or_else(simulated)
        {
            explanation.higher_class = self.class_above(pending.priority_to_beat);
            (explanation.pending, explanation.start, explanation.other_namespaces) = (pending, start, others);
            if let Some(failure) = subject
                .workload()
                .filter(|_| explanation.pending.reason == "Admissible")
                .and_then(|it| self.failed_write(it))
            {
                explanation.start = StartOutlook::default();
                return Some((
                    "WriteFailed",
                    sentences(["It fits, but its reservation cannot be stored", &failure.message]),
                ));
            }
            let PendingExplanation { reason, message, .. } = &explanation.pending;
            return Some(match *reason {
                "Deactivated" | "BackingOff" => (*reason, sentences([message, &self.cause_of_eviction(subject)])),
                _ => (*reason, message.clone()),
            });
        }
        let Some(workload) = subject.workload() else {
            let (kind, Verbatim { metadata, .. }) = subject.object;
            let events = self.events(kind, &metadata.key(), Some(&metadata.uid));
            let refusal = events.iter().rfind(|it| it.message.starts_with("Not queued") || it.reason == "FailedCreate");
            let detail = refusal.map_or(&subject.progress.message, |event| &event.message);
            let message = sentences(["It names a queue, but no Workload was found for it", detail]);
            return Some(("NoWorkload", message));
        };
        // The simulation has no answer, so fall back on the condition that the controller last wrote.
        let reported =
            find_false(&workload.status.conditions, "QuotaReserved").map(|it| &it.message).filter(|it| !it.is_empty());
        Some(reported.map_or(("Pending", "Its Workload has no quota, and does not say why".into()), |message| {
            (pending_kind(&workload.status).map_or("Pending", PendingKind::name), message.clone())
        }))
    }

    /// The Workload's last preemption, from its Preempted condition.
    fn preemption(&self, workload: &Workload) -> Option<Preempted> {
        let condition = find(&workload.status.conditions, "Preempted")?;
        let message = condition.message.trim_start_matches("Previously: ");
        // berth writes "Workload NAME (UID x)", and Kueue only "(UID: x, …".
        let uid = message
            .split_once("(UID")
            .and_then(|(_, rest)| rest.trim_start_matches([':', ' ']).split([',', ')']).next());
        let present = self.snapshot.of(WORKLOAD).find(|other| Some(&*other.metadata.uid) == uid);
        let named = message.strip_prefix("Preempted by Workload ").and_then(|rest| rest.split(' ').next());
        Some(Preempted {
            by: named.map(String::from).or(present.map(|other| other.metadata.key().to_string())),
            at: condition.last_transition_time.clone().filter(|_| condition.status == "True"),
            message: self.with_preemptor_named(message),
        })
    }

    fn restarts(&self, (kind, object): ObjectWithKind) -> Option<Restarts> {
        let document: Document = object.read().ok()?;
        let path = if kind == VOLCANO_JOB { ".status.retryCount" } else { ".status.restarts" };
        let count = document.get::<u32>(path).ok()?.filter(|count| *count > 0)?;
        let record = (kind == VOLCANO_JOB).then(|| JobRecord::read(Ok(document)));
        let stored = record.as_ref().and_then(JobRecord::last_decision).filter(|words| words.contains("Restart"));
        let is_restart = |event: &RecentEvent| {
            event.reason.contains("Restart") || (event.reason == "ExecuteAction" && event.message.contains("Restart"))
        };
        let last_restart_event =
            self.events(kind, &object.metadata.key(), Some(&object.metadata.uid)).into_iter().rfind(is_restart);
        Some(Restarts {
            count,
            cause: stored
                .map(String::from)
                .or(last_restart_event.map(|event| format!("{}: {}", event.reason, event.message))),
        })
    }

    /// The last Event that reports a failed write to this Workload.
    fn failed_write(&self, Workload { metadata, .. }: &Workload) -> Option<RecentEvent> {
        let events = self.events(WORKLOAD, &metadata.key(), Some(&metadata.uid));
        events.into_iter().rfind(|event| WRITE_FAILURES.contains(&event.reason.as_str()))
    }

    /// Explains a job whose pods the API server refuses to create. Only the last attempt of each of its Jobs counts.
    fn refused_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let owner = if subject.object.0 == WORKLOAD { subject.root_owner.1 } else { subject.object.1 };
        let belongs_to_it = |job: &&Verbatim| self.snapshot.is_below((JOB, job), owner);
        let refusal = |job: &Verbatim| {
            let events = self.events(JOB, &job.metadata.key(), Some(&job.metadata.uid));
            let last = events.into_iter().rfind(|event| POD_CREATIONS.contains(&event.reason.as_str()))?;
            let job = job.read::<Job>().ok().filter(|job| !job.spec.suspend && last.reason == "FailedCreate")?;
            let (wanted, status) = (job.lifecycle().declared_children, &job.status);
            (u64::from(status.active) + u64::from(status.succeeded) < wanted).then_some(last.message)
        };
        let message = self.snapshot.of(JOB).filter(belongs_to_it).find_map(refusal)?;
        Some(("PodsRefused", sentences(["The API server refuses its pods", &message])))
    }

    /// Explains a set whose pods the API server refuses to create.
    fn refused_replicas(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let (kind, set) = subject.object;
        let status = set.read::<Value>().ok()?["status"].take();
        let message = if [DEPLOYMENT, REPLICA_SET].contains(&kind) {
            let is_refusal = |it: &&Value| {
                it["type"] == "ReplicaFailure" && it["status"] == "True" && it["reason"] == "FailedCreate"
            };
            items(&status["conditions"]).iter().find(is_refusal)?["message"].as_str().unwrap_or_default().to_owned()
        } else if kind == STATEFUL_SET && status["replicas"].as_u64().unwrap_or(0) < subject.progress.declared? {
            let events = self.events(kind, &set.metadata.key(), Some(&set.metadata.uid));
            let last = events.into_iter().rfind(|event| POD_CREATIONS.contains(&event.reason.as_str()));
            last.filter(|event| event.reason == "FailedCreate")?.message
        } else {
            return None;
        };
        Some(("PodsRefused", sentences(["The API server refuses its pods", &message])))
    }

    /// The words for work that has pods outside quota, as `kubectl berth quota` would report them.
    fn outside_quota(&self, subject: &Subject, explanation: &mut Explanation) -> Option<String> {
        let pods = Some(subject.unqueued_pods()).filter(|pods| !pods.is_empty())?;
        let extent = match self.snapshot.failed_list(CLUSTER_QUEUE) {
            Some(_) => "may run outside quota".into(),
            None => {
                let requested = outside_quota::requested_by(&pods, self.snapshot, self.admission.jobs(), self.now)?;
                format!("runs outside quota with {requested}")
            }
        };
        let (kind, owner) = subject.root_owner;
        let queue = owner.metadata.labels.get(QUEUE_NAME_LABEL);
        let is_paused = owner.read::<Value>().is_ok_and(|it| it["spec"]["paused"] == true);
        explanation.circumstance = Some(Circumstance::OutsideQuota {
            owner: Identity::of(kind, owner),
            names_queue: queue.is_some(),
            is_paused,
        });
        if subject.workloads.is_empty() {
            explanation.local_queue = None;
        }
        Some(match queue {
            Some(queue) => format!("It {extent}: it names queue {queue}, but {} of its pods never queued", pods.len()),
            None => format!("It is not queued, and {extent}"),
        })
    }

    /// Explains a job that has finished and left pods running, or a part of such a job. If pods cannot be listed, a
    /// Workload that still holds quota stands for them.
    fn left_running(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let (kind, job) = subject.finished_job?;
        let holds_quota =
            subject.workload().is_some_and(|it| matches!(Standing::of(it), Standing::Admitted | Standing::Unsettled));
        let left = match subject.pods_left_running()[..] {
            [] if holds_quota && subject.object.0 != POD && self.snapshot.failed_list(POD).is_some() => {
                "may have left pods".into()
            }
            [] => return None,
            [pod] => format!("left pod {}", pod.metadata.name),
            ref pods => format!("left {} pods", pods.len()),
        };
        let quota = if holds_quota {
            "Its Workload keeps its quota until they end"
        } else {
            "No Workload holds quota for them"
        };
        Some(("OrphanedPods", format!("{} has finished, and {left} running. {quota}", Identity::of(kind, job).label)))
    }

    /// Explains pods that keep their gate though their Workload is admitted.
    fn gated_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let gated: Vec<_> = subject.gated_pods().collect();
        let warning = |Verbatim { metadata, .. }: &Verbatim| {
            let events = self.events(POD, &metadata.key(), Some(&metadata.uid));
            let event = events.into_iter().rfind(|event| event.reason == "CannotStart")?;
            Some(format!("Pod {}: {}", metadata.name, event.message))
        };
        let why = gated.iter().copied().find_map(warning);
        let why = why.as_deref().unwrap_or("Each starts once its Workload has a free place for it");
        (!gated.is_empty())
            .then(|| ("PodsGated", sentences([&format!("{} of its pods are still gated", gated.len()), why])))
    }

    /// Explains a job whose pods cannot be scheduled or started. Quota guarantees neither a node nor an image.
    fn stuck_pods(&self, subject: &Subject) -> Option<ReasonAndMessage> {
        let start_problem = |pod: &Verbatim| {
            let status = &pod.read::<Value>().ok()?["status"];
            // A job is asked only about its pods that have yet to start.
            if status["phase"] == "Running" && subject.object.0 != POD && !is_queued_by_pods(subject.root_owner.0) {
                return None;
            }
            let unscheduled =
                items(&status["conditions"]).iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
            let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
            let waiting =
                containers.map(|container| &container["state"]["waiting"]).find(|state| state["message"].is_string());
            let (reason, state) =
                unscheduled.map(|it| ("PodsUnschedulable", it)).or(waiting.map(|it| ("PodsNotStarted", it)))?;
            let reported = [&state["reason"], &state["message"]].map(|text| text.as_str().unwrap_or_default());
            Some((reason, format!("{}: {}", pod.metadata.name, reported.join(": "))))
        };
        let stuck: Vec<_> = subject.pods().filter_map(start_problem).collect();
        stuck.first().map(|(reason, first)| (*reason, format!("{} of its pods cannot start. Pod {first}", stuck.len())))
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

/// Why work was deleted, if its Events say that its queue was the cause. An earlier object of its name does not count.
fn deletion_by_queue(kind: Kind, events: &[RecentEvent]) -> Option<(Circumstance, String)> {
    let last = events.last()?;
    events.iter().rev().filter(|event| event.uid == last.uid).find_map(|event| {
        let (circumstance, words) = match event.reason.as_str() {
            "Deleted" if event.message.contains("afterDeactivatedByKueue") => {
                (Circumstance::DeletedWhenDeactivated, "")
            }
            _ if kind != POD => return None,
            "Stopped" => (Circumstance::StoppedPod, "The quota controller deleted it to stop it"),
            "ExcessPodDeleted" => (Circumstance::ExcessPod, "The quota controller deleted it as one too many"),
            _ => return None,
        };
        Some((circumstance, sentences([words, &event.message])))
    })
}

/// The words that say how many Workloads wait, for work that has several.
fn waiting_share(subject: &Subject) -> String {
    let standings = subject.workloads.iter().map(Standing::of).filter(|standing| *standing != Standing::Finished);
    let (waiting, all) = (standings.clone().filter(|it| *it == Standing::Waiting).count(), standings.count());
    let is_slice = subject.workload().is_some_and(|workload| is_elastic(&workload.metadata));
    match all {
        2 if is_slice && waiting == 1 => "The job runs, and waits for the quota to grow. ".into(),
        2.. => format!("{waiting} of its {all} Workloads wait. "),
        _ => String::new(),
    }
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
