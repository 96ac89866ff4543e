//! Keeps the counts of an elastic RayJob or RayService in line with its RayCluster, which Ray's autoscaler resizes.

use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::meta::{Key, Kind};
use berth_core::ownership::ControllerRef;
use berth_core::write::Change;
use berth_workload::action::{Effects, Step};
use berth_workload::pod_sets::PodSet;
use serde_json::{Value, json};

use crate::elastic::job::ElasticJob;
use crate::job_index::{JobIndex, UnfinishedJob};
use crate::record::JobState;

impl JobIndex {
    /// Takes in that a job has changed or gone, which concerns its `controller` if the job is a RayCluster.
    pub(in crate::reconciler) fn follow_ray_cluster(&mut self, kind: Kind, controller: Option<&ControllerRef>) {
        let parent = controller.filter(|_| kind == RAY_CLUSTER).and_then(|it| self.controlling(it));
        if let Some((kind, key)) = parent.map(|parent| (parent.record.kind, parent.record.revision.key.clone())) {
            self.take_cluster_counts(kind, &key);
        }
    }

    /// Gives an elastic RayJob or RayService the counts of the cluster that runs under it, or else its own.
    pub(in crate::reconciler) fn take_cluster_counts(&mut self, kind: Kind, key: &Key) {
        let Some(job) = self.job(kind, key).filter(|_| [RAY_JOB, RAY_SERVICE].contains(&kind)) else { return };
        let Some((active, elastic)) = job.record.active().and_then(|it| Some((it, it.elastic.as_deref()?))) else {
            return;
        };
        let children = self.children_of(&job.record.revision).filter(|(kind, _)| *kind == RAY_CLUSTER);
        let clusters = children.filter_map(|(kind, key)| self.job(kind, key)?.record.active());
        // The second cluster of a RayService has a chain of its own.
        let cluster = clusters
            .filter(|it| it.elastic.as_ref().is_some_and(|it| it.chain.is_some() && it.chain == elastic.chain))
            .filter(|_| !active.is_suspended)
            .min_by_key(|it| (it.deleted_at.is_some(), it.created_at));
        let resized = |(set, own_count): (&PodSet, &u32)| {
            let scaled = cluster
                .filter(|_| elastic.is_autoscaled)
                .and_then(|it| it.pod_sets.iter().find(|it| it.name == set.name));
            PodSet { count: scaled.map_or(*own_count, |scaled| scaled.count), ..set.clone() }
        };
        let pod_sets = active.pod_sets.iter().zip(&elastic.own_counts).map(resized).collect();
        let generation = cluster.map(|cluster| cluster.generation);
        if let Some(JobState::Active(active)) = self.job_mut(kind, key).map(|job| &mut job.record.state) {
            active.pod_sets = pod_sets;
            active.elastic.iter_mut().for_each(|elastic| elastic.cluster_generation = generation);
        }
    }
}

/// The write that notes a cluster's generation and counts on its RayJob or RayService, where Kueue has them too.
pub(super) fn note_cluster(job: UnfinishedJob) -> Option<Step> {
    let elastic = job.active.elastic.as_ref().filter(|_| job.active.deleted_at.is_none())?;
    let generation = elastic.cluster_generation?.to_string();
    let counts: Value = job.active.pod_sets.iter().map(|set| json!({"name": set.name, "count": set.count})).collect();
    let [noted_generation, noted_counts] = &elastic.cluster_notes;
    let noted_counts = noted_counts.as_ref().and_then(|text| serde_json::from_str::<Value>(text).ok());
    if noted_generation.as_ref() == Some(&generation) && noted_counts.as_ref() == Some(&counts) {
        return None;
    }
    let [generation_key, counts_key] = ElasticJob::CLUSTER_NOTES;
    let annotations = json!({generation_key: generation, counts_key: counts.to_string()});
    Some(job.write(Change::Merge(json!({"metadata": {"annotations": annotations}})), Effects::default()))
}
