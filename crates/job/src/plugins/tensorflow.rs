//! The `tensorflow` plugin, which describes the cluster to each pod in `TF_CONFIG`.

use serde_json::{Map, Value, json};

use super::arguments::FlagType::{Integer, Text};
use super::arguments::{Arguments, Flags};
use super::plugin::Plugin;
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::{Containers, PodDraft};

pub(super) const FLAGS: Flags =
    &[("chief", Text), ("worker", Text), ("ps", Text), ("evaluator", Text), ("port", Integer)];

#[derive(Debug)]
struct Tensorflow {
    /// Each role with the name of its task.
    roles: [(&'static str, String); 4],
    port: u16,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    let roles = ["chief", "worker", "ps", "evaluator"].map(|role| (role, arguments.text(role, role)));
    Ok(Box::new(Tensorflow { roles, port: arguments.port("port", 2222)? }))
}

impl Plugin for Tensorflow {
    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        if job_spec.tasks.len() == 1 && job_spec.total() == 1 {
            return;
        }
        let members = |(role, name): &(&str, String)| {
            let task = job_spec.task(name).filter(|task| task.replicas > 0)?;
            let hosts = (0..task.replicas).map(|index| format!("{}:{}", job_spec.host(task, index), self.port));
            Some(((*role).to_owned(), hosts.collect::<Value>()))
        };
        let cluster: Map<_, _> = self.roles.iter().filter_map(members).collect();
        let role =
            self.roles.iter().find(|(_, name)| pod.task.name == &**name).map_or(&*pod.task.name, |(role, _)| role);
        let config = json!({"cluster": cluster, "task": {"type": role, "index": pod.index}});
        pod.add_env(Containers::Regular, &[("TF_CONFIG", config.to_string())]);
    }
}
