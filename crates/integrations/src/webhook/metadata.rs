//! The checks of Kueue's labels and annotations that several families of kinds share.

use std::collections::BTreeSet;

use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_JOB, SPARK_APPLICATION};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_core::selector::is_subdomain;
use berth_workload::features::GATE_ANNOTATION;
use berth_workload::slice::{self, ELASTIC_ANNOTATION};

use crate::queueing_keys::{MAX_SECONDS_LABEL, PREBUILT_KEY, PRIORITY_CLASS_LABEL};
use crate::review::{Review, Version};

const LONGEST_GATE: usize = 63;

/// The value that a request gives to something, unless the stored object has that value already. A fault that is stored
/// must not block other changes.
pub(super) fn newly_set<'a>(review: &Review<'a>, read: impl Fn(&'a Version) -> Option<&'a str>) -> Option<&'a str> {
    read(review.new).filter(|value| review.old.and_then(&read) != Some(value))
}

/// The checks for every kind.
pub(super) fn check(review: &Review) -> Result<(), String> {
    if let Some(queue) = newly_set(review, Version::queue).filter(|queue| !is_subdomain(queue)) {
        return Err(format!("{QUEUE_NAME_LABEL} is {queue:?}, which no LocalQueue can be named"));
    }
    let is_elastic = |version: &Version| slice::is_elastic(version.metadata());
    let can_be_elastic = review.kind == JOB || review.kind.group() == RAY_JOB.group();
    if review.old.is_none() && is_elastic(review.new) && !can_be_elastic {
        return Err(format!("{ELASTIC_ANNOTATION} cannot be set on the kind {}", review.kind.name));
    }
    if let Some(gates) = newly_set(review, |it| it.annotation(GATE_ANNOTATION)) {
        check_gates(gates, review.old)?;
    }
    let Some(old) = review.old else { return Ok(()) };
    if is_elastic(old) != is_elastic(review.new) {
        return Err(format!("{ELASTIC_ANNOTATION} cannot be changed"));
    }
    if old.label(PRIORITY_CLASS_LABEL).is_some() && review.new.label(PRIORITY_CLASS_LABEL).is_none() {
        return Err(format!("{PRIORITY_CLASS_LABEL} cannot be removed"));
    }
    Ok(())
}

/// The checks for a job or a pod. `is_held` says whether a version is suspended or gated.
pub(super) fn check_workload_keys(review: &Review, is_held: impl Fn(&Version) -> bool) -> Result<(), String> {
    let is_positive = |text: &&str| text.parse::<i32>().is_ok_and(|seconds| seconds > 0);
    if let Some(text) = newly_set(review, |it| it.label(MAX_SECONDS_LABEL)).filter(|it| !is_positive(it)) {
        return Err(format!("{MAX_SECONDS_LABEL} is {text:?}, not a positive number below 2^31"));
    }
    if let Some(name) = newly_set(review, |it| it.annotation_or_label(PREBUILT_KEY)) {
        if review.kind == SPARK_APPLICATION {
            return Err(format!("{PREBUILT_KEY} cannot be set on the kind {}", review.kind.name));
        }
        if !is_subdomain(name) {
            return Err(format!("{PREBUILT_KEY} is {name:?}, which no Workload can be named"));
        }
    }
    let (Some(old), new) = (review.old, review.new) else { return Ok(()) };
    let runs = !is_held(new);
    // An elastic job grows by naming its next prebuilt slice.
    let prebuilt = [old, new].map(|job| job.annotation_or_label(PREBUILT_KEY));
    let names_next_slice = slice::is_elastic(new.metadata()) && prebuilt.iter().all(Option::is_some);
    let changes = [
        (QUEUE_NAME_LABEL, runs && old.queue() != new.queue()),
        (PREBUILT_KEY, runs && prebuilt[0] != prebuilt[1] && !names_next_slice),
        (MAX_SECONDS_LABEL, (runs || !is_held(old)) && old.label(MAX_SECONDS_LABEL) != new.label(MAX_SECONDS_LABEL)),
    ];
    if let Some((key, _)) = changes.into_iter().find(|(_, is_denied)| *is_denied) {
        return Err(format!("{key} cannot be added, changed or removed while it runs"));
    }
    if runs && old.label(PRIORITY_CLASS_LABEL).is_none() && new.label(PRIORITY_CLASS_LABEL).is_some() {
        return Err(format!("{PRIORITY_CLASS_LABEL} cannot be added while it runs"));
    }
    Ok(())
}

/// Checks a new value of the annotation that lists admission gates.
fn check_gates(list: &str, old: Option<&Version>) -> Result<(), String> {
    let gates: Vec<_> = list.split(',').map(str::trim).collect();
    let mut seen = BTreeSet::new();
    for gate in &gates {
        let is_path = |path: &str| {
            !path.is_empty() && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+;=:".contains(c))
        };
        let has_form = gate.split_once('/').is_some_and(|(domain, path)| is_subdomain(domain) && is_path(path));
        if !has_form || gate.len() > LONGEST_GATE {
            return Err(format!(
                "{GATE_ANNOTATION} has {gate:?}, which is not a name like example.com/gate of at most {LONGEST_GATE} \
                 characters"
            ));
        }
        if !seen.insert(gate) {
            return Err(format!("{GATE_ANNOTATION} has {gate:?} twice"));
        }
    }
    let Some(old) = old else { return Ok(()) };
    let former: BTreeSet<_> = old.annotation(GATE_ANNOTATION).unwrap_or_default().split(',').map(str::trim).collect();
    match gates.iter().find(|gate| !former.contains(*gate)) {
        Some(gate) => Err(format!("{GATE_ANNOTATION} cannot gain {gate:?}: after creation, gates can only be removed")),
        None => Ok(()),
    }
}
