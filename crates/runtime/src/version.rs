//! Comparison of resourceVersions, which is used to detect a restore of etcd.

/// Whether `version` was stored before `other`. A version that is not a number, as an aggregated API may give, is
/// neither older nor newer.
pub(crate) fn is_older(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version < other)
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
