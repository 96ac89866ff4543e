//! The keys of labels and annotations, and the names of a Job's objects. Other programs rely on them.

use berth_core::truncated;
use sha1::{Digest, Sha1};

/// The label that every pod of a Volcano Job has. Only such pods are watched.
pub const JOB_NAME: &str = "volcano.sh/job-name";
pub(crate) const JOB_NAMESPACE: &str = "volcano.sh/job-namespace";
pub(crate) const TASK: &str = "volcano.sh/task-spec";
pub(crate) const INDEX: &str = "volcano.sh/task-index";
pub(crate) const VERSION: &str = "volcano.sh/job-version";
pub(crate) const PARTITION: &str = "volcano.sh/partition-id";
pub(crate) const FORWARDING: &str = "volcano.sh/job-forwarding";

pub(crate) const STATE_ANNOTATION: &str = "berth.dev/job-state";
/// The annotation with which a user hands over a Job that another controller has run.
pub(crate) const ADOPT_ANNOTATION: &str = "berth.dev/adopt";
/// The annotation that tells berth's pods from another controller's, even after their finalizer has been removed.
pub(crate) const MADE_BY_ANNOTATION: &str = "berth.dev/made-by";
/// The finalizer that keeps a pod until its outcome is stored.
pub(crate) const FINALIZER: &str = "berth.dev/job-tracking";

pub(crate) fn pod(job: &str, task: &str, index: u32) -> String {
    format!("{job}-{task}-{index}")
}

pub(crate) fn ssh_secret(job: &str) -> String {
    format!("{job}-ssh")
}

pub(crate) fn ssh_config_map(job: &str) -> String {
    format!("{job}-ssh-hosts")
}

/// A short hash of the parts, which is the same in every process.
pub(crate) fn digest(parts: &[&str]) -> [u8; 6] {
    let whole = Sha1::digest(parts.join("\n"));
    std::array::from_fn(|index| whole[index])
}

pub(crate) fn suffix(parts: &[&str]) -> String {
    digest(parts).map(|byte| format!("{byte:02x}")).concat()
}

/// The name of a volume, made from a Job's name, which may be too long for one and may contain dots.
pub(crate) fn volume(job: &str, suffix: &str) -> String {
    format!("{}-{suffix}", truncated(job, 62 - suffix.len()).replace('.', "-"))
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}
