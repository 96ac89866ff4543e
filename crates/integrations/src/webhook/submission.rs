//! What a request asks of a queue, for the warnings that its author gets.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::{DEPLOYMENT, POD, VOLCANO_JOB};
use berth_api::kueue::{DEFAULT_QUEUE, LOCAL_QUEUE};
use berth_api::meta::{Key, Kind};
use berth_api::pod::RawTemplate;
use berth_api::volcano::JobSpec;
use berth_core::ownership::ControllerRef;
use berth_workload::pod_sets::{PodSet, PodShape};
use serde_json::json;

use super::context::WebhookContext;
use super::request::WebhookRequest;
use crate::queueing_keys::QueueingKeys;
use crate::record::JobRecord;
use crate::registry;
use crate::review::Version;
use crate::serving_sets::pod_sets_of_group;

/// The parts of a new or changed job that may be mistaken. Each is `None` unless the request sets or changes it.
#[derive(Debug)]
pub struct Submission {
    pub is_new: bool,
    /// Its LocalQueue, and the pod sets that it needs at one time. Those are empty if they cannot be told from the job.
    pub demand: Option<(Key, Arc<[PodSet]>)>,
    pub priority_class: Option<Name>,
    pub pod_priority_class: Option<Name>,
}

/// What one version of a job asks for.
#[derive(Default)]
struct Wishes {
    queue: Option<Name>,
    pod_sets: Arc<[PodSet]>,
    priority_class: Option<Name>,
    pod_priority_class: Option<Name>,
}

impl WebhookRequest<'_> {
    /// What an allowed request submits, given the context of its decision. `None` for work that is not queued by itself,
    /// and for work that a controller makes, since no person would read the warnings.
    pub fn submission(&self, context: &WebhookContext) -> Option<Submission> {
        let (metadata, namespace) = (self.new.metadata(), &self.request.namespace);
        let granted = self.is_of_granted_kind().then_some(VOLCANO_JOB);
        let kind = self.kind.filter(|kind| self.settings.queues(kind)).or(granted)?;
        let is_from_person = !context.is_from_berth && ControllerRef::of(metadata).is_none();
        let is_queued_here =
            !context.is_standing_down && (granted.is_some() || self.is_in_managed_namespace(context).ok()?);
        if !is_from_person || !is_queued_here || metadata.is_deleting() {
            return None;
        }
        let new = Wishes::of(kind, &self.new)?;
        let old = self.old.as_ref().and_then(|old| Wishes::of(kind, old)).unwrap_or_default();
        let default_queue = context.objects.get(&(LOCAL_QUEUE, Key::new(namespace, DEFAULT_QUEUE)));
        let has_default = self.settings.manages_unlabelled_jobs || default_queue.is_some_and(Option::is_some);
        let is_changed = new.queue != old.queue || new.pod_sets != old.pod_sets || self.old.is_none();
        let queue = new.queue.or_else(|| (has_default && self.old.is_none()).then(|| DEFAULT_QUEUE.into()))?;
        Some(Submission {
            is_new: self.old.is_none(),
            demand: is_changed.then(|| (Key::new(namespace, &queue), new.pod_sets)),
            priority_class: new.priority_class.filter(|class| Some(class) != old.priority_class.as_ref()),
            pod_priority_class: new.pod_priority_class.filter(|class| Some(class) != old.pod_priority_class.as_ref()),
        })
    }
}

impl Wishes {
    /// `None` for a job that has finished, cannot be read, or brings a Workload of its own.
    fn of(kind: Kind, job: &Version) -> Option<Self> {
        let (keys, document) = (QueueingKeys(job.metadata()), &job.document);
        let (pod_sets, pod_priority_class) = match kind {
            _ if keys.prebuilt().is_some() => return None,
            // Each of these pods may be admitted alone. The other pods of a group are not known yet.
            POD => one_pod(serde_json::from_str(&json!({"spec": job.object["spec"]}).to_string()).ok()?)?,
            DEPLOYMENT => one_pod(document.get(".spec.template").ok()??)?,
            VOLCANO_JOB => {
                let JobSpec { tasks, priority_class_name, .. } = document.or_default(".spec").ok()?;
                let pod_sets = tasks.iter().map(|task| pod_set(&task.name, task.replicas, task.template.as_ref()));
                (pod_sets.collect(), Some(priority_class_name).filter(|name| !name.is_empty()))
            }
            _ if let Some(job_kind) = registry::job_kind(kind) => {
                let record = JobRecord::read(job_kind, document).ok().filter(|record| !record.is_exempt())?;
                let active = record.active()?;
                let pod_sets = if active.runtime.is_some() { Arc::default() } else { active.pod_sets.clone() };
                (pod_sets, active.pod_priority_class.clone())
            }
            _ => pod_sets_of_group(kind, document)?,
        };
        Some(Self { queue: keys.queue(), pod_sets, priority_class: keys.priority_class(), pod_priority_class })
    }
}

/// The pod sets and the PriorityClass of a single pod.
fn one_pod(template: RawTemplate) -> Option<(Arc<[PodSet]>, Option<Name>)> {
    let class = template.parse().ok()?.spec.priority_class_name.filter(|name| !name.is_empty());
    Some(([pod_set("main", 1, Some(&template))].into(), class))
}

fn pod_set(name: &str, count: u32, template: Option<&RawTemplate>) -> PodSet {
    let shape = PodShape::read(template).map(|(_, shape)| shape);
    PodSet { name: name.into(), count, min_count: None, shape, topology: Ok(None) }
}
