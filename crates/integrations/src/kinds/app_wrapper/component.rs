//! The pods that an object in an AppWrapper really makes.

use berth_api::frameworks::{
    APP_WRAPPER, DEPLOYMENT, LEADER_WORKER_SET, POD, SPARK_APPLICATION, STATEFUL_SET, TRAIN_JOB, VOLCANO_JOB,
};
use berth_api::meta::Kind;
use berth_core::json::items;
use serde_json::Value;

use crate::description::{Description, JobKind, PodSetDescription};

/// The kinds of job whose pods come from no template in the object, so that the operator cannot place them.
const UNWRAPPABLE_KINDS: [Kind; 3] = [APP_WRAPPER, SPARK_APPLICATION, TRAIN_JOB];

/// The pods of a component's object.
#[derive(Default)]
pub(super) struct RealPods {
    pub pod_sets: Vec<PodSetDescription>,
    /// Whether berth does not know its kind. Each pod template in it then has the count 1, for want of a better one.
    pub are_counts_guessed: bool,
    /// Why it cannot be queued, starting with the component's field at fault.
    pub error: Option<String>,
}

pub(super) fn real_pods(object: &Value, job_kinds: &[JobKind]) -> RealPods {
    let refused = |why| RealPods { error: Some(why), ..RealPods::default() };
    let is_a = |kind: Kind| object["apiVersion"] == kind.api_version && object["kind"] == kind.name;
    if let Some(kind) = UNWRAPPABLE_KINDS.into_iter().find(|kind| is_a(kind)) {
        return refused(format!("template is of kind {}, which cannot be queued in an AppWrapper", kind.name));
    }
    if let Some(job_kind) = job_kinds.iter().find(|job_kind| is_a(job_kind.kind)) {
        return match job_kind.describe_value(object) {
            Ok(Description { pod_sets, spec_error, .. }) => RealPods {
                pod_sets,
                are_counts_guessed: false,
                error: spec_error.map(|why| format!("template: {why}")),
            },
            Err(why) => refused(format!("template{}{why}", if why.starts_with('.') { "" } else { ": " })),
        };
    }
    let count = |pointer: &str| {
        object.pointer(pointer).and_then(Value::as_u64).map_or(1, |count| u32::try_from(count).unwrap_or(u32::MAX))
    };
    let replicas = count("/spec/replicas");
    let (mut counts, mut are_counts_guessed) = (Vec::new(), false);
    if is_a(POD) {
        counts.push((String::new(), 1));
    } else if is_a(DEPLOYMENT) || is_a(STATEFUL_SET) {
        counts.push(("/spec/template".into(), replicas));
    } else if is_a(LEADER_WORKER_SET) {
        let [leader, worker] = ["leader", "worker"].map(|role| format!("/spec/leaderWorkerTemplate/{role}Template"));
        let leaders = u32::from(object.pointer(&leader).is_some_and(Value::is_object));
        let workers = count("/spec/leaderWorkerTemplate/size").saturating_sub(leaders);
        counts.extend([(leader, replicas * leaders), (worker, replicas.saturating_mul(workers))]);
    } else if is_a(VOLCANO_JOB) {
        let task =
            |number| (format!("/spec/tasks/{number}/template"), count(&format!("/spec/tasks/{number}/replicas")));
        counts.extend((0..items(&object["spec"]["tasks"]).len()).map(task));
    } else {
        find_templates(object, "", &mut counts);
        are_counts_guessed = true;
    }
    let pod_set = |(pointer, count): (String, u32)| {
        let template = object.pointer(&pointer)?.into();
        Some(PodSetDescription::new("", pointer, Some(template), count))
    };
    RealPods { pod_sets: counts.into_iter().filter_map(pod_set).collect(), are_counts_guessed, error: None }
}

/// Collects the JSON pointer of everything in a value that looks like a pod template, with a count of 1.
fn find_templates(value: &Value, pointer: &str, found: &mut Vec<(String, u32)>) {
    match value {
        _ if value["spec"]["containers"].is_array() => found.push((pointer.into(), 1)),
        Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            find_templates(field, &format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), found);
        }),
        Value::Array(list) => list
            .iter()
            .enumerate()
            .for_each(|(number, item)| find_templates(item, &format!("{pointer}/{number}"), found)),
        _ => {}
    }
}
