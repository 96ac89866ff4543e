//! The merge patch for each step of a hand-over. The annotations are stored in clusters, so their formats must not
//! change.

use anyhow::{Context, Result};
use berth_api::cluster::{ADMISSION_POLICY, ADMISSION_POLICY_BINDING, API_SERVICE, DEFINITION};
use berth_api::kueue::{WORKLOAD, conversion};
use berth_core::write::merge_patch;
use serde_json::{Value, json};

/// The annotation that saves a stopped Deployment's number of replicas.
const REPLICAS_ANNOTATION: &str = "berth.dev/replicas-before-hand-over";
/// The annotation that saves a CRD's `spec.conversion`, as JSON.
const CONVERSION_ANNOTATION: &str = "berth.dev/conversion-before-hand-over";
/// The annotation on the Workload CRD that saves the deleted APIServices, as a JSON list.
const API_SERVICES_ANNOTATION: &str = "berth.dev/api-services-before-hand-over";
/// The name of the match condition that keeps a webhook from being called.
const MATCH_CONDITION_NAME: &str = "berth.dev/handed-over";
/// The name of the ValidatingAdmissionPolicy that protects Kueue's CRDs, and of its binding.
pub(super) const CRD_PROTECTION_NAME: &str = "berth-keep-kueue-crds";

/// A merge patch, or `None` if the step is already done.
type PatchResult = Result<Option<Value>>;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The JSON value that is saved in the annotation `key`.
fn saved_state(object: &Value, key: &str) -> Result<Option<Value>> {
    let text = object["metadata"]["annotations"][key].as_str();
    text.map(serde_json::from_str).transpose().with_context(|| format!("its annotation {key} is damaged"))
}

/// A patch of the spec that also saves a value in the annotation `key`, or removes that annotation.
fn patch_with_saved_state(key: &str, saved_state: Option<&Value>, spec: Value) -> PatchResult {
    Ok(Some(json!({"metadata": {"annotations": {key: saved_state.map(Value::to_string)}}, "spec": spec})))
}

/// Whether a webhook configuration is Kueue's. It goes by the webhooks' names, which do not depend on the Helm release.
pub(super) fn is_kueue_webhook_configuration(configuration: &Value) -> bool {
    items(&configuration["webhooks"]).any(|it| it["name"] == "mworkload.kb.io" || it["name"] == "vworkload.kb.io")
}

/// Exempts berth's own objects from Kueue's webhooks. If Kueue is down, those would refuse berth's Deployments and
/// pods.
pub(super) fn exempt_berth(configuration: &Value) -> PatchResult {
    let is_other =
        "object == null || !object.metadata.?labels[?'app.kubernetes.io/name'].orValue('').startsWith('berth-')";
    with_condition(configuration, |present| Some(present.unwrap_or(is_other).into()))
}

/// Exempts Kueue's own objects in these namespaces from berth's webhooks. Kueue has to start while berth-quota is
/// stopped, even in a namespace that berth manages or that is closed.
pub(super) fn exempt_kueue(configuration: &Value, namespaces: &[&str]) -> PatchResult {
    let is_other = format!(
        "!(request.namespace in {}) || object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') != 'kueue'",
        json!(namespaces)
    );
    with_condition(configuration, |present| Some(present.unwrap_or(&is_other).into()))
}

pub(super) fn disable_webhooks(configuration: &Value) -> PatchResult {
    with_condition(configuration, |_| Some("false".into()))
}

pub(super) fn enable_webhooks(configuration: &Value) -> PatchResult {
    with_condition(configuration, |_| None)
}

/// Sets or removes berth's match condition on each webhook. `next` maps its present expression to the new one.
fn with_condition(configuration: &Value, next: impl Fn(Option<&str>) -> Option<String>) -> PatchResult {
    let edited = |webhook: &Value| {
        let (own, others): (Vec<_>, Vec<_>) =
            items(&webhook["matchConditions"]).partition(|it| it["name"] == MATCH_CONDITION_NAME);
        let present = own.first().and_then(|it| it["expression"].as_str());
        let mut edited = webhook.clone();
        if next(present).as_deref() != present && webhook.is_object() {
            let own = next(present).map(|expression| json!({"name": MATCH_CONDITION_NAME, "expression": expression}));
            edited["matchConditions"] = others.into_iter().cloned().chain(own).collect();
        }
        edited
    };
    let webhooks: Vec<_> = items(&configuration["webhooks"]).map(edited).collect();
    Ok((!items(&configuration["webhooks"]).eq(&webhooks)).then(|| json!({"webhooks": webhooks})))
}

pub(super) fn stop(deployment: &Value) -> PatchResult {
    match &deployment["spec"]["replicas"] {
        none if none == 0 => Ok(None),
        replicas => patch_with_saved_state(REPLICAS_ANNOTATION, Some(replicas), json!({"replicas": 0})),
    }
}

pub(super) fn start(deployment: &Value) -> PatchResult {
    match (deployment["spec"]["replicas"] == 0, saved_state(deployment, REPLICAS_ANNOTATION)?) {
        (true, before) => {
            patch_with_saved_state(REPLICAS_ANNOTATION, None, json!({"replicas": before.unwrap_or(json!(1))}))
        }
        (false, Some(_)) => patch_with_saved_state(REPLICAS_ANNOTATION, None, json!({})),
        (false, None) => Ok(None),
    }
}

/// A count in a Deployment's status, or `None` if the status is of an earlier generation.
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

/// Whether berth's webhook converts this CRD's objects between versions.
pub(super) fn is_converted(definition: &Value) -> bool {
    conversion::KINDS.iter().any(|kind| definition["metadata"]["name"] == kind.definition_name())
}

pub(super) fn redirect_conversion(definition: &Value, client_config: &Value) -> PatchResult {
    let present = &definition["spec"]["conversion"];
    let endpoint = |config: &Value| [config["url"].clone(), config["service"].clone()];
    if endpoint(&present["webhook"]["clientConfig"]) == endpoint(client_config) {
        return Ok(None);
    }
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
    let patch = merge_patch(present, &json!({"strategy": "Webhook", "webhook": webhook}));
    patch_with_saved_state(CONVERSION_ANNOTATION, Some(present), json!({"conversion": patch}))
}

pub(super) fn restore_conversion(definition: &Value) -> PatchResult {
    let Some(before) = saved_state(definition, CONVERSION_ANNOTATION)? else { return Ok(None) };
    patch_with_saved_state(
        CONVERSION_ANNOTATION,
        None,
        json!({"conversion": merge_patch(&definition["spec"]["conversion"], &before)}),
    )
}

pub(super) fn annotate_to_keep(definition: &Value) -> PatchResult {
    let key = "helm.sh/resource-policy";
    let is_kept = definition["metadata"]["annotations"][key] == "keep";
    Ok((!is_kept).then(|| json!({"metadata": {"annotations": {key: "keep"}}})))
}

/// A ValidatingAdmissionPolicy that refuses the deletion of Kueue's CRDs, and its binding.
pub(super) fn crd_protection() -> [Value; 2] {
    let rule = json!({
        "apiGroups": [DEFINITION.group()],
        "apiVersions": ["*"],
        "resources": [DEFINITION.plural],
        "operations": ["DELETE"],
    });
    let validation = json!({
        "expression": format!("!oldObject.metadata.name.endsWith('.{}')", WORKLOAD.group()),
        "message": format!("this would delete objects that berth-quota uses; if you mean to, delete the {} {CRD_PROTECTION_NAME} first", ADMISSION_POLICY_BINDING.name),
    });
    [
        (ADMISSION_POLICY, json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]})),
        (ADMISSION_POLICY_BINDING, json!({"policyName": CRD_PROTECTION_NAME, "validationActions": ["Deny"]})),
    ]
    .map(|(kind, spec)| json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": CRD_PROTECTION_NAME}, "spec": spec}))
}

pub(super) fn saved_api_services(definition: &Value) -> Result<Vec<Value>> {
    Ok(items(&saved_state(definition, API_SERVICES_ANNOTATION)?.unwrap_or_default()).cloned().collect())
}

pub(super) fn save_api_services(definition: &Value, services: &[&Value]) -> PatchResult {
    if services.is_empty() {
        return Ok(None);
    }
    let mut saved = saved_api_services(definition)?;
    for service in services {
        let own = &service["metadata"];
        saved.retain(|earlier| earlier["metadata"]["name"] != own["name"]);
        let kept =
            ["name", "labels", "annotations"].into_iter().filter_map(|field| Some((field, own.get(field)?.clone())));
        saved.push(json!({
            "apiVersion": API_SERVICE.api_version,
            "kind": API_SERVICE.name,
            "metadata": Value::from_iter(kept),
            "spec": service["spec"],
        }));
    }
    patch_with_saved_state(API_SERVICES_ANNOTATION, Some(&saved.into()), json!({}))
}

pub(super) fn clear_saved_api_services(definition: &Value) -> PatchResult {
    saved_state(definition, API_SERVICES_ANNOTATION)?
        .map_or(Ok(None), |_| patch_with_saved_state(API_SERVICES_ANNOTATION, None, json!({})))
}
