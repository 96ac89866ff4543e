//! Dynamic resource allocation, on the API server's own ResourceClaimTemplates, DeviceClasses and ResourceSlices.

use std::process::Command;

use anyhow::Result;
use berth_testbed::objects::{self, with};
use berth_testbed::resource_cases::{claiming, gpu_class, gpu_slice, gpu_template};
use berth_testbed::{Release, Replica, built};
use serde_json::json;

use super::process::config_file;
use super::{Team, await_reason, await_true, exclusive, shared_replica};

/// Which of the kinds of DRA a replica has asked the API server for.
fn listed(replica: &Replica) -> Result<Vec<&'static str>> {
    let requests = replica.requests()?;
    let kinds = ["resourceclaimtemplates", "deviceclasses", "resourceslices"].into_iter();
    Ok(kinds.filter(|plural| requests.iter().any(|request| request.resource == *plural)).collect())
}

#[test]
fn devices_are_charged_and_each_kind_is_watched_only_once_it_is_needed() -> Result<()> {
    await_true(&Team::new("no-devices", "1", json!({}))?.workload("plain", "1")?, "Admitted")?;
    assert_eq!(listed(shared_replica()?)?, [""; 0]);

    let (cluster, _turn) = exclusive()?;
    let quotas = ["cpu", "gpu"].map(|name| json!({"name": name, "nominalQuota": 8}));
    let group = json!({"coveredResources": ["cpu", "gpu"], "flavors": [{"name": "devices", "resources": quotas}]});
    let team = Team::on(cluster, "devices", "8", json!({"resourceGroups": [group]}))?;
    let (_file, config) = config_file("resources: {deviceClassMappings: [{name: gpu, deviceClassNames: [gpus]}]}")?;
    let replica = Release::install(cluster, "devices-system")?.start("berth-quota", &[&config])?;
    let claimant = |name: &str| {
        let pod_set =
            json!({"name": "main", "count": 2, "template": with(objects::pod_template("1", "ready"), claiming(name))});
        team.admin.create(&with(objects::workload(team.name, name, "1"), json!({"spec": {"podSets": [pod_set]}})))
    };

    let counted = claimant("counted")?;
    await_reason(&counted, "Devices missing: its namespace has no ResourceClaimTemplate counted")?;
    team.admin.create(&gpu_template(team.name, "counted", 3, &[]))?;
    let admitted = await_true(&counted, "Admitted")?;
    assert_eq!(admitted["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["gpu"], "6");
    assert_eq!(listed(&replica)?, ["resourceclaimtemplates", "deviceclasses"]);

    team.admin.create(&gpu_class())?;
    team.admin.create(&gpu_slice("small", &["small"]))?;
    team.admin.create(&gpu_template(team.name, "picky", 1, &["device.attributes['example.com'].model == 'large'"]))?;
    let (picky, too_few) = (claimant("picky")?, "request gpu of ResourceClaimTemplate picky has the count 1");
    await_reason(&picky, &format!("Devices missing: {too_few}"))?;
    let mut why = Command::new(built("kubectl-berth")?);
    let why = why.env("KUBECONFIG", cluster.kubeconfig()).args(["why", "workload/picky", "-n", team.name, &config]);
    let said = String::from_utf8(why.output()?.stdout)?;
    assert!(said.split_whitespace().collect::<Vec<_>>().join(" ").contains(too_few), "{said}");
    team.admin.create(&gpu_slice("large", &["large"]))?;
    await_true(&picky, "Admitted")?;
    // The next test's replica has no mapping, and would write to them.
    [counted, picky].iter().try_for_each(|workload| workload.delete())
}
