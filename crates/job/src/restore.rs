//! The marks that a restore from a backup leaves on a Job.

use berth_api::meta::Metadata;

/// The labels or annotations that name a restore: Velero's, and one for any other tool to set.
const RESTORE_KEYS: [&str; 3] = ["velero.io/backup-name", "velero.io/restore-name", "berth.dev/restore-name"];

/// Names the restore that a Job bears the marks of. Empty if there is none.
///
/// A plain copy of a restored Job has its marks too, so only a name that the stored state does not have means a restore.
pub(crate) fn restore_name(metadata: &Metadata) -> String {
    let value = |key| metadata.labels.get(key).or_else(|| metadata.annotations.get(key));
    let values = RESTORE_KEYS.into_iter().filter_map(value).map(|value| berth_core::truncated(value, 253));
    values.collect::<Vec<_>>().join("/")
}
