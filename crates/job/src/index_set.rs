//! A set of pod indexes, with a text form whose size is bounded whichever indexes it holds.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_PODS;

/// A set of pod indexes. It is written as ranges such as `0-3,7` or, if that is shorter, as `b` and a bitmap in base64,
/// lowest bit first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct IndexSet(BTreeSet<u32>);

impl IndexSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Deref for IndexSet {
    type Target = BTreeSet<u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for IndexSet {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl From<IndexSet> for String {
    fn from(IndexSet(indexes): IndexSet) -> Self {
        let mut bits = vec![0_u8; indexes.last().map_or(0, |last| *last as usize / 8 + 1)];
        indexes.iter().for_each(|index| bits[*index as usize / 8] |= 1 << (index % 8));
        let bitmap = format!("b{}", STANDARD_NO_PAD.encode(bits));
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run.iter().map(u32::to_string).collect(),
        };
        let ranges = Vec::from_iter(indexes).chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",");
        if ranges.len() <= bitmap.len().max(64) { ranges } else { bitmap }
    }
}

impl TryFrom<String> for IndexSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const INVALID: &str = "expected pod indexes";
        if let Some(bitmap) = text.strip_prefix('b') {
            let bits = STANDARD_NO_PAD.decode(bitmap).map_err(|_| INVALID)?;
            let indexes = (0..MAX_PODS).take(bits.len() * 8);
            return Ok(Self(indexes.filter(|index| bits[*index as usize / 8] & (1 << (index % 8)) != 0).collect()));
        }
        let mut indexes = BTreeSet::new();
        for range in text.split(',').filter(|range| !range.is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [first, last] = [first, last].map(|end| end.parse().ok().filter(|end| *end < MAX_PODS).ok_or(INVALID));
            // Ranges must ascend, which bounds the work of parsing.
            if indexes.last() >= Some(&first?) {
                return Err(INVALID);
            }
            indexes.extend(first?..=last?);
        }
        Ok(Self(indexes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_set_is_short_and_comes_back() {
        assert_eq!(String::from(IndexSet([0, 1, 2, 3, 7].into())), "0-3,7");
        for step in [1, 2, 3, 1000] {
            let set = IndexSet((0..MAX_PODS).step_by(step).collect());
            let text = String::from(set.clone());
            assert!(text.len() < 8400, "{step}");
            assert_eq!(IndexSet::try_from(text), Ok(set));
        }
        for bad in ["0-4000000000", "x", "3,1", "b!"] {
            assert!(IndexSet::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }
}
