//! The watches of berth-quota. Each turns an object into the engine's input as it arrives.

use berth_api::Document;
use berth_api::cluster::{LIMIT_RANGE, RUNTIME_CLASS};
use berth_api::frameworks::POD;
use berth_api::kueue::Workload;
use berth_api::kueue::conversion::{EitherVersion, OLDER_API_VERSION};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Kind, Object};
use berth_api::pod::Pod;
use berth_integrations::{JobKind, ManagedPod, PodRecord};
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
    setup.watch_all(
        source,
        |decoded| decoded.ok().and_then(|pod: Document| ManagedPod::of(&pod)).map(Box::new),
        |update| match update {
            Update::Stored(pod) => Message::Seen(Input::ManagedPod(pod)),
            Update::Removed(key, _) => Message::Seen(Input::ManagedPodRemoved(key)),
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
