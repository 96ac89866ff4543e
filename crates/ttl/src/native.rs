//! The frameworks' own TTL fields, where they delete the object itself.
//!
//! The field of a `v2beta1` MPIJob deletes only its launcher, and a RayJob's `ttlSecondsAfterFinished` alone only its
//! cluster, so those do not count.

use berth_api::Document;
use berth_api::batch::JOB;
use berth_api::frameworks::{KUBEFLOW_JOBS, RAY_JOB, SPARK_APPLICATION, VOLCANO_JOB, WORKFLOW};
use berth_api::jobset::JOB_SET;
use berth_api::meta::{Kind, Labels};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NativeTtl {
    /// The field's path, for messages.
    pub field: &'static str,
    /// The TTL. `None` if the field does not cover the object's outcome, or the object has not finished.
    pub seconds: Option<i64>,
}

pub(crate) fn read(kind: Kind, object: &Document) -> Result<Option<NativeTtl>, String> {
    let field = match kind {
        _ if [JOB, JOB_SET, VOLCANO_JOB].contains(&kind) => ".spec.ttlSecondsAfterFinished",
        _ if KUBEFLOW_JOBS.contains(&kind) => ".spec.runPolicy.ttlSecondsAfterFinished",
        _ if kind == SPARK_APPLICATION => ".spec.timeToLiveSeconds",
        _ if kind == WORKFLOW => return argo(object),
        _ if kind == RAY_JOB => return ray(object),
        _ => return Ok(None),
    };
    Ok(object.get(field)?.map(|seconds| NativeTtl { field, seconds: Some(seconds) }))
}

fn argo(workflow: &Document) -> Result<Option<NativeTtl>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct TtlStrategy {
        seconds_after_success: Option<i64>,
        seconds_after_failure: Option<i64>,
        seconds_after_completion: Option<i64>,
    }
    for field in [".spec.ttlStrategy", ".status.storedWorkflowTemplateSpec.ttlStrategy"] {
        let Some(strategy) = workflow.get::<TtlStrategy>(field)? else { continue };
        let by_outcome = match workflow.or_default::<String>(".status.phase")?.as_str() {
            "Succeeded" => strategy.seconds_after_success,
            "Failed" => strategy.seconds_after_failure,
            _ => None,
        };
        return Ok(Some(NativeTtl { field, seconds: by_outcome.or(strategy.seconds_after_completion) }));
    }
    Ok(None)
}

fn ray(job: &Document) -> Result<Option<NativeTtl>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct DeletionStrategy {
        on_success: DeletionRule,
        on_failure: DeletionRule,
        deletion_rules: Vec<DeletionRule>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct DeletionRule {
        policy: String,
        condition: DeletionCondition,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct DeletionCondition {
        job_status: Option<String>,
        job_deployment_status: Option<String>,
        ttl_seconds: i64,
    }
    const FIELD: &str = ".spec.deletionStrategy";
    let DeletionStrategy { on_success, on_failure, deletion_rules: mut rules } = job.or_default(FIELD)?;
    let ttl_seconds = job.or_default(".spec.ttlSecondsAfterFinished")?;
    rules.extend([(on_success, "SUCCEEDED"), (on_failure, "FAILED")].map(|(rule, status)| DeletionRule {
        condition: DeletionCondition { job_status: Some(status.into()), job_deployment_status: None, ttl_seconds },
        ..rule
    }));
    rules.retain(|rule| rule.policy == "DeleteSelf");
    if rules.is_empty() || !job.or_default::<Labels>(".spec.clusterSelector")?.is_empty() {
        return Ok(None);
    }
    let status = Some(job.or_default(".status.jobStatus")?);
    let deployment = Some(job.or_default(".status.jobDeploymentStatus")?);
    let met = rules.iter().map(|rule| &rule.condition);
    let met = met.filter(|when| when.job_status == status || when.job_deployment_status == deployment);
    Ok(Some(NativeTtl { field: FIELD, seconds: met.map(|when| when.ttl_seconds).min() }))
}
