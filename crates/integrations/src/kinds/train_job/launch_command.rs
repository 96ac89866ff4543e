//! The image, command and arguments of a TrainJob's training container.
//!
//! They do not matter to quota. But Trainer rewrites them for TorchTune and Flux, and after a hand-back Kueue restarts a
//! job whose Workload has others.

use berth_core::json::items;
use berth_core::quantity::Quantity;
use serde_json::{Value, json};

const TORCHTUNE_COMMAND: [&str; 2] = ["tune", "run"];
/// The settings of a runtime's TorchTune command that a TrainJob keeps.
const TORCHTUNE_PATHS: [&str; 4] =
    ["output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir"];
const RENDEZVOUS_PORT: u16 = 29500;
const FLUX_IMAGE: &str = "ghcr.io/converged-computing/flux-view-ubuntu:tag-jammy";

/// Sets them in a container that has its resources and variables already. Under a Flux policy, returns the init container
/// that installs Flux.
pub(super) fn apply(container: &mut Value, job: &Value, policy: &Value, nodes: u64) -> Option<Value> {
    let trainer = &job["spec"]["trainer"];
    let is_torchtune = policy["torch"].is_object() && words(&trainer["command"]) == TORCHTUNE_COMMAND;
    let torchtune = is_torchtune.then(|| torchtune_command(container, job, nodes));
    let has_flux = policy["flux"].is_object();
    for field in ["image", "command", "args"].into_iter().filter(|field| !trainer[field].is_null()) {
        if !has_flux || field == "image" {
            container[field] = trainer[field].clone();
        }
    }
    if let Some(command) = torchtune {
        container["command"] = json!(command);
    }
    has_flux.then(|| {
        let original = [words(&trainer["command"]), words(&trainer["args"])].concat().join(" ");
        container["command"] = json!(["/bin/bash", "/etc/flux-config/entrypoint.sh", original.trim()]);
        flux_installer(container, job)
    })
}

fn flux_installer(container: &Value, job: &Value) -> Value {
    let chosen = items(&container["env"]).iter().find(|variable| variable["name"] == "FLUX_VIEW_IMAGE");
    let entrypoint = format!("{}-flux-entrypoint", job["metadata"]["name"].as_str().unwrap_or_default());
    json!({
        "name": "flux-installer",
        "image": chosen.and_then(|variable| variable["value"].as_str()).unwrap_or(FLUX_IMAGE),
        "command": ["/bin/bash", "/etc/flux-config/init.sh"],
        "volumeMounts": [
            {"name": "flux-install", "mountPath": "/mnt/flux"},
            {"name": entrypoint, "mountPath": "/etc/flux-config", "readOnly": true},
        ],
    })
}

/// The command with the recipe and the configuration that suit the job's size and arguments.
fn torchtune_command(container: &Value, job: &Value, nodes: u64) -> Vec<String> {
    let (trainer, name) = (&job["spec"]["trainer"], job["metadata"]["name"].as_str().unwrap_or_default());
    let (resources, gpus) = (&container["resources"], gpus(&container["resources"]));
    let cpus =
        || (amount(&resources["requests"]["cpu"]).filter(|cpus| *cpus > 0)).or(amount(&resources["limits"]["cpu"]));
    let processes =
        trainer["numProcPerNode"].as_i64().unwrap_or_else(|| if gpus > 0 { gpus } else { cpus().unwrap_or(1).max(1) });

    let has_argument = |setting| words(&trainer["args"]).iter().any(|argument| argument.contains(setting));
    let method = match nodes {
        1 if has_argument("model.quantize_base") && !has_argument("model.use_dora") => "qlora",
        1 if has_argument("model.lora_attn_modules") => "lora",
        _ => "full",
    };
    let (devices, suffix) = match nodes {
        1 if processes == 1 || gpus == 1 => ("single_device", "_single_device"),
        1 => ("distributed", ""),
        _ => ("distributed", "_multinode"),
    };
    let model = match job["spec"]["runtimeRef"]["name"].as_str().unwrap_or_default().split('-').collect::<Vec<_>>()[..]
    {
        [_, family, size] => format!("{}/{}", family.replace('.', "_"), size.to_uppercase()),
        _ => String::new(),
    };

    let mut command = Vec::from(TORCHTUNE_COMMAND.map(String::from));
    command.extend(
        (nodes > 1 || processes > 1).then(|| format!("--rdzv_endpoint={name}-node-0-0.{name}:{RENDEZVOUS_PORT}")),
    );
    let recipe = format!("{}_finetune_{devices}", method.trim_start_matches('q'));
    command.extend([recipe, "--config".into(), format!("{model}_{method}{suffix}")]);
    let is_path = |word: &&str| word.split('=').next().is_some_and(|setting| TORCHTUNE_PATHS.contains(&setting));
    command.extend(words(&container["command"]).into_iter().filter(is_path).map(String::from));
    command
}

/// The amount of the first resource with `gpu` in its name, in the requests or else the limits.
fn gpus(resources: &Value) -> i64 {
    let in_list = |list: &str| {
        let (_, found) = resources[list].as_object()?.iter().find(|(name, _)| name.to_lowercase().contains("gpu"))?;
        amount(found).filter(|gpus| *gpus > 0)
    };
    in_list("requests").or_else(|| in_list("limits")).unwrap_or(0)
}

fn amount(quantity: &Value) -> Option<i64> {
    quantity.as_i64().or_else(|| quantity.as_str()?.parse().ok().map(Quantity::units))
}

fn words(list: &Value) -> Vec<&str> {
    items(list).iter().filter_map(Value::as_str).collect()
}
