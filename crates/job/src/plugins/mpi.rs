//! The `mpi` plugin, which gives the master its workers' hosts in `MPI_HOST`.

use super::arguments::FlagType::{Integer, Text};
use super::arguments::{Arguments, Flags};
use super::plugin::{Plugin, open_port};
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::{Containers, PodDraft};

pub(super) const FLAGS: Flags = &[("master", Text), ("worker", Text), ("port", Integer)];

#[derive(Debug)]
struct Mpi {
    master: String,
    worker: String,
    port: u16,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    let (master, worker) = (arguments.text("master", "master"), arguments.text("worker", "worker"));
    Ok(Box::new(Mpi { master, worker, port: arguments.port("port", 22)? }))
}

impl Plugin for Mpi {
    fn validate(&self, job_spec: &ResolvedSpec) -> Result<(), String> {
        job_spec.task(&self.master).map(drop).ok_or(format!("there is no master task named {:?}", self.master))
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        if pod.task.name == &*self.master {
            let Some(workers) = job_spec.task(&self.worker) else { return };
            pod.add_env(Containers::WithInit, &[("MPI_HOST", job_spec.hosts(workers).join(","))]);
        }
        pod.containers(Containers::WithInit).for_each(|container| open_port(container, "mpijob-port", self.port));
    }
}
