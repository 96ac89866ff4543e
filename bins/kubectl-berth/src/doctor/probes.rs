//! The checks that make requests of their own: access reviews, and a dry run of a Job. None stores anything.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::cluster::{EVENT, LEASE, MUTATING_WEBHOOKS};
use berth_api::frameworks::POD;
use berth_api::karmada::CLUSTER_RESOURCE_BINDING;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Kind, KindInfo, Scope};
use berth_core::json::items;
use berth_quota_rules::Input;
use berth_runtime::{ApiError, Client, Source};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Check, Status, requirements};
use crate::clean_up;
use crate::installed::{self, Deployment};
use crate::reader::{ClusterReader, within};

const SELF_ACCESS_REVIEW: Kind =
    &KindInfo::cluster_scoped(AUTHORIZATION, "SelfSubjectAccessReview", "selfsubjectaccessreviews");
const ACCESS_REVIEW: Kind = &KindInfo::cluster_scoped(AUTHORIZATION, "SubjectAccessReview", "subjectaccessreviews");
const AUTHORIZATION: &str = "authorization.k8s.io/v1";
pub(super) const ENDPOINTS: Kind = &KindInfo::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");

/// One verb on one kind, to ask in an access review. An empty `namespace` or `name` means all.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    kind: Kind,
    verb: &'static str,
    namespace: String,
    name: String,
}

/// Checks the permissions of each controller's ServiceAccount, and that the user may list what the plugin reads.
pub(super) async fn permission_checks(reader: &ClusterReader) -> Vec<Check> {
    let (snapshot, mut checks) = (&reader.snapshot, Vec::new());
    let work: Vec<_> = clean_up::kinds_of_work(snapshot).into_iter().map(|(kind, _)| kind).collect();
    for program in requirements::PROGRAMS {
        for deployment in installed::running(snapshot, program).filter(|it| it.value("kubeconfig").is_none()) {
            let (namespace, account) =
                (&deployment.key.namespace, deployment.pod()["serviceAccountName"].as_str().unwrap_or("default"));
            let groups = [
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ];
            let subject = json!({"user": format!("system:serviceaccount:{namespace}:{account}"), "groups": groups});
            let mut permissions = required_permissions(program, &deployment, &work);
            permissions.retain(|permission| snapshot.serves(permission.kind));
            checks.push(permission_check(
                program,
                denied(&reader.client, ACCESS_REVIEW, &subject, permissions).await,
                Status::Failed,
            ));
        }
    }
    let read = work.into_iter().chain(Input::kinds()).chain([POD, EVENT]).filter(|kind| snapshot.serves(kind));
    let own = read.map(|kind| Permission { kind, verb: "list", namespace: String::new(), name: String::new() });
    checks.push(permission_check(
        "you",
        denied(&reader.client, SELF_ACCESS_REVIEW, &json!({}), own.collect()).await,
        Status::Warning,
    ));
    checks
}

fn required_permissions(program: &str, deployment: &Deployment, work: &[Kind]) -> BTreeSet<Permission> {
    let (ignored, mut namespaces) = (deployment.values("ignore-kinds"), deployment.values("namespace"));
    let is_confined = !namespaces.is_empty();
    namespaces.resize(namespaces.len().max(1), "");
    let cleaned = work.iter().filter(|kind| program == "berth-ttl" && !ignored.contains(&&*kind.definition_name()));
    let mut permissions = BTreeSet::new();
    for (kind, verbs) in
        requirements::of(program, deployment.observes()).chain(cleaned.map(|kind| (*kind, "list watch delete")))
    {
        let places = if kind.scope == Scope::Cluster { &[""][..] } else { &namespaces };
        for namespace in places.iter().filter(|_| !is_confined || kind != CLUSTER_RESOURCE_BINDING) {
            permissions.extend(verbs.split(' ').map(|verb| Permission {
                kind,
                verb,
                namespace: (*namespace).into(),
                name: String::new(),
            }));
        }
    }
    let namespace = deployment.value("leader-elect-resource-namespace").unwrap_or(&deployment.key.namespace);
    let lease = deployment.value("leader-elect-resource-name").unwrap_or(program);
    let on_lease =
        |(verb, name): (_, &str)| Permission { kind: LEASE, verb, namespace: namespace.into(), name: name.into() };
    permissions.extend([("create", ""), ("get", lease), ("update", lease)].map(on_lease));
    permissions
}

/// Those of `permissions` that `subject` lacks.
async fn denied(
    client: &Client,
    review: Kind,
    subject: &Value,
    permissions: BTreeSet<Permission>,
) -> Result<Vec<Permission>, ApiError> {
    let ask = async |permission: Permission| {
        let Permission { kind, verb, namespace, name } = &permission;
        let (verb, part) = if *verb == "status" { ("patch", "status") } else { (*verb, "") };
        let mut spec = subject.clone();
        spec["resourceAttributes"] = json!({"group": kind.group(), "resource": kind.plural, "subresource": part, "verb": verb, "namespace": namespace, "name": name});
        let answer = client.dry_run_create(review, "", &json!({"spec": spec})).await?;
        Ok((answer["status"]["allowed"] != true).then_some(permission))
    };
    Ok(try_join_all(permissions.into_iter().map(ask)).await?.into_iter().flatten().collect())
}

fn permission_check(subject: &str, denied: Result<Vec<Permission>, ApiError>, status_if_denied: Status) -> Check {
    let (status, message) = match denied {
        Err(error) if error.is_forbidden() => {
            (Status::Unknown, "This check needs permission to create subjectaccessreviews".into())
        }
        Err(error) => (Status::Unknown, error.to_string()),
        Ok(permissions) if permissions.is_empty() => (Status::Ok, "No permission is missing".into()),
        Ok(permissions) => {
            let mut by_verb = BTreeMap::<_, BTreeSet<_>>::new();
            for Permission { kind, verb, .. } in permissions {
                by_verb
                    .entry(if verb == "status" { "patch the status of" } else { verb })
                    .or_default()
                    .insert(kind.definition_name());
            }
            let parts = by_verb.into_iter().map(|(verb, kinds)| format!("{verb} {}", Vec::from_iter(kinds).join(", ")));
            (status_if_denied, format!("May not {}", parts.collect::<Vec<_>>().join("; ")))
        }
    };
    status.of("permissions", subject, message)
}

/// Checks berth-quota's webhook by a dry run of a Job with a queue label, which only the webhook would suspend.
pub(super) async fn webhook(reader: &mut ClusterReader, namespace: &Name) -> Check {
    let found = reader.snapshot.of(MUTATING_WEBHOOKS).find_map(|configuration| configuration.read::<Value>().ok());
    let cannot_list_webhooks = reader.snapshot.failed_list(MUTATING_WEBHOOKS).is_some();
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]});
    let metadata = json!({"generateName": "berth-doctor-", "labels": {QUEUE_NAME_LABEL: "berth-doctor"}});
    let job = json!({"metadata": metadata, "spec": {"template": {"spec": pod}}});
    let (status, message) = match (
        found.is_some() || cannot_list_webhooks,
        reader.client.dry_run_create(JOB, namespace, &job).await,
    ) {
        (_, Err(error)) if error.to_string().contains("failed calling webhook") => {
            (Status::Failed, format!("Jobs with a queue label cannot be created: {error}"))
        }
        (false, _) => (Status::Absent, "It is not installed".into()),
        (true, Ok(job)) if job["spec"]["suspend"] == true => {
            (Status::Ok, "It suspended a Job with a queue label, in a dry run".into())
        }
        (true, Ok(_)) => (
            Status::Warning,
            format!("It did not suspend a Job with a queue label in namespace {namespace}, in a dry run"),
        ),
        (true, Err(error)) => {
            let service = found.as_ref().map(|it| &it["webhooks"][0]["clientConfig"]["service"]);
            match ready_endpoints(reader, service.unwrap_or(&Value::Null)).await {
                Some(0) => (Status::Failed, "Its Service has no ready endpoint".into()),
                Some(count) => (
                    Status::Ok,
                    format!(
                        "Its Service has {count} ready endpoints. The webhook was not tested, as a dry run of a Job was refused"
                    ),
                ),
                None => (Status::Unknown, format!("A dry run of a Job was refused: {error}")),
            }
        }
    };
    status.of("webhook", "berth-quota", message)
}

async fn ready_endpoints(reader: &mut ClusterReader, service: &Value) -> Option<usize> {
    let label_selector = Some(format!("kubernetes.io/service-name={}", service["name"].as_str()?));
    reader.load([Source { label_selector, ..within(ENDPOINTS, &service["namespace"].as_str()?.into()) }]).await;
    let slices = reader.snapshot.of(ENDPOINTS).filter_map(|slice| slice.read::<Value>().ok());
    let ready =
        slices.map(|slice| items(&slice["endpoints"]).iter().filter(|it| it["conditions"]["ready"] != false).count());
    reader.snapshot.failed_list(ENDPOINTS).is_none().then(|| ready.sum())
}
