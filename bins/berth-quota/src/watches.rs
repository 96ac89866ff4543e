//! The watches of berth-quota. Each turns an object into the engine's input as it arrives.

use berth_api::Document;
use berth_api::cluster::{LIMIT_RANGE, RUNTIME_CLASS};
use berth_api::frameworks::{DEPLOYMENT, POD};
use berth_api::kueue::conversion::{EitherVersion, OLDER_API_VERSION};
use berth_api::kueue::{QUEUE_NAME_LABEL, Workload};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Key, Kind, MetadataOnly, Object};
use berth_api::pod::Pod;
use berth_integrations::{JobKind, JobRecord, ManagedPod, PodRecord, SetPod, SetRecord, UngatedDeployment};
use berth_quota_rules::Input;
use berth_runtime::{Setup, Source, Update, Watch};

use crate::message::Message;

/// The watches without which an engine does nothing, since it could hand out or count quota wrongly.
pub(crate) struct EssentialWatches {
    workloads: Watch,
    usage_records: Watch,
    others: Vec<Watch>,
}

impl EssentialWatches {
    /// Adds the watches that both engines need to those that are given.
    pub(crate) fn new(setup: &mut Setup<Message>, workloads: Watch, mut others: Vec<Watch>) -> Self {
        others.extend([
            watch(setup, RUNTIME_CLASS, Input::RuntimeClass),
            watch(setup, LIMIT_RANGE, Input::LimitRange),
            watch(setup, BUDGET, Input::Budget),
        ]);
        Self { workloads, usage_records: watch(setup, USAGE_RECORD, Input::UsageRecord), others }
    }

    /// Whether every watch is complete, and the API server serves Workloads. Without Workloads, a job that berth
    /// suspended would never start.
    pub(crate) fn are_complete(&self) -> bool {
        self.workloads.is_following() && self.usage_records.is_complete() && self.others.iter().all(Watch::is_complete)
    }

    pub(crate) fn serves_usage_records(&self) -> bool {
        self.usage_records.is_following()
    }
}

pub(crate) fn workload_input(workload: Box<Workload>) -> Input {
    Input::Workload(Box::new((*workload).into()))
}

/// Watches every object of a kind.
pub(crate) fn watch<W: Object>(setup: &mut Setup<Message>, kind: Kind, input: fn(Box<W>) -> Input) -> Watch {
    follow(setup, Source::all(kind), move |object| Some(input(Box::new(object))))
}

/// Watches a kind of Kueue's in v1beta2, or in v1beta1 where an older Kueue serves only that.
pub(crate) fn watch_either_version<W: Object>(
    setup: &mut Setup<Message>,
    kind: Kind,
    input: fn(Box<W>) -> Input,
) -> Watch {
    let source = Source { fallback: Some(OLDER_API_VERSION), ..Source::all(kind) };
    follow(setup, source, move |EitherVersion(object)| Some(input(Box::new(object))))
}

pub(crate) fn watch_jobs(setup: &mut Setup<Message>, job_kind: &'static JobKind) -> Watch {
    follow(setup, Source::all(job_kind.kind), move |job: Document| Some(Input::of_job(job_kind, job)))
}

/// Watches the jobs of a kind that another program queues, for their labels and owners.
pub(crate) fn watch_external_jobs(setup: &mut Setup<Message>, kind: Kind) -> Watch {
    let record = move |job: MetadataOnly| JobRecord::unreadable(kind, &job.metadata);
    follow(setup, Source::all(kind), move |job| Some(Input::Job(Box::new(record(job)))))
}

pub(crate) fn watch_training_runtimes(setup: &mut Setup<Message>, kind: Kind) -> Watch {
    follow(setup, Source::all(kind), move |runtime: Document| Some(Input::of_training_runtime(kind, &runtime)))
}

/// Watches the pods of started jobs, until they end.
pub(crate) fn watch_pods(setup: &mut Setup<Message>) -> Watch {
    let source = Source {
        label_selector: Some(PodRecord::LABEL_SELECTOR.into()),
        field_selector: Some(PodRecord::FIELD_SELECTOR.into()),
        ..Source::all(POD)
    };
    follow(setup, source, |pod: Pod| PodRecord::of(&pod).map(Input::Pod))
}

/// Watches the pods that are queued by their gates, until they have ended and lost their finalizer.
pub(crate) fn watch_managed_pods(setup: &mut Setup<Message>) -> Watch {
    let source = Source { label_selector: Some(ManagedPod::LABEL_SELECTOR.into()), ..Source::all(POD) };
    let is_kept = |input: &Input| matches!(input, Input::ManagedPod(..));
    follow_pods(setup, source, move |pod| Some(Input::of_managed_pod(pod)).filter(is_kept), Input::ManagedPodRemoved)
}

/// Watches the gated pods of StatefulSets and LeaderWorkerSets, until they are labelled as managed.
pub(crate) fn watch_unplaced_pods(setup: &mut Setup<Message>) -> Watch {
    let source = Source {
        label_selector: Some(SetPod::UNPLACED_LABEL_SELECTOR.into()),
        field_selector: Some(SetPod::UNPLACED_FIELD_SELECTOR.into()),
        ..Source::all(POD)
    };
    follow_pods(setup, source, |pod| SetPod::read(pod).map(Box::new).map(Input::UnplacedPod), Input::UnplacedPodRemoved)
}

/// Watches the StatefulSets or the LeaderWorkerSets that are queued.
pub(crate) fn watch_sets(setup: &mut Setup<Message>, kind: Kind) -> Watch {
    follow(setup, Source::all(kind), move |set: Document| SetRecord::read(kind, &set).map(Box::new).map(Input::Set))
}

/// Watches the Deployments that name a queue, for those whose pods are not gated.
pub(crate) fn watch_deployments(setup: &mut Setup<Message>) -> Watch {
    let source = Source { label_selector: Some(QUEUE_NAME_LABEL.into()), ..Source::all(DEPLOYMENT) };
    follow(setup, source, |it: Document| UngatedDeployment::read(&it).map(Input::UngatedDeployment))
}

/// Like [`follow`], for a further watch of pods, whose removals must be told apart from those of the others.
fn follow_pods(
    setup: &mut Setup<Message>,
    source: Source,
    input: impl Fn(&Document) -> Option<Input> + Send + Sync + 'static,
    removal: fn(Key) -> Input,
) -> Watch {
    setup.watch_all(
        source,
        move |decoded| input(&decoded.ok()?),
        move |update| match update {
            Update::Stored(input) => Message::Seen(input),
            Update::Removed(key, _) => Message::Seen(removal(key)),
        },
    )
}

/// Starts a watch whose objects reach the controller as inputs. An object for which `input` gives `None` counts as
/// removed.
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
