//! SparkApplication, of Kubeflow's Spark operator.

mod role;
mod sizing;

use std::collections::BTreeMap;

use berth_api::frameworks::SPARK_APPLICATION;
use berth_api::{Document, Name};
use berth_core::lifecycle::{Finish, FinishOutcome, Lifecycle, Phase, Untimed, lifecycle_of};
use serde_json::Value;

use self::role::Role;
use super::correction::charge_as;
use crate::description::{AdditionsPlace, Description, JobKind, PodSetDescription, PodsStatus};

pub(crate) const JOB_KIND: JobKind = JobKind {
    webhook_denial,
    ..JobKind::new(SPARK_APPLICATION, "sparkoperator.k8s.io/sparkapplication", ".spec.suspend", describe)
};

/// How many executors Spark asks for when nothing says.
const DEFAULT_EXECUTORS: u32 = 2;

fn describe(job: &Document) -> Result<(Lifecycle, Description), String> {
    let (driver, executor) = (Role::read(job, "driver")?, Role::read(job, "executor")?);
    let instances: Option<u32> = job.get(".spec.executor.instances")?;
    let configured = || executor.setting("spark.executor.instances", |text| text.parse().ok());
    let executors = instances.map_or_else(configured, |count| Ok(Some(count)));
    let mut spec_error = executors.clone().err().or(dynamic_allocation(job, &executor)?);
    let executors = executors.ok().flatten().unwrap_or(DEFAULT_EXECUTORS);

    let (mut pod_sets, mut uncorrected) = (Vec::new(), Vec::new());
    for (role, count, kueues_count) in [(&driver, 1, 1), (&executor, executors, instances.unwrap_or(0))] {
        let pod_set = |template: &Value, count| {
            PodSetDescription::with_place(role.name, AdditionsPlace::SparkRole(role.name), Some(template.into()), count)
        };
        let mut template = role.kueues_template();
        uncorrected.push(pod_set(&template, kueues_count));
        role.add_all_placement(&mut template);
        let in_role = |error| format!("spec.{}: {error}", role.name);
        let charged = sizing::real_template(role).and_then(|real| charge_as(&mut template, &real).map_err(in_role));
        spec_error = spec_error.or(charged.err());
        pod_sets.push(pod_set(&template, count));
    }

    let state: Name = job.or_default(".status.applicationState.state")?;
    let executor_states: BTreeMap<String, Name> = job.or_default(".status.executorState")?;
    let ready = executor_states.values().filter(|state| ["RUNNING", "COMPLETED"].contains(&state.as_str())).count();
    let description = Description {
        pod_sets,
        uncorrected_pod_sets: Some(uncorrected),
        pods: PodsStatus {
            are_ready: state == "RUNNING" && u32::try_from(ready).unwrap_or(u32::MAX) >= executors,
            // From any other state, the operator takes a suspended application to SUSPENDED once its driver has gone.
            any_active: !["", "SUSPENDED"].contains(&state.as_str()),
            ..PodsStatus::default()
        },
        spec_error,
        ..Description::default()
    };
    if state == "SUBMISSION_FAILED" && !will_be_submitted_again(job)? {
        let finish = Finish { outcome: FinishOutcome::Failed, time: Err(Untimed::NoTime) };
        return Ok((Phase::Finished(finish).into(), description));
    }
    Ok((lifecycle_of(SPARK_APPLICATION, job)?, description))
}

/// Why the number of executors cannot be known, if it cannot.
fn dynamic_allocation(job: &Document, executor: &Role) -> Result<Option<String>, String> {
    const KEY: &str = "spark.dynamicAllocation.enabled";
    let is_configured = executor.conf.get(KEY).is_some_and(|text| text.trim().eq_ignore_ascii_case("true"));
    let field =
        (job.or_default::<bool>(".spec.dynamicAllocation.enabled")?.then(|| "spec.dynamicAllocation.enabled".into()))
            .or_else(|| is_configured.then(|| format!("{KEY} in spec.sparkConf")));
    Ok(field.map(|field| format!("{field} is true, but a queued application needs a fixed number of executors")))
}

fn will_be_submitted_again(job: &Document) -> Result<bool, String> {
    let retries: Option<i64> = job.get(".spec.restartPolicy.onSubmissionFailureRetries")?;
    let attempts: i64 = job.or_default(".status.submissionAttempts")?;
    Ok(match job.or_default::<Name>(".spec.restartPolicy.type")?.as_str() {
        "Always" => true,
        "OnFailure" => retries.is_some_and(|retries| attempts <= retries),
        _ => false,
    })
}

fn webhook_denial(job: &Document) -> Option<String> {
    let mode = job.get::<Name>(".spec.mode").ok()??;
    (mode != "cluster").then(|| format!("spec.mode is {mode:?}, but a queued application must run in mode \"cluster\""))
}
