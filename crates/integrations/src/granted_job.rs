//! A job with no suspend field, as its own controller describes it.

use berth_api::Name;
use berth_api::meta::{Kind, Metadata};
use berth_api::pod::RawTemplate;
use berth_workload::conditions::FinishReason;

use crate::description::{Description, PodSetDescription, PodsStatus};
use crate::record::{ActiveJob, Control, GrantedTemplate, Intent, JobFinish, JobRecord, JobState};
use crate::topology_annotations::IndexLabels;

/// A job whose controller asks for a grant before it makes pods.
pub struct GrantedJob<'a> {
    pub metadata: &'a Metadata,
    pub pod_sets: Vec<GrantedPodSet<'a>>,
    /// The PriorityClass of the job as a whole, which outranks those of its pod templates.
    pub priority_class: Option<Name>,
    pub intent: Intent,
    pub pods: PodsStatus,
}

/// One pod set of a [`GrantedJob`].
pub struct GrantedPodSet<'a> {
    pub name: Name,
    /// Where the template lies in the job, as a JSON pointer.
    pub pointer: String,
    pub template: &'a RawTemplate,
    pub count: u32,
    /// The most pods that it can still have at one time.
    pub needed: u32,
    /// The label that numbers its pods from 0.
    pub index_label: &'static str,
}

impl GrantedJob<'_> {
    pub(crate) fn into_record(self, kind: Kind) -> JobRecord {
        let Self { metadata, pod_sets, priority_class, intent, pods } = self;
        let finished = |reason, message: &str| {
            JobState::Finished(JobFinish { reason, message: message.into(), time: None, leaves_pods_running: false })
        };
        let state = match intent {
            Intent::Finish { has_succeeded: true } => finished(FinishReason::Succeeded, "Its Job has completed"),
            Intent::Finish { has_succeeded: false } => finished(FinishReason::Failed, "Its Job has failed"),
            Intent::Run | Intent::Linger | Intent::Withdraw => {
                let template = |set: &GrantedPodSet| GrantedTemplate {
                    pointer: set.pointer.as_str().into(),
                    index_label: set.index_label,
                };
                let granted_templates = pod_sets.iter().map(template).collect();
                let describe =
                    |GrantedPodSet { name, pointer, template, count, needed, index_label }| PodSetDescription {
                        needed,
                        index_labels: Some(IndexLabels::of_pods(index_label)),
                        ..PodSetDescription::new(&name, pointer, Some(template.clone()), count)
                    };
                let pod_sets = pod_sets.into_iter().map(describe).collect();
                let description = Description { pod_sets, pods, priority_class, ..Description::default() };
                let active = ActiveJob::new(metadata, description, Control::Grant(intent));
                JobState::Active(Box::new(ActiveJob { prebuilt: None, granted_templates, ..active }))
            }
        };
        JobRecord { controller: None, state, ..JobRecord::unreadable(kind, metadata) }
    }
}
