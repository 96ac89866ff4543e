//! The recorded cases of every kind of job. No CRD applies its defaults here, so berth must know them itself.

use berth_api::kueue::WORKLOAD;
use berth_quota_rules::Settings;
use berth_testbed::framework_cases::{Case, cases, shared_setting};

use crate::world::*;

/// Gives a Pod's containers the defaults that an API server would, since its Workload copies them.
pub(crate) fn with_container_defaults(mut object: Value) -> Value {
    let defaults = json!({
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    });
    if object["kind"] == "Pod" {
        for list in ["/spec/containers", "/spec/initContainers"] {
            for container in object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                *container = with(defaults.clone(), container.take());
            }
        }
    }
    object
}

pub(crate) fn stored(world: &World, like: &Value) -> Value {
    let is_it = |it: &&Value| it["kind"] == like["kind"] && it["metadata"]["name"] == like["metadata"]["name"];
    world.objects.values().find(is_it).cloned().unwrap_or_default()
}

/// Replays a case, and then again after a restart, which must change nothing.
fn differences(case: &Case) -> Vec<String> {
    let mut world = World::empty(Settings::default());
    shared_setting().into_iter().chain(case.setting()).for_each(|object| world.put(object));
    let create = |object: Value| {
        world.put(with_container_defaults(object.clone()));
        let created = stored(&world, &object);
        world.run();
        Ok(created)
    };
    let created = case.create_objects(create).unwrap();
    world.pass_time(10);
    let writes = world.writes.len();
    world.restart();
    world.pass_time(10);

    let present: Vec<_> = created.iter().map(|object| stored(&world, object)).collect();
    let workloads: Vec<_> = world.all(WORKLOAD).cloned().collect();
    let mut differences = case.differences(&created, &present, &workloads).unwrap();
    differences.extend(world.writes[writes..].iter().map(|write| format!("{}: a restart wrote {write:?}", case.name)));
    differences
}

#[test]
fn every_framework_case_ends_as_in_kueue() {
    let differences: Vec<_> = cases().unwrap().iter().flat_map(differences).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
