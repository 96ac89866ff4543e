//! Explains a wait for quota.

use berth_admission::{PendingExplanation, StartOutlook, Wanted};
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::POD;
use berth_api::kueue::{TOPOLOGY, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload, WorkloadPriorityClass};
use berth_api::{Name, Verbatim};
use berth_core::conditions::find_false;
use berth_quota_rules::tenant::WorkloadExplanation;
use berth_workload::pending_reason::PendingKind;
use berth_workload::slice::is_elastic;
use berth_workload::stored_decisions::pending_kind;
use serde::Deserialize;

use super::explain::{Explainer, ReasonAndMessage, sentences};
use super::subject::Subject;
use super::{Explanation, HigherClass, RecentEvent};
use crate::admission;
use crate::workload_index::Standing;

/// The reasons of the Events in which berth reports a write that the API server did not store.
const WRITE_FAILURES: [&str; 2] = ["WriteFailed", "WriteRefused"];

impl Explainer<'_> {
    /// Explains a wait for quota, by the tenant API's answer, or by simulating admission if the queues could be listed.
    pub(super) fn explain_pending(&self, subject: &Subject, explanation: &mut Explanation) -> Option<ReasonAndMessage> {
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
            return Some(self.with_cause(reason, message, subject));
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
            // The stored message is all that tells which of the two sorts of queue it is behind in.
            explanation.pending.can_backfill = !message.contains("StrictFIFO");
            self.with_cause(pending_kind(&workload.status).map_or("Pending", PendingKind::name), message, subject)
        }))
    }

    /// A reason and its message, with the eviction that has led to it, if one has.
    fn with_cause(&self, reason: &'static str, message: &str, subject: &Subject) -> ReasonAndMessage {
        match (reason, self.cause_of_eviction(subject)) {
            ("Deactivated", cause) if cause.starts_with(reason) => (reason, cause),
            ("Deactivated" | "BackingOff", cause) => (reason, sentences([message, &cause])),
            _ => (reason, message.into()),
        }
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
        lowest.map_or(HigherClass::None, |class| HigherClass::Named(Name::from(&*class.metadata.name), class.value))
    }

    /// The last Event that reports a failed write to this Workload.
    fn failed_write(&self, Workload { metadata, .. }: &Workload) -> Option<RecentEvent> {
        let events = self.events(WORKLOAD, &metadata.key(), Some(&metadata.uid));
        events.into_iter().rfind(|event| WRITE_FAILURES.contains(&event.reason.as_str()))
    }
}

/// The words that say how many Workloads wait, for work that has several.
pub(super) fn waiting_share(subject: &Subject) -> String {
    let standings = subject.workloads.iter().map(Standing::of).filter(|standing| *standing != Standing::Finished);
    let (waiting, all) = (standings.clone().filter(|it| *it == Standing::Waiting).count(), standings.count());
    let is_slice = subject.workload().is_some_and(|workload| is_elastic(&workload.metadata));
    match all {
        2 if is_slice && waiting == 1 => "The job runs, and waits for the quota to grow. ".into(),
        2.. => format!("{waiting} of its {all} Workloads wait. "),
        _ => String::new(),
    }
}
