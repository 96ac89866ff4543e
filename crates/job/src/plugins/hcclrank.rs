//! The `hcclrank` plugin, which annotates each pod with its rank for HCCL, the collective library of Ascend NPUs.

use berth_core::json::items;

use super::arguments::FlagType::Text;
use super::arguments::{Arguments, Flags};
use super::plugin::Plugin;
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::PodDraft;

const RANK_ANNOTATION: &str = "hccl/rankIndex";

pub(super) const FLAGS: Flags = &[("master", Text), ("worker", Text)];

#[derive(Debug)]
struct HcclRank {
    master: String,
    worker: String,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(HcclRank { master: arguments.text("master", "master"), worker: arguments.text("worker", "worker") }))
}

impl HcclRank {
    /// The rank that a pod has by its task and index: the masters come first, and the workers follow.
    fn rank_by_index(&self, job_spec: &ResolvedSpec, pod: &PodDraft) -> Option<u32> {
        if pod.task.name == &*self.master {
            return Some(pod.index);
        }
        let masters = job_spec.task(&self.master).map_or(0, |task| task.replicas);
        (pod.task.name == &*self.worker).then_some(masters + pod.index)
    }
}

/// The value of the first variable `RANK` in a pod's regular containers, unless that is empty.
fn rank_in_environment(pod: &PodDraft) -> Option<String> {
    let mut variables = items(&pod.spec["containers"]).iter().flat_map(|container| items(&container["env"]));
    let variable = variables.find(|variable| variable["name"] == "RANK")?;
    variable["value"].as_str().filter(|rank| !rank.is_empty()).map(str::to_owned)
}

impl Plugin for HcclRank {
    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        let rank = rank_in_environment(pod).or_else(|| Some(self.rank_by_index(job_spec, pod)?.to_string()));
        if let Some(rank) = rank {
            pod.set_default_annotation(RANK_ANNOTATION, &rank);
        }
    }
}
