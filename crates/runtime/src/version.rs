//! Comparison of resourceVersions, which is used to detect a restore of etcd.

use std::num::NonZeroU64;

/// A resourceVersion as a number. `None` for one that is no number, as an aggregated API may give.
pub(crate) fn number(version: &str) -> Option<NonZeroU64> {
    version.parse().ok()
}

/// Whether `version` was stored before `other`. A version that is not a number is neither older nor newer.
pub(crate) fn is_older(version: &str, other: &str) -> bool {
    matches!((number(version), number(other)), (Some(version), Some(other)) if version < other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_numbers_or_not_at_all() {
        let pairs = [("9", "10"), ("10", "9"), ("9", "9"), ("", "9"), ("9", ""), ("a", "b")];
        assert_eq!(pairs.map(|(version, other)| is_older(version, other)), [true, false, false, false, false, false]);
    }
}
