//! What the watches and the writer tell a controller.

use berth_api::kueue::visibility::PendingWorkload;
use berth_api::meta::{Key, Kind};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::view::View;
use berth_integrations::Submission;
use berth_provisioning::{TaskResult, WatchedChange};
use berth_quota_rules::outside::PodUse;
use berth_quota_rules::{ClusterCopy, Input, NoQueue, PendingQuery, SubmissionWarning};
use berth_runtime::Update;
use berth_workload::action::{Sample, Subject};
use tokio::sync::oneshot;

/// A message to the controller's loop.
pub(crate) enum Message {
    /// A watch has seen an object change or go.
    Seen(Input),
    /// An action has ended. It has samples only if its write was stored.
    Completed(WriteHandle, ActionResult, Vec<Sample>),
    /// A watch for work outside quota has news. The number is that of the survey which started the watch.
    Outside(u64, OutsideChange),
    /// The watch of ResourceSlices has news. The number is that of the watch.
    Slices(u64, SliceChange),
    /// The watch of nodes or of bound pods has news. The number is that of their pair.
    Nodes(u64, NodeChange),
    /// The webhook wants the warnings about a job. It gets no reply while the watches are incomplete.
    Submitted(Box<Submission>, oneshot::Sender<Vec<SubmissionWarning>>),
    /// The controller for ProvisioningRequests has news. The number is that of the run of its watches.
    Provisioning(u64, Box<ProvisioningNews>),
    Visibility(Box<VisibilityQuestion>),
    /// The tenant API needs a copy of the records. It is dropped unanswered while the watches are incomplete.
    CopyWanted(oneshot::Sender<Box<ClusterCopy>>),
    /// No tenant has asked for a while, so a standby can stop the watches that it started for them.
    TenantsGone,
}

/// A question of the visibility API. It is dropped unanswered while the watches are incomplete.
pub(crate) struct VisibilityQuestion {
    pub query: PendingQuery,
    pub reply: oneshot::Sender<Result<Vec<PendingWorkload>, NoQueue>>,
}

/// What the watches and the tasks of the controller for ProvisioningRequests deliver.
pub(crate) enum ProvisioningNews {
    Seen(WatchedChange),
    View(Kind, View),
    Ended(Subject, TaskResult),
}

/// What the watches of nodes and of bound pods deliver.
pub(crate) enum NodeChange {
    Seen(Input),
    NodeView(View),
    PodView(View),
}

/// What the watch of ResourceSlices delivers.
pub(crate) enum SliceChange {
    Seen(Input),
    View(View),
}

/// What the watches for work outside quota deliver.
pub(crate) enum OutsideChange {
    Pod(Update<Box<PodUse>>),
    PodView(View),
    UnmanagedNamespace(Update<Key>),
    NamespaceView(View),
}
