//! JobSet.

use berth_api::Document;
use berth_api::batch::JOB;
use berth_api::jobset::{Dependency, JOB_SET, JobSet, ReplicatedJob};
use berth_core::conditions;
use berth_core::lifecycle::{Lifecycle, Work};

use super::batch::{COMPLETION_INDEX_LABEL, pods_at_once};
use crate::description::{Description, JobKind, PodSetDescription, PodsStatus};
use crate::topology_annotations::IndexLabels;

/// The label that numbers the Jobs of one replicated job.
const JOB_INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-index";

pub(crate) const JOB_KIND: JobKind =
    JobKind { child_kinds: &[JOB], ..JobKind::new(JOB_SET, "jobset.x-k8s.io/jobset", ".spec.suspend", describe) };

fn describe(object: &Document) -> Result<(Lifecycle, Description), String> {
    let job_set =
        JobSet { spec: object.or_default(".spec")?, status: object.or_default(".status")?, ..JobSet::default() };
    let lifecycle = job_set.lifecycle();
    let whole = |count: i32| u32::try_from(count).unwrap_or(0);
    let reports = job_set.status.replicated_jobs_status.as_deref().unwrap_or_default();
    // For one replicated job: its replicas, how many of them are ready, and how many have succeeded.
    let progress = |role: &ReplicatedJob| {
        let report = reports.iter().find(|report| report.name == *role.name);
        let (ready, succeeded) = report.map_or((0, 0), |report| (report.ready, report.succeeded));
        (whole(role.replicas.unwrap_or(1)), whole(ready), whole(succeeded))
    };
    let roles = &job_set.spec.replicated_jobs;
    let pod_sets = roles.iter().enumerate().map(|(index, role)| {
        let ((replicas, _, succeeded), each) = (progress(role), pods_at_once(&role.template.spec));
        let pointer = format!("/spec/replicatedJobs/{index}/template/spec/template");
        let template = role.template.spec.template.clone();
        PodSetDescription {
            needed: replicas.saturating_sub(succeeded).saturating_mul(each),
            index_labels: Some(IndexLabels {
                sub_group_index_label: Some(JOB_INDEX_LABEL.into()),
                sub_group_count: Some(replicas),
                ..IndexLabels::of_pods(COMPLETION_INDEX_LABEL)
            }),
            ..PodSetDescription::new(&role.name, pointer, template, replicas.saturating_mul(each))
        }
    });
    // A replicated job that depends on another's completion has no pods yet, so readiness does not wait for it.
    let mut is_deferred = Vec::new();
    for (index, role) in roles.iter().enumerate() {
        let defers = |dependency: &Dependency| {
            roles[..index].iter().zip(&is_deferred).any(|(earlier, is_deferred)| {
                let (replicas, _, succeeded) = progress(earlier);
                earlier.name == dependency.name
                    && (*is_deferred || (dependency.status == "Complete" && succeeded < replicas))
            })
        };
        is_deferred.push(role.depends_on.iter().flatten().any(defers));
    }
    let is_ready = |role| {
        let (replicas, ready, succeeded) = progress(role);
        ready.saturating_add(succeeded) >= replicas
    };
    let description = Description {
        managed_by: job_set.spec.managed_by.clone(),
        pod_sets: pod_sets.collect(),
        pod_set_name_field: Some("spec.replicatedJobs[].name"),
        pods: PodsStatus {
            are_ready: roles.iter().zip(is_deferred).all(|(role, is_deferred)| is_deferred || is_ready(role)),
            any_active: reports.iter().any(|report| report.active > 0),
            // A JobSet's status does not count terminating pods. Those of its child Jobs do.
            any_terminating: false,
            stopped_at: conditions::find_true(&job_set.status.conditions, "Suspended").and_then(conditions::since),
        },
        ..Description::default()
    };
    Ok((lifecycle, description))
}
