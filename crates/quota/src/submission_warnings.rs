//! The warnings that `kubectl apply` prints for a job that is stored, but would wait for ever.

use berth_admission::QueueLimits;
use berth_api::cluster::PRIORITY_CLASS;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD_PRIORITY_CLASS};
use berth_api::meta::{Key, Kind, in_namespace};
use berth_integrations::Submission;
use berth_workload::pod_sets::PodSet;

use crate::admitter::Admitter;

/// The most LocalQueues that a warning offers in place of one that does not exist.
const MOST_QUEUES_NAMED: usize = 5;

/// One warning about a [`Submission`].
#[derive(Debug)]
pub struct SubmissionWarning {
    pub text: String,
    /// The object whose absence it reports. One file may create that just before the job, and so ahead of the watch.
    pub missing: Option<(Kind, Key)>,
}

impl Admitter {
    /// What is wrong with a submission, by what the engine has received. The engine need not lead.
    pub fn warnings_for(&mut self, submission: &Submission) -> Vec<SubmissionWarning> {
        let (waits, keeps_priority) = match submission.is_new {
            true => ("It will not start", "It will not start"),
            false => ("As changed, it cannot be admitted", "It keeps its priority"),
        };
        let classes = [
            (WORKLOAD_PRIORITY_CLASS, &submission.priority_class, keeps_priority),
            (PRIORITY_CLASS, &submission.pod_priority_class, "Its pods will be refused"),
        ];
        let environment = self.cluster.job_view().environment();
        let of_classes = classes.into_iter().filter_map(|(kind, name, effect)| {
            let name = name.as_ref().filter(|name| !environment.has_priority_class(kind, name))?;
            let text = format!("{effect}. {} {name} does not exist", kind.name);
            Some(SubmissionWarning { text, missing: Some((kind, Key::clusterwide(name))) })
        });
        let mut warnings: Vec<_> = of_classes.collect();
        let of_queue = submission.demand.as_ref().and_then(|(queue, pod_sets)| self.queue_warning(queue, pod_sets));
        warnings.extend(of_queue.map(|it| SubmissionWarning { text: format!("{waits}. {}", it.text), ..it }));
        warnings
    }

    fn queue_warning(&mut self, queue: &Key, pod_sets: &[PodSet]) -> Option<SubmissionWarning> {
        let (catalog, Key { namespace, name }) = (&self.cluster.catalog, queue);
        let Some(local_queue) = catalog.local_queues.get(queue) else {
            let mut others = in_namespace(&catalog.local_queues, namespace).map(|(key, _)| &*key.name);
            let named = others.by_ref().take(MOST_QUEUES_NAMED).collect::<Vec<_>>().join(", ");
            let named = if named.is_empty() { "none" } else { &named };
            let more = if others.next().is_some() { " and others" } else { "" };
            let text = format!("LocalQueue {name} does not exist. Namespace {namespace} has {named}{more}");
            return Some(SubmissionWarning { text, missing: Some((LOCAL_QUEUE, queue.clone())) });
        };
        let cluster_queue = Key::clusterwide(&local_queue.spec.as_ref().ok()?.cluster_queue);
        if !catalog.cluster_queues.contains_key(&cluster_queue) {
            let text = format!("LocalQueue {name} points at ClusterQueue {cluster_queue}, which does not exist");
            return Some(SubmissionWarning { text, missing: Some((CLUSTER_QUEUE, cluster_queue)) });
        }
        let limits = self.cluster.queue_limits.get_or_insert_with(|| QueueLimits::of(catalog));
        let refusal = limits.refusal(queue, pod_sets, catalog, self.admission.states().settings())?;
        Some(SubmissionWarning { text: refusal.to_string(), missing: None })
    }
}
