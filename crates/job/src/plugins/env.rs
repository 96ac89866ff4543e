//! The `env` plugin, which puts each pod's index in its environment.

use super::arguments::Arguments;
use super::plugin::Plugin;
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::{Containers, PodDraft};

#[derive(Debug)]
struct Env;

pub(super) fn read(_: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(Env))
}

impl Plugin for Env {
    fn edit_pod(&self, _: &ResolvedSpec, pod: &mut PodDraft) {
        pod.add_env(
            Containers::WithInit,
            &["VK_TASK_INDEX", "VC_TASK_INDEX"].map(|name| (name, pod.index.to_string())),
        );
    }
}
