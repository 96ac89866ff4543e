//! The `pytorch` plugin, which sets the environment variables that torch.distributed reads.

use berth_core::json::{append, items};
use serde_json::json;

use super::arguments::FlagType::{Integer, Switch, Text};
use super::arguments::{Arguments, Flags};
use super::plugin::{Plugin, open_port};
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::{Containers, PodDraft};

const WAITER: &str = "wait-for-master";
/// The script of the init container that waits for the master. Its arguments are the host, the port and the seconds to
/// wait.
const WAIT_SCRIPT: &str = r#"deadline=$(($(date +%s) + $3))
while ! nc -z "$1" "$2" 2>/dev/null && ! (: > "/dev/tcp/$1/$2") 2>/dev/null; do
  [ "$(date +%s)" -lt "$deadline" ] || { echo "$1:$2 did not answer within $3 s"; exit 1; }
  sleep 2
done"#;

pub(super) const FLAGS: Flags = &[
    ("master", Text),
    ("worker", Text),
    ("port", Integer),
    ("wait-master-enabled", Switch),
    ("wait-master-timeout", Integer),
    ("wait-master-image", Text),
];

#[derive(Debug)]
struct Pytorch {
    master: String,
    worker: String,
    port: u16,
    waits_for_master: bool,
    wait_seconds: i64,
    wait_image: String,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(Pytorch {
        master: arguments.text("master", "master"),
        worker: arguments.text("worker", "worker"),
        port: arguments.port("port", 23456)?,
        waits_for_master: arguments.switch("wait-master-enabled"),
        wait_seconds: arguments.integer("wait-master-timeout", 300),
        wait_image: arguments.text("wait-master-image", "busybox:1.36.1"),
    }))
}

impl Plugin for Pytorch {
    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        let Some(master) = job_spec.task(&self.master) else { return };
        let workers =
            job_spec.task(&self.worker).filter(|task| task.name != master.name).map_or(0, |task| task.replicas);
        let (address, port) = (job_spec.host(master, 0), self.port.to_string());
        let is_worker = pod.task.name != master.name && pod.task.name == &*self.worker;
        let rank = if is_worker {
            Some(master.replicas + pod.index)
        } else {
            (pod.task.name == master.name).then_some(pod.index)
        };

        let mut variables = vec![
            ("MASTER_ADDR", address.clone()),
            ("MASTER_PORT", port.clone()),
            ("WORLD_SIZE", (master.replicas + workers).to_string()),
        ];
        variables.extend(rank.map(|rank| ("RANK", rank.to_string())));
        pod.add_env(Containers::Regular, &variables);
        pod.containers(Containers::Regular).for_each(|container| open_port(container, "pytorchjob-port", self.port));
        if is_worker
            && self.waits_for_master
            && !items(&pod.spec["initContainers"]).iter().any(|it| it["name"] == WAITER)
        {
            let command = ["sh", "-c", WAIT_SCRIPT, WAITER, &address, &port, &self.wait_seconds.to_string()];
            append(
                &mut pod.spec,
                "initContainers",
                [json!({"name": WAITER, "image": self.wait_image, "command": command})],
            );
        }
    }
}
