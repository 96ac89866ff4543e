//! The merge patch of each step, or `None` where it is done. The annotations are stored formats.

use anyhow::{Context, Result};
use berth_api::cluster::{ADMISSION_POLICY, ADMISSION_POLICY_BINDING, API_SERVICE, DEFINITION};
use berth_api::kueue::{WORKLOAD, conversion};
use berth_core::write::merge_patch;
use serde_json::{Value, json};

/// On a Deployment: its number of replicas.
const REPLICAS_NOTE: &str = "berth.dev/replicas-before-hand-over";
/// On a CRD: its `spec.conversion`, as JSON.
const CONVERSION_NOTE: &str = "berth.dev/conversion-before-hand-over";
/// On the CRD of Workloads: the deleted APIServices, as a JSON list.
const API_SERVICES_NOTE: &str = "berth.dev/api-services-before-hand-over";
/// The name of the match condition that keeps a webhook from being called.
const MUTE: &str = "berth.dev/handed-over";
pub(super) const GUARD: &str = "berth-keep-kueue-crds";

type Edit = Result<Option<Value>>;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn note(object: &Value, key: &str) -> Result<Option<Value>> {
    let text = object["metadata"]["annotations"][key].as_str();
    text.map(serde_json::from_str).transpose().with_context(|| format!("its annotation {key} is damaged"))
}

/// A patch of the spec that also sets a note, or clears it.
fn noting(key: &str, note: Option<&Value>, spec: Value) -> Edit {
    Ok(Some(json!({"metadata": {"annotations": {key: note.map(Value::to_string)}}, "spec": spec})))
}

/// Whatever its release is named, only Kueue has a webhook of this name.
pub(super) fn is_kueues(configuration: &Value) -> bool {
    items(&configuration["webhooks"]).any(|it| it["name"] == "mworkload.kb.io" || it["name"] == "vworkload.kb.io")
}

/// A dead Kueue would otherwise refuse berth's Deployments and pods, like everyone's.
pub(super) fn exempt_berth(configuration: &Value) -> Edit {
    let is_other =
        "object == null || !object.metadata.?labels[?'app.kubernetes.io/name'].orValue('').startsWith('berth-')";
    with_condition(configuration, |present| present.or(Some(is_other)))
}

pub(super) fn mute(configuration: &Value) -> Edit {
    with_condition(configuration, |_| Some("false"))
}

pub(super) fn unmute(configuration: &Value) -> Edit {
    with_condition(configuration, |_| None)
}

/// `next` gives each webhook's expression from its present one.
fn with_condition(configuration: &Value, next: impl Fn(Option<&str>) -> Option<&str>) -> Edit {
    let edited = |webhook: &Value| {
        let (own, others): (Vec<_>, Vec<_>) = items(&webhook["matchConditions"]).partition(|it| it["name"] == MUTE);
        let present = own.first().and_then(|it| it["expression"].as_str());
        let mut edited = webhook.clone();
        if next(present) != present && webhook.is_object() {
            let own = next(present).map(|expression| json!({"name": MUTE, "expression": expression}));
            edited["matchConditions"] = others.into_iter().cloned().chain(own).collect();
        }
        edited
    };
    let webhooks: Vec<_> = items(&configuration["webhooks"]).map(edited).collect();
    Ok((!items(&configuration["webhooks"]).eq(&webhooks)).then(|| json!({"webhooks": webhooks})))
}

pub(super) fn stop(deployment: &Value) -> Edit {
    match &deployment["spec"]["replicas"] {
        none if none == 0 => Ok(None),
        replicas => noting(REPLICAS_NOTE, Some(replicas), json!({"replicas": 0})),
    }
}

pub(super) fn start(deployment: &Value) -> Edit {
    match (deployment["spec"]["replicas"] == 0, note(deployment, REPLICAS_NOTE)?) {
        (true, before) => noting(REPLICAS_NOTE, None, json!({"replicas": before.unwrap_or(json!(1))})),
        (false, Some(_)) => noting(REPLICAS_NOTE, None, json!({})),
        (false, None) => Ok(None),
    }
}

fn reported(deployment: &Value, count: &str) -> Option<u64> {
    let status = &deployment["status"];
    (status["observedGeneration"] == deployment["metadata"]["generation"]).then(|| status[count].as_u64().unwrap_or(0))
}

pub(super) fn is_stopped(deployment: &Value) -> bool {
    reported(deployment, "replicas") == Some(0)
}

pub(super) fn is_available(deployment: &Value) -> bool {
    reported(deployment, "availableReplicas") > Some(0)
}

pub(super) fn is_converted(definition: &Value) -> bool {
    conversion::KINDS.iter().any(|kind| definition["metadata"]["name"] == kind.definition_name())
}

pub(super) fn redirect(definition: &Value, client_config: &Value) -> Edit {
    let present = &definition["spec"]["conversion"];
    let endpoint = |config: &Value| [config["url"].clone(), config["service"].clone()];
    if endpoint(&present["webhook"]["clientConfig"]) == endpoint(client_config) {
        return Ok(None);
    }
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
    let patch = merge_patch(present, &json!({"strategy": "Webhook", "webhook": webhook}));
    noting(CONVERSION_NOTE, Some(present), json!({"conversion": patch}))
}

pub(super) fn undo_redirect(definition: &Value) -> Edit {
    let Some(before) = note(definition, CONVERSION_NOTE)? else { return Ok(None) };
    noting(CONVERSION_NOTE, None, json!({"conversion": merge_patch(&definition["spec"]["conversion"], &before)}))
}

pub(super) fn keep(definition: &Value) -> Edit {
    let key = "helm.sh/resource-policy";
    let is_kept = definition["metadata"]["annotations"][key] == "keep";
    Ok((!is_kept).then(|| json!({"metadata": {"annotations": {key: "keep"}}})))
}

/// A policy that refuses the deletion of Kueue's CRDs, and its binding.
pub(super) fn guard() -> [Value; 2] {
    let rule = json!({
        "apiGroups": [DEFINITION.group()],
        "apiVersions": ["*"],
        "resources": [DEFINITION.plural],
        "operations": ["DELETE"],
    });
    let validation = json!({
        "expression": format!("!oldObject.metadata.name.endsWith('.{}')", WORKLOAD.group()),
        "message": format!("this would delete objects that berth-quota uses; if you mean to, delete the {} {GUARD} first", ADMISSION_POLICY_BINDING.name),
    });
    [
        (ADMISSION_POLICY, json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]})),
        (ADMISSION_POLICY_BINDING, json!({"policyName": GUARD, "validationActions": ["Deny"]})),
    ]
    .map(|(kind, spec)| json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": GUARD}, "spec": spec}))
}

pub(super) fn noted_api_services(definition: &Value) -> Result<Vec<Value>> {
    Ok(items(&note(definition, API_SERVICES_NOTE)?.unwrap_or_default()).cloned().collect())
}

pub(super) fn note_api_services(definition: &Value, services: &[&Value]) -> Edit {
    if services.is_empty() {
        return Ok(None);
    }
    let mut noted = noted_api_services(definition)?;
    for service in services {
        let own = &service["metadata"];
        noted.retain(|earlier| earlier["metadata"]["name"] != own["name"]);
        let kept =
            ["name", "labels", "annotations"].into_iter().filter_map(|field| Some((field, own.get(field)?.clone())));
        noted.push(json!({
            "apiVersion": API_SERVICE.api_version,
            "kind": API_SERVICE.name,
            "metadata": Value::from_iter(kept),
            "spec": service["spec"],
        }));
    }
    noting(API_SERVICES_NOTE, Some(&noted.into()), json!({}))
}

pub(super) fn forget_api_services(definition: &Value) -> Edit {
    note(definition, API_SERVICES_NOTE)?.map_or(Ok(None), |_| noting(API_SERVICES_NOTE, None, json!({})))
}
