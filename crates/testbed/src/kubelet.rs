//! A simulated kubelet that runs the pods of an installed chart as local processes, each on its own loopback address.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::client::{collection_of, text};
use crate::objects::{is_true, now};
use crate::replica::http_get;
use crate::service::{Endpoint, Service};
use crate::{Cluster, Process, container};

/// The label of berth's own pods, which the simulated nodes leave to this kubelet.
pub(crate) const OWN_PODS: (&str, &str) = ("app.kubernetes.io/part-of", "berth");

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    service: Service,
    /// The running pods, by UID.
    running: BTreeMap<String, RunningPod>,
}

struct RunningPod {
    process: Process,
    address: Ipv4Addr,
    endpoint: Option<Endpoint>,
    deleted_at: Option<Instant>,
    is_terminated: bool,
}

impl<'a> Kubelet<'a> {
    pub fn new(cluster: &'a Cluster, namespace: &'a str) -> Result<Self> {
        Ok(Self { cluster, namespace, service: Service::start()?, running: BTreeMap::new() })
    }

    /// The URL that stands in for the webhook's Service.
    pub fn webhook_origin(&self) -> &str {
        self.service.origin()
    }

    /// Starts, probes or stops each pod, as its state requires. It fails if a process exits by itself, or fails its
    /// liveness probe once ready.
    pub fn sync(&mut self) -> Result<()> {
        for pod in self
            .cluster
            .admin
            .list("v1", "Pod", self.namespace)?
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string())
        {
            let (uid, name) = (text(&pod["metadata"]["uid"]), text(&pod["metadata"]["name"]));
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.stop(pod).with_context(|| format!("stopping {name}"))?;
            } else if self.running.contains_key(uid) {
                self.probe(pod).with_context(|| format!("probing {name}"))?;
            } else {
                let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
                let mut command =
                    container::command(self.cluster, self.namespace, &pod["spec"], |port| format!("{address}:{port}"))?;
                let kubeconfig =
                    self.cluster.account_kubeconfig(name, self.namespace, text(&pod["spec"]["serviceAccountName"]))?;
                command.env("KUBECONFIG", kubeconfig);
                let process = self.cluster.spawn(name, command)?;
                self.running.insert(
                    uid.to_owned(),
                    RunningPod { process, address, endpoint: None, deleted_at: None, is_terminated: false },
                );
            }
        }
        Ok(())
    }

    fn probe(&mut self, pod: &Value) -> Result<()> {
        let running = self.running.get_mut(text(&pod["metadata"]["uid"])).context("it does not run")?;
        running.process.ensure_running()?;
        let container = &pod["spec"]["containers"][0];
        let passes = |probe: &str| {
            let call = &container[probe]["httpGet"];
            let address = SocketAddr::from((running.address, port(container, &call["port"])?));
            Ok::<_, anyhow::Error>(
                http_get(&address.to_string(), text(&call["path"])).is_ok_and(|(code, _)| code == 200),
            )
        };
        if is_true(pod, "Ready") {
            ensure!(passes("livenessProbe")?, "it fails its liveness probe");
            return Ok(());
        }
        if !passes("readinessProbe")? {
            return Ok(());
        }
        for service in self.cluster.admin.list("v1", "Service", self.namespace)? {
            let mut selector = service["spec"]["selector"].as_object().into_iter().flatten();
            if selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value) {
                for exposed in service["spec"]["ports"].as_array().into_iter().flatten().filter(|it| it["port"] == 443)
                {
                    running.endpoint = Some(self.service.add(format!(
                        "{}:{}",
                        running.address,
                        port(container, &exposed["targetPort"])?
                    )));
                }
            }
        }
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now(0)});
        let status = json!({"phase": "Running", "podIP": running.address, "podIPs": [{"ip": running.address}], "conditions": [ready]});
        self.cluster.admin.handle(pod).patch_status(status).map(drop)
    }

    fn stop(&mut self, pod: &Value) -> Result<()> {
        let uid = text(&pod["metadata"]["uid"]);
        if let Some(running) = self.running.get_mut(uid) {
            running.endpoint = None;
            let pause = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap_or(0);
            if running.deleted_at.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(pause) {
                return Ok(());
            }
            if !std::mem::replace(&mut running.is_terminated, true) {
                running.process.ask_to_end()?;
            }
            if running.process.ensure_running().is_ok() {
                return Ok(());
            }
            self.running.remove(uid);
        }
        let path = format!("{}/{}", collection_of(pod), text(&pod["metadata"]["name"]));
        crate::runtime()?
            .block_on(self.cluster.admin.exchange(Method::DELETE, &path, &json!({"gracePeriodSeconds": 0})))
            .map(drop)
    }
}

fn port(container: &Value, name: &Value) -> Result<u16> {
    let found = container["ports"].as_array().into_iter().flatten().find(|port| port["name"] == *name);
    Ok(found
        .and_then(|port| port["containerPort"].as_u64())
        .with_context(|| format!("it has no port {name}"))?
        .try_into()?)
}
