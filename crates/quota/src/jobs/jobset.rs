//! JobSet.

use berth_api::jobset::{Dependency, JOB_SET, JobSet, ReplicatedJob};
use berth_api::meta::Kind;
use berth_core::conditions;

use super::batch::pods_at_once;
use super::{Description, JobKind, Part, PodsStatus};

impl JobKind for JobSet {
    const KIND: Kind = JOB_SET;
    const FRAMEWORK: &str = "jobset.x-k8s.io/jobset";

    fn describe(&self) -> Description<'_> {
        let whole = |count: i32| u32::try_from(count).unwrap_or(0);
        let reports = self.status.replicated_jobs_status.as_deref().unwrap_or_default();
        // Its replicas, and how many of them are ready and have succeeded.
        let progress = |role: &ReplicatedJob| {
            let report = reports.iter().find(|report| report.name == *role.name);
            let (ready, succeeded) = report.map_or((0, 0), |report| (report.ready, report.succeeded));
            (whole(role.replicas.unwrap_or(1)), whole(ready), whole(succeeded))
        };
        let roles = &self.spec.replicated_jobs;
        let parts = roles.iter().enumerate().map(|(index, role)| {
            let ((replicas, _, succeeded), each) = (progress(role), pods_at_once(&role.template.spec));
            Part {
                name: role.name.clone(),
                pointer: format!("/spec/replicatedJobs/{index}/template/spec/template"),
                template: role.template.spec.template.as_ref(),
                count: replicas.saturating_mul(each),
                min_count: None,
                needed: replicas.saturating_sub(succeeded).saturating_mul(each),
            }
        });
        // A stage that waits for an earlier one to complete has no pods yet, and is not waited for.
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
        Description {
            is_suspended: self.spec.suspend,
            managed_by: self.spec.managed_by.as_deref(),
            parts: parts.collect(),
            size_fields: &[],
            is_template_locked: false,
            pods: PodsStatus {
                are_ready: roles.iter().zip(is_deferred).all(|(role, is_deferred)| is_deferred || is_ready(role)),
                any_active: reports.iter().any(|report| report.active > 0),
                // Only its Jobs know.
                any_terminating: false,
                stopped_at: conditions::find_true(&self.status.conditions, "Suspended").and_then(conditions::since),
            },
            flaw: None,
        }
    }
}
