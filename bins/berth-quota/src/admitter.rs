//! Feeds the engine from the watches, and hands its actions to the writer.

use std::time::Instant;

use berth_api::Name;
use berth_api::batch::{JOB, Job};
use berth_api::cluster::{LIMIT_RANGE, NAMESPACE, PRIORITY_CLASS, RUNTIME_CLASS};
use berth_api::frameworks::POD;
use berth_api::jobset::{JOB_SET, JobSet};
use berth_api::kueue::conversion::{EitherVersion, OLDER_API_VERSION};
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, KUEUE_LEASE, LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD,
    WORKLOAD_PRIORITY_CLASS, Workload,
};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Kind, Object};
use berth_api::pod::Pod;
use berth_quota_rules::{
    Action, ActionResult, Engine, HasRoom, Input, JobKind, JobRecord, PodRecord, Sample, Settings, WriteHandle,
};
use berth_runtime::{Controller, Rank, Setup, Source, Update, Watch, Writer};
use jiff::Timestamp;

use crate::dispensable::{Dispensable, ListsAwaited};
use crate::metrics::{LedgerMetrics, Metrics};

pub(crate) enum Message {
    Seen(Input),
    Ended(WriteHandle, ActionResult, Vec<Sample>),
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mode {
    Admit,
    Observe,
}

pub(crate) struct Admitter {
    engine: Engine,
    /// Kueue's, which an observer leaves to Kueue.
    metrics: Option<Metrics>,
    ledger_metrics: LedgerMetrics,
    workloads: Watch,
    records: Watch,
    /// Without all of any of these, quota could be handed out wrongly.
    essential: Vec<Watch>,
    dispensable: Dispensable,
    has_caught_up: bool,
}

impl Admitter {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        settings: Settings,
        mode: Mode,
        role: &'static str,
    ) -> anyhow::Result<Self> {
        let workloads = watch_kueue(setup, mode, WORKLOAD, |it: Box<Workload>| Input::Workload(Box::new((*it).into())));
        let mut essential = vec![
            watch_kueue(setup, mode, CLUSTER_QUEUE, Input::ClusterQueue),
            watch_kueue(setup, mode, LOCAL_QUEUE, Input::LocalQueue),
            watch(setup, RUNTIME_CLASS, Input::RuntimeClass),
            watch(setup, LIMIT_RANGE, Input::LimitRange),
            watch(setup, BUDGET, Input::Budget),
        ];
        let mut dispensable = Dispensable::default();
        match mode {
            // A job that cannot be seen would be reported as gone.
            Mode::Observe => essential.extend([watch_jobs::<Job>(setup), watch_jobs::<JobSet>(setup)]),
            Mode::Admit => {
                // The Jobs of a JobSet tell of its pods.
                if settings.integrates(JOB) || settings.integrates(JOB_SET) {
                    dispensable.add(JOB, watch_jobs::<Job>(setup));
                }
                if settings.integrates(JOB_SET) {
                    dispensable.add(JOB_SET, watch_jobs::<JobSet>(setup));
                }
                dispensable.add(POD, watch_pods(setup));
                setup.yield_to("Kueue", KUEUE_LEASE);
                essential.extend([
                    watch(setup, COHORT, Input::Cohort),
                    watch(setup, RESOURCE_FLAVOR, Input::Flavor),
                    watch(setup, ADMISSION_CHECK, Input::Check),
                    watch(setup, WORKLOAD_PRIORITY_CLASS, Input::WorkloadPriorityClass),
                    watch(setup, PRIORITY_CLASS, Input::PriorityClass),
                    watch(setup, NAMESPACE, Input::Namespace),
                ]);
            }
        }
        Ok(Self {
            engine: Engine::new(settings),
            metrics: (mode == Mode::Admit).then(|| Metrics::register(role)).transpose()?,
            ledger_metrics: LedgerMetrics::register()?,
            workloads,
            records: watch(setup, USAGE_RECORD, Input::UsageRecord),
            essential,
            dispensable,
            has_caught_up: false,
        })
    }

    /// Where Workloads cannot be stored, a job that berth suspended would never start.
    fn sees_essentials(&self) -> bool {
        self.workloads.is_following() && self.records.is_complete() && self.essential.iter().all(Watch::is_complete)
    }
}

fn watch_kueue<W: Object>(setup: &mut Setup<Message>, mode: Mode, kind: Kind, input: fn(Box<W>) -> Input) -> Watch {
    match mode {
        Mode::Admit => watch(setup, kind, input),
        Mode::Observe => {
            let source = Source { fallback: Some(OLDER_API_VERSION), ..Source::all(kind) };
            follow(setup, source, move |EitherVersion(object)| Some(input(Box::new(object))))
        }
    }
}

fn watch<W: Object>(setup: &mut Setup<Message>, kind: Kind, input: fn(Box<W>) -> Input) -> Watch {
    follow(setup, Source::all(kind), move |object| Some(input(Box::new(object))))
}

fn follow<W: Object>(
    setup: &mut Setup<Message>,
    source: Source,
    input: impl Fn(W) -> Option<Input> + Send + Sync + 'static,
) -> Watch {
    let kind = source.kind;
    setup.watch_all(
        source,
        move |decoded| decoded.map_or_else(|bad| Some(Input::Unreadable(kind, bad)), &input),
        move |update| match update {
            Update::Stored(input) => Message::Seen(input),
            Update::Removed(key, _) => Message::Seen(Input::Removed(kind, key)),
        },
    )
}

fn watch_jobs<J: JobKind>(setup: &mut Setup<Message>) -> Watch {
    watch(setup, J::KIND, |job: Box<J>| Input::Job(Box::new(JobRecord::of(&*job))))
}

fn watch_pods(setup: &mut Setup<Message>) -> Watch {
    let source = Source {
        label_selector: Some(PodRecord::LABEL_SELECTOR.into()),
        field_selector: Some(PodRecord::FIELD_SELECTOR.into()),
        ..Source::all(POD)
    };
    follow(setup, source, |pod: Pod| PodRecord::of(&pod).map(Input::Pod))
}

/// Submits actions for as long as `next` has any for a namespace with room.
fn submit_all(writer: &mut Writer<Message>, rank: Rank, mut next: impl FnMut(HasRoom) -> Option<Action>) {
    while let Some(action) = next(&|namespace| writer.has_room(rank, namespace)) {
        submit(writer, rank, action);
    }
}

fn submit(writer: &mut Writer<Message>, rank: Rank, Action { request, handle, effects }: Action) {
    writer.submit_for(rank, &handle.target.key.namespace.clone(), |api| async move {
        let (result, samples) = berth_quota::carry_out(&api, request, &handle, effects).await;
        Message::Ended(handle, result, samples)
    });
}

impl Controller for Admitter {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        self.engine.tick(now);
        match message {
            Message::Seen(input) => self.engine.receive(input),
            Message::Ended(handle, result, samples) => {
                self.metrics.iter_mut().for_each(|metrics| samples.iter().for_each(|sample| metrics.count(sample)));
                self.engine.settle(handle, result, now);
            }
        }
    }

    fn begin_term(&mut self) {
        self.has_caught_up = false;
        self.dispensable.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        if !self.sees_essentials() {
            self.engine.lose_sight();
            return None;
        }
        match self.dispensable.unseen_kinds(now) {
            Ok(kinds) => self.engine.set_unseen_kinds(kinds),
            Err(ListsAwaited { until }) => {
                self.engine.lose_sight();
                return Some(until);
            }
        }
        if !std::mem::replace(&mut self.has_caught_up, true) {
            tracing::info!("the view has caught up");
            self.engine.begin_term();
        }
        self.engine.keep_ledger(self.records.is_following(), now);
        let started = Instant::now();
        self.engine.catch_up(now);
        let took = started.elapsed();
        let engine = &mut self.engine;
        submit_all(writer, Rank::Ledger, |has_room| has_room(&Name::default()).then(|| engine.next_posting(now))?);
        submit_all(writer, Rank::Decision, |has_room| engine.next_decision(now, has_room));
        submit_all(writer, Rank::Report, |has_room| engine.next_report(now, has_room));
        submit_all(writer, Rank::Explanation, |has_room| engine.next_explanation(now, has_room));
        let mut observations = self.engine.take_observations();
        observations.events.drain(..).for_each(|event| writer.announce_once(event));
        self.ledger_metrics.observe(&observations, &self.engine);
        if let Some(metrics) = &mut self.metrics {
            metrics.observe(observations, took, self.engine.workloads_without_queue());
        }
        self.engine.next_time()
    }

    fn end_term(&mut self) {
        self.engine.end_term();
        self.ledger_metrics.clear();
        self.metrics.iter_mut().for_each(Metrics::clear);
    }

    fn wind_up(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> bool {
        if !self.has_caught_up || !self.sees_essentials() {
            return false;
        }
        let (postings, has_more) = self.engine.wind_up(now);
        postings.into_iter().for_each(|posting| submit(writer, Rank::Ledger, posting));
        has_more
    }
}
