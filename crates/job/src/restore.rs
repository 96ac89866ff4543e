//! Recognises a Job that was restored from a backup, by its labels and annotations.

use berth_api::meta::Metadata;

/// The labels or annotations that name a restore: Velero's, and one for any other tool to set.
const RESTORE_KEYS: [&str; 3] = ["velero.io/backup-name", "velero.io/restore-name", "berth.dev/restore-name"];

/// The name of the restore that a Job's labels or annotations give. It is empty if they give none.
///
/// A plain copy of a restored Job has the same labels, so only a name that differs from the stored state's means a
/// restore.
pub(crate) fn restore_name(metadata: &Metadata) -> String {
    let value = |key| metadata.labels.get(key).or_else(|| metadata.annotations.get(key));
    let values = RESTORE_KEYS.into_iter().filter_map(value).map(|value| berth_core::truncated(value, 253));
    values.collect::<Vec<_>>().join("/")
}
