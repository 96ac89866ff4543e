//! Feeds the engine from the watches, and hands its actions to the writer.

use berth_api::Name;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::frameworks::POD;
use berth_api::kueue::{RESOURCE_FLAVOR, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload};
use berth_api::meta::{Kind, Object, Scope, Undecodable};
use berth_api::pod::Pod;
use berth_api::volcano::{COMMAND, POD_GROUP, QUEUE, VOLCANO_JOB};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::ownership::ControllerRef;
use berth_core::write::Outcome;
use berth_job_rules::{Action, CreationError, Engine, Input, JOB_NAME, JobRecord, RequestHandle, Scheduler, Settings};
use berth_runtime::registry;
use berth_runtime::{Controller, NamespaceFlags, Rank, Setup, Source, Update, Watch, Writer};
use jiff::Timestamp;
use prometheus::IntGaugeVec;

use crate::requests;

/// The kinds whose watches must be alive before pods are stopped for what they show, or fail to show.
const DECIDING_KINDS: [Kind; 3] = [POD, POD_GROUP, WORKLOAD];

pub(crate) enum Message {
    Watched(Input),
    Completed(RequestHandle, Outcome, Option<CreationError>),
    QuotaCompleted(WriteHandle, ActionResult),
}

pub(crate) struct Runner {
    engine: Engine,
    /// The watches that must be complete before anything is decided. Otherwise a pod might be created twice, or its
    /// outcome lost.
    essential: Vec<Watch>,
    workloads: Vec<Watch>,
    /// The watches of flavors and WorkloadPriorityClasses, which only Jobs in a LocalQueue need.
    for_quota: Vec<Watch>,
    has_caught_up: bool,
    jobs: IntGaugeVec,
}

/// Starts the watches of one kind, in each namespace that berth-job serves.
struct Watcher<'a> {
    setup: &'a mut Setup<Message>,
    namespaces: &'a NamespaceFlags,
}

impl Watcher<'_> {
    fn watch<W: Object>(&mut self, kind: Kind, slim: fn(Result<W, Undecodable>) -> Option<Input>) -> Vec<Watch> {
        let namespaces =
            if kind.scope == Scope::Cluster { [Name::default()].into() } else { self.namespaces.to_watch() };
        let watch = |namespace| {
            let source =
                Source { namespace, label_selector: (kind == POD).then(|| JOB_NAME.into()), ..Source::all(kind) };
            self.setup.watch_all(source, slim, move |update| match update {
                Update::Stored(input) => Message::Watched(input),
                Update::Removed(key, _) => Message::Watched(Input::Removed(kind, key)),
            })
        };
        namespaces.into_iter().map(watch).collect()
    }
}

impl Runner {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        namespaces: &NamespaceFlags,
        settings: Settings,
        ledger_label: Option<Name>,
    ) -> prometheus::Result<Self> {
        let mut it = Watcher { setup, namespaces };
        let mut essential = [
            it.watch(VOLCANO_JOB, |job| Some(Input::Job(Box::new(JobRecord::read(job))))),
            it.watch::<Pod>(POD, |pod| Some(Input::Pod(Box::new(pod.ok()?.into())))),
            it.watch(COMMAND, |command| Some(Input::Command(Box::new(command.ok()?)))),
            it.watch(PRIORITY_CLASS, |class| Some(Input::PriorityClass(Box::new(class.ok()?)))),
        ]
        .concat();
        if settings.scheduler == Scheduler::Volcano {
            essential.extend(it.watch(POD_GROUP, |group| Some(Input::PodGroup(Box::new(group.ok()?)))));
            essential.extend(it.watch(QUEUE, |queue| Some(Input::Queue(Box::new(queue.ok()?)))));
        }
        let workloads = it.watch::<Workload>(WORKLOAD, |workload| {
            let workload = workload.ok().filter(belongs_to_volcano_job)?;
            Some(Input::Quota(berth_integrations::Input::Workload(Box::new(workload.into()))))
        });
        let for_quota = [
            it.watch(RESOURCE_FLAVOR, |flavor| {
                Some(Input::Quota(berth_integrations::Input::Flavor(Box::new(flavor.ok()?))))
            }),
            it.watch(WORKLOAD_PRIORITY_CLASS, |class| {
                Some(Input::Quota(berth_integrations::Input::WorkloadPriorityClass(Box::new(class.ok()?))))
            }),
        ]
        .concat();
        let jobs = registry::gauges("berth_job_jobs", "Volcano Jobs, by phase.", &["phase"])?;
        Ok(Self {
            engine: Engine::with_ledger_label(settings, ledger_label),
            essential,
            workloads,
            for_quota,
            has_caught_up: false,
            jobs,
        })
    }

    /// Why Jobs in a LocalQueue cannot be started, if Kueue's objects cannot be read.
    fn quota_outage(&self) -> Option<&'static str> {
        let is_seen = self.workloads.iter().all(Watch::is_following) && self.for_quota.iter().all(Watch::is_complete);
        (!is_seen).then_some(
            "The Job names a LocalQueue, but Kueue's API is not served, or berth-job cannot list its objects",
        )
    }
}

impl Controller for Runner {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        match message {
            Message::Watched(input) => self.engine.receive(input),
            Message::Completed(handle, outcome, creation_error) => {
                self.engine.complete(handle, outcome, creation_error, now);
            }
            Message::QuotaCompleted(handle, result) => self.engine.complete_quota_action(handle, result, now),
        }
    }

    fn begin_term(&mut self) {
        self.has_caught_up = false;
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        // The first list of Workloads is waited for, or every queued Job would report an outage at every start.
        let is_starting = !self.has_caught_up && self.workloads.iter().chain(&self.for_quota).any(Watch::is_awaited);
        if is_starting || !self.essential.iter().all(Watch::is_complete) {
            return None;
        }
        if !std::mem::replace(&mut self.has_caught_up, true) {
            tracing::info!("the watches have caught up; running Jobs");
            self.engine.begin_term();
        }
        self.engine.set_quota_outage(self.quota_outage());
        for Action { namespace, request, needs_live_view, handle, decisions, events } in self.engine.step(now) {
            writer.submit_for(Rank::Decision, &namespace, |api| async move {
                if needs_live_view && api.confirm_view_of(&DECIDING_KINDS).await.is_err() {
                    return Message::Completed(handle, Outcome::Refused, None);
                }
                let (outcome, creation_error) = requests::carry_out(&api, request).await;
                if outcome == Outcome::Stored {
                    decisions.into_iter().for_each(|decision| api.count(decision, VOLCANO_JOB));
                    for event in events {
                        let (namespace, name) = (&event.about.namespace, &event.about.name);
                        tracing::info!(%namespace, %name, reason = event.reason, "{}", event.message);
                        api.emit_event(event);
                    }
                }
                Message::Completed(handle, outcome, creation_error)
            });
        }
        // Writes on Workloads use the ledger's rank, which berth-job has no other use for, so that a large Job's pods
        // cannot crowd them out.
        while let Some(berth_workload::action::Action { request, handle, effects }) =
            self.engine.next_quota_action(now, &|namespace| writer.has_room(Rank::Ledger, namespace))
        {
            let namespace = handle.target.key.namespace.clone();
            writer.submit_for(Rank::Ledger, &namespace, |api| async move {
                let result = berth_runtime::carry_out(&api, request, &handle, &effects.decisions, effects.events).await;
                Message::QuotaCompleted(handle, result)
            });
        }
        self.engine.take_events().into_iter().for_each(|event| writer.emit_event_once(event));
        self.engine
            .phases()
            .iter()
            .for_each(|(phase, count)| self.jobs.with_label_values(&[phase.as_str()]).set((*count).into()));
        self.engine.next_time()
    }

    fn end_term(&mut self) {
        self.jobs.reset();
    }
}

fn belongs_to_volcano_job(workload: &Workload) -> bool {
    ControllerRef::of(&workload.metadata).is_some_and(|controller| controller.is_a(VOLCANO_JOB))
}
