//! Finds the one reason that matters most, by asking the engine that is in charge of it.

use anyhow::{Result, anyhow, bail};
use berth_api::batch::{JOB, Job};
use berth_api::cluster::EVENT;
use berth_api::frameworks::{POD, VOLCANO_JOB};
use berth_api::karmada::BINDING_KINDS;
use berth_api::kueue::{CheckState, JOB_UID_LABEL, QUEUE_NAME_LABEL, WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_api::{Document, Time, Verbatim};
use berth_core::conditions::{find, find_false, find_true, is_true};
use berth_core::json::items;
use berth_core::lifecycle::Work;
use berth_eviction_rules::Evictions;
use berth_job_rules::JobRecord;
use berth_quota_rules::{PendingExplanation, Settings, kind_of_wait};
use jiff::Timestamp;
use serde_json::Value;

use super::{EvictionTask, Explanation, Preempted, RecentEvent, Restarts, advice};
use crate::clean_up::{self, Survey};
use crate::snapshot::{Found, Snapshot};
use crate::work::{Identity, Progress};
use crate::{admission, screen};

const MOST_EVENTS: usize = 5;
/// The reasons of the Events in which Kubernetes' Job controller tells how creating a pod went.
const POD_CREATIONS: [&str; 2] = ["FailedCreate", "SuccessfulCreate"];
/// The reasons of the Events in which berth tells of a write that was not stored.
const WRITE_FAILURES: [&str; 2] = ["WriteFailed", "WriteRefused"];

/// What more must be read to explain an object.
#[derive(PartialEq, Eq)]
pub(super) enum Question {
    Quota,
    /// Of this kind, which may be its owner's.
    CleanUp(Kind),
    Pods,
    Nothing,
}

/// An object, with what bears on it.
struct Case<'a> {
    found: Found<'a>,
    /// Its topmost owner that is in sight, or itself.
    top: Found<'a>,
    progress: Progress,
    workload: Option<Workload>,
}

impl<'a> Case<'a> {
    fn of(snapshot: &'a Snapshot, kind: Kind, key: &Key) -> Option<Self> {
        let found = (kind, snapshot.get(kind, key)?);
        let progress = Progress::of(kind, clean_up::readers(snapshot).get(kind)?, found.1);
        let lineage: Vec<_> = snapshot.lineage(found).collect();
        let is_its = |workload: &&Verbatim| {
            let owner = snapshot.controller_of(workload).map(|(_, owner)| &owner.metadata.uid);
            lineage.iter().any(|(_, own)| Some(&own.metadata.uid) == owner)
        };
        let workloads = snapshot.of(WORKLOAD).filter(is_its).filter_map(|workload| workload.read::<Workload>().ok());
        let workload = match kind {
            WORKLOAD => found.1.read().ok(),
            _ => workloads.min_by_key(|workload| is_true(&workload.status.conditions, "Finished")),
        };
        Some(Self { found, top: *lineage.last()?, progress, workload })
    }

    fn question(&self) -> Question {
        let is_over = |workload: &Workload| is_true(&workload.status.conditions, "Finished");
        match &self.workload {
            _ if self.progress.is_finished() => Question::CleanUp(self.top.0),
            Some(workload) if !is_over(workload) && !is_true(&workload.status.conditions, "QuotaReserved") => {
                Question::Quota
            }
            None if self.top.1.metadata.labels.contains_key(QUEUE_NAME_LABEL) && self.progress.phase != "Active" => {
                Question::Quota
            }
            _ => Question::Pods,
        }
    }
}

pub(super) fn question(snapshot: &Snapshot, kind: Kind, key: &Key) -> Question {
    Case::of(snapshot, kind, key).map_or(Question::Nothing, |case| case.question())
}

pub(crate) struct Inquiry<'a> {
    pub snapshot: &'a Snapshot,
    pub admission: Settings,
    pub eviction: berth_eviction_rules::Settings,
    pub now: Timestamp,
}

type Answer = (&'static str, String);

impl Inquiry<'_> {
    pub(crate) fn explain(&self, kind: Kind, key: &Key) -> Result<Explanation> {
        let mut found = Explanation {
            reason: "",
            message: String::new(),
            identity: Identity::new(kind, &key.namespace, &key.name),
            workload: None,
            local_queue: None,
            outlook: PendingExplanation::default(),
            preempted: None,
            restarts: None,
            clean_up: None,
            eviction_tasks: Vec::new(),
            last_events: Vec::new(),
            advice: Vec::new(),
        };
        (found.reason, found.message) = match (self.snapshot.get(kind, key), Case::of(self.snapshot, kind, key)) {
            (Some(binding), _) if BINDING_KINDS.contains(&kind) => self.assess(binding, &mut found)?,
            (_, Some(case)) => self.follow(&case, &mut found),
            (_, None) => self.trace(kind, key, &mut found)?,
        };
        found.advice = advice::of(&found);
        Ok(found)
    }

    fn assess(&self, binding: &Verbatim, found: &mut Explanation) -> Result<Answer> {
        let binding = binding.read().map_err(|bad| anyhow!("cannot read the binding: {}", bad.error))?;
        let Some(evictions) = Evictions::of(binding, &self.eviction) else {
            return Ok(("NoEviction", "No cluster is being evicted".into()));
        };
        let task =
            |(cluster, reason, message): (&str, _, _)| EvictionTask { from_cluster: cluster.into(), reason, message };
        found.eviction_tasks = evictions.assess(self.now).describe_tasks().into_iter().map(task).collect();
        let first = found.eviction_tasks.first().map(|task| (task.reason, task.message.clone()));
        Ok(first.unwrap_or(("Deleting", "It is being deleted, so its tasks are not assessed".into())))
    }

    /// For an object that does not exist.
    fn trace(&self, kind: Kind, key: &Key, found: &mut Explanation) -> Result<Answer> {
        let events = self.events(kind, key, None);
        found.last_events = events.into_iter().rev().take(MOST_EVENTS).rev().collect();
        let cleaners = match Survey::of(self.snapshot, self.now).policies_for(kind)[..] {
            [] => "No CleanupPolicy covers its kind, so it went by a TTL of its own, with its owner, or by hand".into(),
            ref names => format!(
                "Finished work of its kind is deleted by its own TTL, or by CleanupPolicy {}",
                names.join(" or ")
            ),
        };
        let Some(last) = found.last_events.last() else {
            bail!("there is no {} {key}, and no Event tells of one. If there was: {cleaners}", kind.name);
        };
        let ago = last
            .at
            .as_ref()
            .and_then(Time::get)
            .map(|time| format!(", {} ago", screen::span(self.now.duration_since(time))));
        Ok((
            "Gone",
            format!("It no longer exists. Its last Event was {}{}. {cleaners}", last.reason, ago.unwrap_or_default()),
        ))
    }

    /// Oldest first.
    fn events(&self, kind: Kind, key: &Key, uid: Option<&str>) -> Vec<RecentEvent> {
        let is_about = |about: &Value| {
            (&about["apiVersion"], &about["kind"], &about["name"])
                == (&kind.api_version.into(), &kind.name.into(), &(*key.name).into())
                && uid.is_none_or(|uid| about["uid"] == uid)
        };
        let read = |event: Value| {
            let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
            let at = ["lastTimestamp", "eventTime"].into_iter().find_map(|field| text(field).parse::<Timestamp>().ok());
            RecentEvent { at: at.map(Time::from), reason: text("reason"), message: text("message") }
        };
        // Times are in whole seconds, and within one the order of storing is all there is to go by.
        let mut stored: Vec<_> = self.snapshot.of(EVENT).collect();
        stored.sort_by_key(|event| (event.metadata.resource_version.len(), &event.metadata.resource_version));
        let stored = stored.into_iter().filter_map(|event| event.read::<Value>().ok());
        let mut events: Vec<_> = stored.filter(|event| is_about(&event["involvedObject"])).map(read).collect();
        events.sort_by_key(|event| event.at.as_ref().and_then(Time::get));
        events
    }

    fn follow(&self, case: &Case, found: &mut Explanation) -> Answer {
        let label = case.top.1.metadata.labels.get(QUEUE_NAME_LABEL).map(|queue| queue.as_str().into());
        found.workload = case.workload.as_ref().map(|workload| workload.metadata.name.to_string());
        found.local_queue = case.workload.as_ref().map(|workload| workload.spec.queue_name.clone()).or(label);
        found.preempted = case.workload.as_ref().and_then(|workload| self.preemption(workload));
        found.restarts = self.restarts(case.top);
        let answer = match case.question() {
            Question::CleanUp(_) => Some(self.keeping(case, found)),
            _ if case.found.1.metadata.is_deleting() => Some(("Deleting", "It is being deleted".into())),
            Question::Quota => self.wait(case, found),
            Question::Pods | Question::Nothing => case
                .workload
                .as_ref()
                .and_then(|it| holding(it, case))
                .or_else(|| self.stuck_pods(case))
                .or_else(|| self.refused_pods(case)),
        };
        answer.unwrap_or_else(|| {
            let (reason, words) = match case.progress.phase {
                "Active" => ("Running", "It is running"),
                "Suspended" => ("Suspended", "It is suspended, and not for quota"),
                "Pending" => ("Starting", "It has not started yet"),
                "Unreadable" => ("Undecodable", "It cannot be read"),
                _ => ("UnknownState", "Its controller has reported no state that berth knows"),
            };
            (reason, sentences([words, &case.progress.message]))
        })
    }

    fn keeping(&self, case: &Case, found: &mut Explanation) -> Answer {
        let survey = Survey::of(self.snapshot, self.now);
        let (progress, mut clean_up) = (&case.progress, survey.clean_up(case.found));
        let is_top_over = Case::of(self.snapshot, case.top.0, &case.top.1.metadata.key())
            .is_some_and(|top| top.progress.is_finished());
        if case.top.1.metadata.uid != case.found.1.metadata.uid && is_top_over {
            let owners = survey.clean_up(case.top);
            clean_up.message =
                format!("{}. Of {}: {}", clean_up.message, Identity::of(case.top.0, case.top.1).label, owners.message);
            clean_up.at = owners.at;
        }
        let ago = progress
            .finished_at
            .as_ref()
            .and_then(Time::get)
            .map(|time| format!(" {} ago", screen::span(self.now.duration_since(time))));
        let end = format!("It {}{}", progress.state().to_lowercase(), ago.unwrap_or_default());
        let cause = if progress.has_failed() { &progress.message } else { "" };
        let answer = (clean_up.reason, sentences([&end, cause, &clean_up.message]));
        found.clean_up = Some(clean_up);
        answer
    }

    fn wait(&self, case: &Case, found: &mut Explanation) -> Option<Answer> {
        let (kind, key) = match &case.workload {
            Some(workload) => (WORKLOAD, workload.metadata.key()),
            None => (case.top.0, case.top.1.metadata.key()),
        };
        let rehearse = || admission::rehearsal(self.snapshot, self.admission.clone(), self.now).outlook(kind, &key);
        if let Some(outlook) = admission::blind_spot(self.snapshot).is_none().then(rehearse).flatten() {
            found.outlook = outlook;
            if let Some(failure) = case
                .workload
                .as_ref()
                .filter(|_| found.outlook.reason == "Admissible")
                .and_then(|it| self.failed_write(it))
            {
                return Some((
                    "WriteFailed",
                    sentences(["It fits, but its reservation cannot be stored", &failure.message]),
                ));
            }
            return Some((found.outlook.reason, found.outlook.message.clone()));
        }
        let Some(workload) = &case.workload else {
            let message = sentences(["It names a queue, and no Workload of it is in sight", &case.progress.message]);
            return Some(("NoWorkload", message));
        };
        // All that is left is what its controller last wrote.
        let said =
            find_false(&workload.status.conditions, "QuotaReserved").map(|it| &it.message).filter(|it| !it.is_empty());
        Some(said.map_or(("Pending", "Its Workload has no quota, and does not say why".into()), |message| {
            (kind_of_wait(message).unwrap_or("Pending"), message.clone())
        }))
    }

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
            message: message.into(),
        })
    }

    fn restarts(&self, (kind, object): Found) -> Option<Restarts> {
        let document: Document = object.read().ok()?;
        let path = if kind == VOLCANO_JOB { ".status.retryCount" } else { ".status.restarts" };
        let count = document.get::<u32>(path).ok()?.filter(|count| *count > 0)?;
        let record = (kind == VOLCANO_JOB).then(|| JobRecord::read(Ok(document)));
        let stored = record.as_ref().and_then(JobRecord::last_decision).filter(|words| words.contains("Restart"));
        let is_restart = |event: &RecentEvent| {
            event.reason.contains("Restart") || (event.reason == "ExecuteAction" && event.message.contains("Restart"))
        };
        let told = self.events(kind, &object.metadata.key(), Some(&object.metadata.uid)).into_iter().rfind(is_restart);
        Some(Restarts {
            count,
            cause: stored.map(String::from).or(told.map(|event| format!("{}: {}", event.reason, event.message))),
        })
    }

    /// The last Event that tells of a write on a Workload which the API server did not take.
    fn failed_write(&self, Workload { metadata, .. }: &Workload) -> Option<RecentEvent> {
        let events = self.events(WORKLOAD, &metadata.key(), Some(&metadata.uid));
        events.into_iter().rfind(|event| WRITE_FAILURES.contains(&event.reason.as_str()))
    }

    /// The API server's refusal to create a pod, if that was the last try of the job or of one of its Jobs.
    fn refused_pods(&self, case: &Case) -> Option<Answer> {
        let owner = if case.found.0 == WORKLOAD { case.top.1 } else { case.found.1 };
        let is_its =
            |job: &&Verbatim| self.snapshot.lineage((JOB, job)).any(|(_, it)| it.metadata.uid == owner.metadata.uid);
        let refusal = |job: &Verbatim| {
            let events = self.events(JOB, &job.metadata.key(), Some(&job.metadata.uid));
            let last = events.into_iter().rfind(|event| POD_CREATIONS.contains(&event.reason.as_str()))?;
            let job = job.read::<Job>().ok().filter(|job| !job.spec.suspend && last.reason == "FailedCreate")?;
            let (wanted, status) = (job.lifecycle().declared_children, &job.status);
            (u64::from(status.active) + u64::from(status.succeeded) < wanted).then_some(last.message)
        };
        let message = self.snapshot.of(JOB).filter(is_its).find_map(refusal)?;
        Some(("PodsRefused", sentences(["The API server refuses its pods", &message])))
    }

    /// Quota is no promise of a node, or of an image.
    fn stuck_pods(&self, case: &Case) -> Option<Answer> {
        let owner = if case.found.0 == WORKLOAD { case.top.1 } else { case.found.1 };
        let is_its =
            |pod: &&Verbatim| self.snapshot.lineage((POD, pod)).any(|(_, it)| it.metadata.uid == owner.metadata.uid);
        let hitch = |pod: &Verbatim| {
            let status = &pod.read::<Value>().ok()?["status"];
            let unplaced =
                items(&status["conditions"]).iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
            let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
            let waiting =
                containers.map(|container| &container["state"]["waiting"]).find(|state| state["message"].is_string());
            let (reason, state) =
                unplaced.map(|it| ("PodsUnschedulable", it)).or(waiting.map(|it| ("PodsNotStarted", it)))?;
            let said = [&state["reason"], &state["message"]].map(|text| text.as_str().unwrap_or_default());
            Some((reason, format!("{}: {}", pod.metadata.name, said.join(": "))))
        };
        let stuck: Vec<_> = self.snapshot.of(POD).filter(is_its).filter_map(hitch).collect();
        stuck.first().map(|(reason, first)| (*reason, format!("{} of its pods cannot start. Pod {first}", stuck.len())))
    }
}

/// For a Workload that has quota or has finished. `None` if it stands in nobody's way.
fn holding(workload: &Workload, case: &Case) -> Option<Answer> {
    let conditions = &workload.status.conditions;
    if let Some(finished) = find_true(conditions, "Finished") {
        return Some((
            "WorkloadFinished",
            sentences(["Its Workload has finished, so it will not be admitted again", &finished.message]),
        ));
    }
    if workload.metadata.owner_references.is_empty() && workload.metadata.labels.contains_key(JOB_UID_LABEL) {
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
            .map(|check| format!("{} is {:?} {}", check.name, check.state, check.message).trim_end().to_owned())
            .collect();
        return Some(("AwaitingChecks", sentences(["It has quota, and waits for admission checks", &open.join("; ")])));
    }
    (case.progress.phase == "Suspended").then(|| ("Starting", "It is admitted, and about to be started".into()))
}

fn sentences<const N: usize>(parts: [&str; N]) -> String {
    parts
        .map(|part| part.trim_end_matches('.'))
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(". ")
}
