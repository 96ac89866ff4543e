//! The replicated jobs that Trainer builds from a TrainJob and its runtime, as far as Kueue follows it.

use berth_core::json::{append, items, object};
use serde_json::{Value, json};

use super::strategic_merge::merge;
use super::{launch_command, own_patch};

/// The label by which a runtime says which part of a TrainJob a replicated job is.
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const TRAINER_STEP: &str = "trainer";
/// The name of the training container, and under an MPI policy of the workers' replicated job.
const NODE: &str = "node";

/// The replicated jobs, without the additions of an admission.
pub(super) fn replicated_jobs(job: &Value, runtime: &Value) -> Vec<Value> {
    let (trainer, policy) = (&job["spec"]["trainer"], &runtime["spec"]["mlPolicy"]);
    let mut built = items(&runtime["spec"]["template"]["spec"]["replicatedJobs"]).to_vec();
    let patches = items(&job["spec"]["runtimePatches"]).iter().filter(|patch| !own_patch::is_own(patch));
    for patch in patches.flat_map(own_patch::replicated_jobs) {
        for target in built.iter_mut().filter(|target| target["name"] == patch["name"]) {
            merge("", target, &json!({"template": patch["template"]}));
        }
    }

    let first_trainer = built.iter().position(|target| step(target) == TRAINER_STEP);
    let launcher_is_node = policy["mpi"]["runLauncherAsNode"] == true;
    let mut flux_installer = None;
    for (position, target) in built.iter_mut().enumerate() {
        let (step, is_node) = (step(target).to_owned(), target["name"] == NODE);
        let by_runtime = match step == TRAINER_STEP && policy.is_object() {
            true => &policy["numNodes"],
            false => &target["template"]["spec"]["parallelism"],
        };
        let by_job = trainer["numNodes"].as_u64().and_then(|nodes| match policy["mpi"].is_object() {
            true => is_node.then(|| nodes.saturating_sub(launcher_is_node.into())),
            false => (Some(position) == first_trainer).then_some(nodes),
        });
        let count = by_job.or(by_runtime.as_u64()).unwrap_or(1).max(1);
        let sizes = ["parallelism", "completions"].map(|field| (field.to_owned(), json!(count)));
        object(target, &["template", "spec"]).extend(sizes);

        if [TRAINER_STEP, "dataset-initializer", "model-initializer"].contains(&step.as_str()) {
            target["replicas"] = json!(1);
        }
        if let Some(part) = step.strip_suffix("-initializer")
            && let Some(container) = container(target, &step)
        {
            set_up_initializer(container, &job["spec"]["initializer"][part]);
        }
        let Some(node) = container(target, NODE) else { continue };
        if step == TRAINER_STEP || (launcher_is_node && is_node) {
            set_up_node(node, trainer);
        }
        if step == TRAINER_STEP {
            flux_installer = flux_installer.or(launch_command::apply(node, job, policy, count));
        }
    }
    if let Some((installer, target)) = flux_installer.zip(built.iter_mut().find(|target| target["name"] == NODE))
        && let Some(spec) = target.pointer_mut("/template/spec/template/spec")
    {
        append(spec, "initContainers", [installer]);
    }
    built
}

fn step(replicated_job: &Value) -> &str {
    replicated_job["template"]["metadata"]["labels"][STEP_LABEL].as_str().unwrap_or_default()
}

fn container<'a>(replicated_job: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let containers = replicated_job.pointer_mut("/template/spec/template/spec/containers")?.as_array_mut()?;
    containers.iter_mut().find(|container| container["name"] == name)
}

fn set_up_node(container: &mut Value, trainer: &Value) {
    let mut resources = trainer["resourcesPerNode"].as_object().cloned().unwrap_or_default();
    resources.retain(|field, list| ["requests", "limits"].contains(&field.as_str()) && list.is_object());
    if !resources.is_empty() {
        container["resources"] = resources.into();
    }
    items(&trainer["env"]).iter().for_each(|variable| set_variable(container, variable.clone()));
}

fn set_up_initializer(container: &mut Value, initializer: &Value) {
    if let Some(uri) = initializer["storageUri"].as_str() {
        set_variable(container, json!({"name": "STORAGE_URI", "value": uri}));
    }
    items(&initializer["env"]).iter().for_each(|variable| set_variable(container, variable.clone()));
    if initializer["secretRef"].is_object() {
        append(container, "envFrom", [json!({"secretRef": initializer["secretRef"]})]);
    }
}

/// Replaces the environment variable of the same name, or else appends it.
fn set_variable(container: &mut Value, variable: Value) {
    match items(&container["env"]).iter().position(|present| present["name"] == variable["name"]) {
        Some(position) => container["env"][position] = variable,
        None => append(container, "env", [variable]),
    }
}
