//! The `svc` plugin, which gives each pod a DNS name, and the lists of all the Job's hosts.

use berth_api::cluster::{CONFIG_MAP, NETWORK_POLICY, SERVICE};
use berth_core::json::append;
use serde_json::{Map, json};

use super::arguments::FlagType::Switch;
use super::arguments::{Arguments, Flags};
use super::plugin::{Plugin, PluginObject, pod_selector};
use crate::job_spec::{ResolvedSpec, Task};
use crate::names;
use crate::pod_draft::{Containers, PodDraft};

pub(super) const FLAGS: Flags = &[("publish-not-ready-addresses", Switch), ("disable-network-policy", Switch)];

#[derive(Debug)]
struct Svc {
    publishes_unready: bool,
    has_no_network_policy: bool,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(Svc {
        publishes_unready: arguments.switch("publish-not-ready-addresses"),
        has_no_network_policy: arguments.switch("disable-network-policy"),
    }))
}

fn variables(task: &Task) -> [String; 2] {
    ["HOSTS", "NUM"].map(|what| format!("VC_{}_{what}", task.name.replace('-', "_").to_uppercase()))
}

impl Plugin for Svc {
    fn validate(&self, job_spec: &ResolvedSpec) -> Result<(), String> {
        let is_usable =
            names::is_dns_label(&job_spec.name) && job_spec.name.starts_with(|first: char| first.is_ascii_lowercase());
        is_usable
            .then_some(())
            .ok_or("the Job's name is used for a Service, so it must be a DNS label that starts with a letter".into())
    }

    fn objects(&self, job_spec: &ResolvedSpec, namespace: &str) -> Vec<PluginObject> {
        let mut data = Map::new();
        for task in &job_spec.tasks {
            let (hosts, [list, count]) = (job_spec.hosts(task), variables(task));
            let file = format!("{}.host", task.name.replace('-', "_"));
            data.extend(
                [(file, hosts.join("\n")), (list, hosts.join(",")), (count, hosts.len().to_string())]
                    .map(|(key, text)| (key, text.into())),
            );
        }
        let selector = pod_selector(job_spec, namespace);
        let service =
            json!({"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": self.publishes_unready});
        let own_pods = json!({"matchLabels": selector});
        let policy = json!({"podSelector": own_pods, "ingress": [{"from": [{"podSelector": own_pods}]}], "policyTypes": ["Ingress"]});
        let object = |kind, name, body| PluginObject { kind, name, body };
        let mut objects = vec![
            object(CONFIG_MAP, format!("{}-svc", job_spec.name), json!({"data": data})),
            object(SERVICE, job_spec.name.clone(), json!({"spec": service})),
        ];
        objects.extend(
            (!self.has_no_network_policy)
                .then(|| object(NETWORK_POLICY, job_spec.name.clone(), json!({"spec": policy}))),
        );
        objects
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        pod.set_default("hostname", &names::pod(&job_spec.name, &pod.task.name, pod.index));
        pod.set_default("subdomain", &job_spec.name);
        let (source, volume) = (format!("{}-svc", job_spec.name), names::volume(&job_spec.name, "svc"));
        let variable = |name| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": source, "key": name}}});
        let all: Vec<_> = job_spec.tasks.iter().flat_map(variables).map(variable).collect();
        pod.containers(Containers::WithInit).for_each(|container| append(container, "env", all.clone()));
        append(&mut pod.spec, "volumes", [json!({"name": volume, "configMap": {"name": source}})]);
        pod.add_mount(Containers::WithInit, &json!({"name": volume, "mountPath": "/etc/volcano"}));
    }
}
