//! The `ray` plugin, which starts a Ray head and workers in the pods, and gives the head a Service.

use berth_api::cluster::SERVICE;
use berth_core::json::object;
use serde_json::json;

use super::arguments::FlagType::{Integer, Text};
use super::arguments::{Arguments, Flags};
use super::plugin::{Plugin, PluginObject, open_port, pod_selector};
use crate::job_spec::ResolvedSpec;
use crate::names;
use crate::pod_draft::{Containers, PodDraft};

pub(super) const FLAGS: Flags = &[
    ("head", Text),
    ("headContainer", Text),
    ("worker", Text),
    ("workerContainer", Text),
    ("port", Integer),
    ("dashboardPort", Integer),
    ("clientPort", Integer),
];

#[derive(Debug)]
struct Ray {
    /// The names of the head's task and container. `worker` has the same for the workers.
    head: (String, String),
    worker: (String, String),
    ports: [(&'static str, u16); 3],
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(Ray {
        head: (arguments.text("head", "head"), arguments.text("headContainer", "head")),
        worker: (arguments.text("worker", "worker"), arguments.text("workerContainer", "worker")),
        ports: [
            ("gcs", arguments.port("port", 6379)?),
            ("dashboard", arguments.port("dashboardPort", 8265)?),
            ("client-server", arguments.port("clientPort", 10001)?),
        ],
    }))
}

fn service_name(job_spec: &ResolvedSpec) -> String {
    format!("{}-head-svc", job_spec.name)
}

impl Plugin for Ray {
    fn validate(&self, job_spec: &ResolvedSpec) -> Result<(), String> {
        job_spec.task(&self.head.0).ok_or(format!("there is no head task named {:?}", self.head.0))?;
        let name = service_name(job_spec);
        names::is_dns_label(&name).then_some(()).ok_or(format!("the Service name {name} is longer than 63 characters"))
    }

    fn objects(&self, job_spec: &ResolvedSpec, namespace: &str) -> Vec<PluginObject> {
        let mut selector = pod_selector(job_spec, namespace);
        object(&mut selector, &[]).insert(names::TASK.into(), json!(self.head.0));
        let ports =
            self.ports.map(|(name, port)| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"}));
        let body = json!({"spec": {"selector": selector, "ports": ports}});
        vec![PluginObject { kind: SERVICE, name: service_name(job_spec), body }]
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        let Some(head) = job_spec.task(&self.head.0) else { return };
        let (task, [gcs, dashboard, client]) = (pod.task, self.ports.map(|(_, port)| port));
        for container in pod.containers(Containers::Regular) {
            let is = |(of_task, name): &(String, String)| task.name == &**of_task && container["name"] == **name;
            let options = if is(&self.head) {
                self.ports.into_iter().for_each(|(name, port)| open_port(container, name, port));
                format!(
                    "--head --block --dashboard-host=0.0.0.0 --port={gcs} --dashboard-port={dashboard} --ray-client-server-port={client}"
                )
            } else if is(&self.worker) {
                format!("--block --address={}:{gcs}", job_spec.host(head, 0))
            } else {
                continue;
            };
            object(container, &[]).insert("command".into(), json!(["sh", "-c", format!("ray start {options}")]));
        }
    }
}
