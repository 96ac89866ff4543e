//! Job integrations: each job gets a Workload, and is started and stopped as that is admitted and evicted.
//!
//! This is the counterpart of Kueue's `jobframework`. It admits nothing, so it runs beside berth's admission and beside
//! Kueue's alike. [`registry`] lists the kinds of job.

#![forbid(unsafe_code)]

mod additions;
mod comparison;
mod deferred_write;
mod description;
mod dirty_set;
mod elastic;
mod endings;
mod environment;
mod gate_removal;
mod granted_job;
mod integrator;
mod job_edits;
mod job_index;
mod kinds;
mod pod_groups;
mod pods;
mod priority;
mod queueing_keys;
mod reconciler;
mod record;
pub mod registry;
mod review;
mod serving_sets;
mod settings;
mod spark_roles;
mod take_over;
mod topology_annotations;
mod training_runtimes;
mod ungater;
mod webhook;
mod workload_object;

pub use additions::{POD_SET_LABEL, PodSetInfo, SUCCESSOR_ANNOTATION, WORKLOAD_ANNOTATION};
pub use description::{JobKind, PodsStatus, SuspendField};
pub use dirty_set::DirtySet;
pub use environment::Environment;
pub use granted_job::{GrantedJob, GrantedPodSet};
pub use integrator::{Grant, Input, Integrator};
pub use job_index::{JobEntry, JobIndex};
pub use pod_groups::group::{Member, PodGroup};
pub use pod_groups::managed_pod::{GroupKey, ManagedPod, PodState};
pub use pods::PodRecord;
pub use queueing_keys::{PREBUILT_KEY, PRIORITY_CLASS_LABEL};
pub use reconciler::JobReconciler;
pub use reconciler::facts::JobFactsView;
pub use reconciler::pod_group::facts::{has_ended as has_group_ended, pods_ended_at};
pub use reconciler::pod_group::without_workload::{Obstacle, pod_obstacle};
pub use reconciler::view::{JobView, Owner};
pub use reconciler::without_workload::{MissingWorkload, missing_workload};
pub use reconciler::workload::WorkloadSteps;
pub use record::{ActiveJob, Intent, JobFinish, JobRecord, JobState};
pub use serving_sets::{PodWatch, SET_KINDS, ServingSets, SetPod, SetRecord, UngatedDeployment};
pub use settings::{JobSettings, all_namespaces_but};
pub use topology_annotations::{POD_INDEX_OFFSET_ANNOTATION, POD_SET_GROUP_ANNOTATION};
pub use training_runtimes::RuntimeRecord;
pub use ungater::Ungater;
pub use webhook::{Question, Submission, WebhookContext, WebhookDecision, WebhookRequest, webhooks_for_default_queues};
