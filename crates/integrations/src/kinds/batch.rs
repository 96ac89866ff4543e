//! batch/v1 Job.

use berth_api::Document;
use berth_api::batch::{JOB, Job, JobSpec, JobStatus};
use berth_core::conditions;
use berth_core::lifecycle::{Lifecycle, Work};

use crate::description::{Description, JobKind, PodSetDescription, PodsStatus, Resizing, SizeField, TemplateLock};
use crate::topology_annotations::IndexLabels;

pub(crate) const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
pub(crate) const COMPLETIONS_FOLLOW: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";

/// The label that numbers the pods of an Indexed Job.
pub(super) const COMPLETION_INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";

pub(crate) const JOB_KIND: JobKind =
    JobKind { locks_template: true, ..JobKind::new(JOB, "batch/job", ".spec.suspend", describe) };

fn describe(object: &Document) -> Result<(Lifecycle, Description), String> {
    let job = Job { spec: object.or_default(".spec")?, status: object.or_default(".status")?, ..Job::default() };
    let lifecycle = job.lifecycle();
    let (spec, status, annotations) = (job.spec, &job.status, &object.metadata.annotations);
    let count = pods_at_once(&spec);
    let least = annotations.get(MIN_PARALLELISM).map(|text| text.parse().ok().filter(|least| *least > 0).ok_or(text));
    let min_count = least.and_then(Result::ok).map(|least: u32| least.min(count)).filter(|least| *least > 0);
    let follow = annotations.get(COMPLETIONS_FOLLOW).is_some_and(|text| is_true(text));

    // After an Indexed Job has shrunk, its status may still list indexes that it no longer has.
    let count_own = |ranges: &str| count_indexes_below(spec.completions.unwrap_or(u32::MAX), ranges);
    let completed: Option<String> = object.or_default(".status.completedIndexes")?;
    let succeeded = completed.as_deref().map_or(status.succeeded, count_own);
    let over = succeeded.saturating_add(status.failed_indexes.as_deref().map_or(0, count_own));
    let needed = match over {
        0 => u32::MAX,
        _ => spec.completions.unwrap_or(count).saturating_sub(over),
    };
    let uncounted = u32::try_from(status.uncounted_terminated_pods.succeeded.len()).unwrap_or(u32::MAX);
    // Lowering `completions` drops the indexes beyond it. The annotation asks for that, but it is safe only for a Job
    // that runs all its indexes at once and has not finished any.
    let shrinks_completions = follow
        && spec.completion_mode.as_deref() == Some("Indexed")
        && spec.completions == spec.parallelism
        && (over, uncounted) == (0, 0);
    // An index that has failed for good will never be ready, and is not waited for.
    let ready = status.ready.unwrap_or(0).saturating_add(over).saturating_add(uncounted);
    let description = Description {
        resizing: Some(Resizing { gated_pod_sets: 1, ready_pods: Some(ready), is_autoscaled: false }),
        managed_by: spec.managed_by,
        pod_sets: vec![PodSetDescription {
            min_count,
            needed,
            index_labels: Some(IndexLabels::of_pods(COMPLETION_INDEX_LABEL)),
            ..PodSetDescription::new("main", "/spec/template".into(), spec.template, count)
        }],
        size_fields: match (min_count, shrinks_completions) {
            (None, _) => &[],
            (Some(_), false) => &[SizeField::Parallelism],
            (Some(_), true) => &[SizeField::Parallelism, SizeField::Completions],
        },
        template_lock: template_lock(status),
        pods: PodsStatus {
            are_ready: ready >= count,
            any_active: status.active > 0,
            any_terminating: status.terminating > 0,
            stopped_at: conditions::find_true(&status.conditions, "Suspended").and_then(conditions::since),
        },
        annotation_error: least
            .and_then(Result::err)
            .map(|text| format!("{MIN_PARALLELISM} is {text:?}, not a positive number")),
        ..Description::default()
    };
    Ok((lifecycle, description))
}

fn template_lock(status: &JobStatus) -> Option<TemplateLock> {
    let has_started = status.start_time.is_some();
    if status.active > 0 || (has_started && !conditions::is_true(&status.conditions, "Suspended")) {
        return Some(TemplateLock::NotYetStopped);
    }
    has_started.then_some(TemplateLock::StartTime)
}

/// Whether an Indexed Job asks for `completions` to be lowered together with `parallelism` in a partial admission.
pub(crate) fn asks_completions_to_follow(job: &serde_json::Value) -> bool {
    job["spec"]["completionMode"] == "Indexed"
        && job["metadata"]["annotations"][COMPLETIONS_FOLLOW].as_str().is_some_and(is_true)
}

/// Whether a text is true as Go's `strconv.ParseBool` reads it, which is how Kueue reads the annotation.
pub(crate) fn is_true(text: &str) -> bool {
    ["1", "t", "true"].contains(&&*text.to_lowercase())
}

/// The most pods that a Job runs at one time.
pub(super) fn pods_at_once(spec: &JobSpec) -> u32 {
    spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX))
}

/// The number of indexes in a list such as `1,3-5` that are less than `end`.
fn count_indexes_below(end: u32, ranges: &str) -> u32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.min(end.checked_sub(1)?).checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    ranges.split(',').filter_map(length).fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn indexes_are_counted() {
        let counts = |end| ["", "7", "1,3-5", "5-3,x"].map(|ranges| super::count_indexes_below(end, ranges));
        assert_eq!([8, 5, 0].map(counts), [[0, 1, 4, 0], [0, 0, 3, 0], [0; 4]]);
    }
}
