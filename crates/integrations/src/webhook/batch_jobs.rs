//! The checks of a batch/v1 Job that asks for partial admission.

use super::metadata::newly_set;
use crate::kinds::batch::{COMPLETIONS_FOLLOW, MIN_PARALLELISM, is_true};
use crate::review::{Review, Version};

/// The spellings of true and false that Go's `strconv.ParseBool` takes.
const BOOLEANS: [&str; 12] = ["1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"];

pub(super) fn check(review: &Review) -> Result<(), String> {
    let new = review.new;
    let number = |job: &Version, field: &str| job.object["spec"][field].as_u64();
    let parallelism = |job: &Version| number(job, "parallelism").unwrap_or(1);
    let size = parallelism(new).min(number(new, "completions").unwrap_or(u64::MAX));
    let least = newly_set(review, |job| job.annotation(MIN_PARALLELISM)).and_then(|text| text.parse::<u64>().ok());
    if let Some(least) = least.filter(|least| *least >= size) {
        return Err(format!(
            "{MIN_PARALLELISM} is {least}, which is not below the {size} pods that the Job runs at once"
        ));
    }

    if let Some(text) = newly_set(review, |job| job.annotation(COMPLETIONS_FOLLOW)).filter(|it| !BOOLEANS.contains(it))
    {
        return Err(format!("{COMPLETIONS_FOLLOW} is {text:?}, not true or false"));
    }
    let follows = |job: &Version| job.annotation(COMPLETIONS_FOLLOW).is_some_and(is_true);
    let cannot_follow = |job: &Version| {
        let is_indexed = job.object["spec"]["completionMode"] == "Indexed";
        follows(job) && !(is_indexed && parallelism(job) == number(job, "completions").unwrap_or(1))
    };
    if cannot_follow(new) && !review.old.is_some_and(cannot_follow) {
        return Err(format!(
            "{COMPLETIONS_FOLLOW} needs an Indexed Job whose spec.completions equals spec.parallelism"
        ));
    }

    let runs = |job: &&Version| job.object["spec"]["suspend"] != true;
    let Some(old) = review.old.filter(runs).filter(|_| runs(&new)) else { return Ok(()) };
    if old.annotation(MIN_PARALLELISM).is_some() && parallelism(old) != parallelism(new) {
        return Err(format!("spec.parallelism cannot be changed while a Job with {MIN_PARALLELISM} runs"));
    }
    if follows(old) != follows(new) {
        return Err(format!("{COMPLETIONS_FOLLOW} cannot be changed while it runs"));
    }
    Ok(())
}
