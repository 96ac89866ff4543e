//! What has happened to work before, from its Events and conditions.

use anyhow::{Result, bail};
use berth_api::cluster::EVENT;
use berth_api::frameworks::{POD, VOLCANO_JOB};
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_api::{Document, Time, Verbatim};
use berth_core::conditions::{self, find, find_true};
use berth_job_rules::JobRecord;
use berth_workload::mention::with_party_named;
use jiff::Timestamp;
use serde_json::Value;

use super::explain::{Explainer, ReasonAndMessage, sentences};
use super::subject::Subject;
use super::{Circumstance, Explanation, LastStop, Preempted, RecentEvent, Restarts};
use crate::clean_up::CleanUpEvaluator;
use crate::screen;
use crate::snapshot::ObjectWithKind;

const MAX_EVENTS: usize = 5;

impl Explainer<'_> {
    /// Explains an object that does not exist, from its Events. Fails if it has none.
    pub(super) fn explain_absent(
        &self,
        kind: Kind,
        key: &Key,
        explanation: &mut Explanation,
    ) -> Result<ReasonAndMessage> {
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
    pub(super) fn events(&self, kind: Kind, key: &Key, uid: Option<&str>) -> Vec<RecentEvent> {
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

    /// A Workload's latest eviction, whatever its cause.
    pub(super) fn last_stop(&self, subject: &Subject) -> Option<LastStop> {
        let eviction = find(&subject.workload()?.status.conditions, "Evicted")?;
        let (kind, Verbatim { metadata, .. }) = subject.root_owner;
        let of_event = || {
            let events = self.events(kind, &metadata.key(), Some(&metadata.uid));
            events.into_iter().rfind(|event| event.reason == "Stopped" || event.reason.starts_with("EvictedDueTo"))?.at
        };
        let at = eviction.last_transition_time.clone().filter(|_| eviction.status == "True").or_else(of_event);
        Some(LastStop { at, message: eviction.message.trim_start_matches("Previously: ").into() })
    }

    /// Why work was last evicted, and when it is to be deleted for that, if it is.
    pub(super) fn cause_of_eviction(&self, subject: &Subject) -> String {
        let eviction = subject.workload().and_then(|it| find_true(&it.status.conditions, "Evicted"));
        let Some(eviction) = eviction else { return String::new() };
        let (kind, Verbatim { metadata, .. }) = subject.root_owner;
        let is_since = |event: &RecentEvent| event.at.as_ref().and_then(Time::get) >= conditions::since(eviction);
        let events = self.events(kind, &metadata.key(), Some(&metadata.uid));
        let deletion = events.iter().rfind(|event| event.reason == "DeletionScheduled" && is_since(event));
        sentences([&eviction.message, deletion.map_or("", |event| &event.message)])
    }

    /// The Workload's last preemption, from its Preempted condition.
    pub(super) fn preemption(&self, workload: &Workload) -> Option<Preempted> {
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

    /// A stored message with the name of its preemptor, if that is in another namespace and could be listed.
    pub(super) fn with_preemptor_named(&self, message: &str) -> String {
        with_party_named(message, |uid| {
            let preemptor: Workload = self.snapshot.of(WORKLOAD).find(|it| *it.metadata.uid == *uid)?.read().ok()?;
            Some((preemptor.metadata.key(), preemptor.status.admission.map(|it| it.cluster_queue)))
        })
    }

    pub(super) fn restarts(&self, (kind, object): ObjectWithKind) -> Option<Restarts> {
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
}

/// Why work was deleted, if its Events say that its queue was the cause. An earlier object of its name does not count.
pub(super) fn deletion_by_queue(kind: Kind, events: &[RecentEvent]) -> Option<(Circumstance, String)> {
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
