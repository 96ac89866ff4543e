//! The check that a node's room is never promised twice, and that pods are sent only where their Workload is placed.
//!
//! The exception is the same as for quota: a former leader's late placement may overfill a node, but nothing may start
//! on it. Every pod of a placed Workload requests one CPU.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::gates::{has_ended, workload_name};
use super::quota::{holds_quota, is_running};
use super::{Findings, Transition, kind, name, owner, uid};
use crate::chaos::load::racks::NODE_CPUS;
use crate::client::text;
use crate::racks::{HOSTNAME, placed_hosts};

#[derive(Clone, Default)]
pub(super) struct RoomChecker {
    /// Every node that a Workload has been given since it was reserved, by its UID. A write that sends a pod to one of
    /// them may land after that node has been replaced.
    given: HashMap<String, BTreeSet<String>>,
    /// The Workload's UID and the node of each placement that landed late, and on which nothing has started.
    late: BTreeSet<(String, String)>,
}

/// The CPUs that a Workload holds on each node. It holds none once all its pods are done.
fn placed_cpus(workload: &Value) -> BTreeMap<String, u64> {
    let (hosts, mut cpus) = (placed_hosts(workload), BTreeMap::new());
    if holds_quota(workload) && workload["status"]["reclaimablePods"][0]["count"] != hosts.len() {
        hosts.into_iter().for_each(|host| *cpus.entry(host).or_default() += 1);
    }
    cpus
}

impl RoomChecker {
    pub(super) fn check(&mut self, transition: &Transition, findings: &mut Findings) {
        let (before, after) = (transition.before, transition.after);
        match kind(transition.object()) {
            "Workload" => self.follow_placement(transition, findings),
            "Node" if after.is_null() => findings.count("nodes deleted"),
            "Pod" if transition.is_ungating() => {
                let host = after["spec"]["nodeSelector"][HOSTNAME].as_str();
                if let Some((host, workload)) = host.zip(transition.holder_of_pod()) {
                    let is_given = self.given.get(uid(workload)).is_some_and(|hosts| hosts.contains(host));
                    findings.require(is_given, || format!("Sent astray: {} to {host}", name(after)));
                    self.start_on(workload, host, transition, findings);
                }
            }
            _ if is_running(after) && !is_running(before) => {
                for workload in transition.objects.values().filter(|it| owner(it) == uid(after)) {
                    placed_cpus(workload).keys().for_each(|host| self.start_on(workload, host, transition, findings));
                }
            }
            _ => {}
        }
    }

    fn follow_placement(&mut self, transition: &Transition, findings: &mut Findings) {
        let (workload, old, new) =
            (uid(transition.object()), placed_cpus(transition.before), placed_cpus(transition.after));
        self.late.retain(|(late, host)| late != workload || new.contains_key(host));
        if !holds_quota(transition.after) {
            self.given.remove(workload);
        }
        let gained: Vec<_> = new.keys().filter(|host| new.get(*host) > old.get(*host)).collect();
        if !gained.is_empty() {
            findings.count(if old.is_empty() { "placements" } else { "replacements of nodes" });
        }
        for host in gained {
            self.given.entry(workload.into()).or_default().insert(host.clone());
            if transition.is_late {
                self.late.insert((workload.into(), host.clone()));
            } else {
                self.check_node(host, transition, findings);
            }
        }
    }

    fn start_on(&mut self, workload: &Value, host: &str, transition: &Transition, findings: &mut Findings) {
        if self.late.remove(&(uid(workload).into(), host.into())) {
            self.check_node(host, transition, findings);
        }
    }

    /// Adds up the placements on a node, and the pods there whose Workload, if any, holds no quota.
    fn check_node(&self, host: &str, transition: &Transition, findings: &mut Findings) {
        let holders = || transition.objects.values().filter(|it| holds_quota(it));
        let placed = holders()
            .filter(|workload| !self.late.contains(&(uid(workload).into(), host.into())))
            .filter_map(|workload| Some((name(workload), *placed_cpus(workload).get(host)?)));
        let pods = (transition.objects.values())
            .filter(|it| kind(it) == "Pod" && it["spec"]["nodeName"] == host && !has_ended(it))
            .filter(|pod| !holders().any(|workload| name(workload) == workload_name(pod)));
        let cpus = |pod: &Value| text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse();
        let counted: Vec<_> = placed.chain(pods.map(|pod| (name(pod), cpus(pod).unwrap_or(NODE_CPUS)))).collect();
        let total: u64 = counted.iter().map(|(_, cpus)| cpus).sum();
        findings.require(total <= NODE_CPUS, || {
            format!("Room promised twice: {total} of {NODE_CPUS} CPUs of {host} go to {counted:?}")
        });
    }
}
