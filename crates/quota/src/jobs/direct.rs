//! A job with no `suspend` field, whose own controller asks before it makes pods.

use berth_api::Name;
use berth_api::meta::Metadata;
use berth_api::pod::RawTemplate;
use berth_api::volcano::VOLCANO_JOB;

use super::{ActiveJob, Description, JobRecord, Part, PodsStatus, State};

pub struct GrantedJob<'a> {
    pub metadata: &'a Metadata,
    pub tasks: Vec<GrantedPodSet<'a>>,
    /// For the pods whose template names none.
    pub priority_class: Option<Name>,
    pub intent: Intent,
    pub pods: PodsStatus,
}

pub struct GrantedPodSet<'a> {
    pub name: Name,
    pub template: Option<&'a RawTemplate>,
    pub count: u32,
    /// The most pods that it can still have at one time.
    pub needed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Run,
    /// It keeps the Workload that it has, and gets no new one.
    Linger,
    /// It gives its quota back, and may ask again later.
    Withdraw,
    /// It has ended, and its pods are gone.
    Finish {
        has_succeeded: bool,
    },
}

impl From<GrantedJob<'_>> for JobRecord {
    fn from(GrantedJob { metadata, tasks, priority_class, intent, pods }: GrantedJob) -> Self {
        let part = |(position, GrantedPodSet { name, template, count, needed })| Part {
            name,
            pointer: format!("/spec/tasks/{position}/template"),
            template,
            count,
            min_count: None,
            needed,
        };
        let state = match intent {
            Intent::Finish { has_succeeded: true } => {
                State::Finished("Succeeded", "Its Job has completed".into(), None)
            }
            Intent::Finish { has_succeeded: false } => State::Finished("Failed", "Its Job has failed".into(), None),
            _ => {
                let description = Description {
                    is_suspended: false,
                    managed_by: None,
                    parts: tasks.into_iter().enumerate().map(part).collect(),
                    size_fields: &[],
                    is_template_locked: false,
                    pods,
                    flaw: None,
                };
                let live = ActiveJob::new(metadata, description);
                let pod_priority_class = priority_class.or(live.pod_priority_class.clone());
                State::Active(Box::new(ActiveJob { intent: Some(intent), pod_priority_class, prebuilt: None, ..live }))
            }
        };
        Self { state, controller: None, ..Self::unreadable(VOLCANO_JOB, metadata) }
    }
}
