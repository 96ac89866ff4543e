//! The annotation that turns backfill on for a ClusterQueue.

use berth_api::meta::Metadata;
use berth_core::truncated;

pub(crate) const BACKFILL_ANNOTATION: &str = "berth.dev/backfill";
/// The most bytes of a bad value that a message repeats.
const LONGEST_VALUE: usize = 40;

/// Whether a ClusterQueue asks for backfill. The error says what is wrong with its annotation.
pub fn asks_for_backfill(queue: &Metadata) -> Result<bool, String> {
    match queue.annotations.get(BACKFILL_ANNOTATION).map(String::as_str) {
        Some("true") => Ok(true),
        None | Some("false") => Ok(false),
        Some(other) => Err(format!(
            "Backfill is off, because the annotation {BACKFILL_ANNOTATION} is {:?}, and must be \"true\" or \"false\"",
            truncated(other, LONGEST_VALUE)
        )),
    }
}
