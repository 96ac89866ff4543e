//! A placement as it is stored in `topologyAssignment`.
//!
//! v1beta2 packs the leaves into slices, which have nothing to do with slices of pods. v1beta1 lists them.

use berth_api::kueue::TopologyAssignment;
use berth_api::{Name, UnknownFields};
use serde::Deserialize;
use serde_json::{Value, json};

use super::placement::Placement;

/// The most leaves that Kueue's CRD allows in one slice.
const MAX_LEAVES_IN_A_SLICE: usize = 100_000;

#[derive(Deserialize)]
struct StoredAssignment {
    levels: Vec<Name>,
    #[serde(default)]
    slices: Vec<StoredSlice>,
    #[serde(default)]
    domains: Vec<StoredDomain>,
}

#[derive(Deserialize)]
struct StoredDomain {
    values: Vec<Name>,
    count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredSlice {
    domain_count: usize,
    values_per_level: Vec<Column<Name, Affixed>>,
    pod_counts: Column<u32, Vec<u32>>,
}

/// One value for all leaves of a slice, or one for each.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Column<One, Each> {
    Universal(One),
    Individual(Each),
}

#[derive(Deserialize)]
struct Affixed {
    #[serde(default)]
    prefix: String,
    #[serde(default)]
    suffix: String,
    roots: Vec<String>,
}

impl Placement {
    /// Reads a `topologyAssignment` of either API version.
    pub fn decode(stored: &TopologyAssignment) -> Result<Self, String> {
        let stored: StoredAssignment = serde_json::from_value(json!(stored)).map_err(|error| error.to_string())?;
        let mut placement = Self::new(stored.levels);
        let check_width = |values: usize, levels: &[Name]| match values == levels.len() && values > 0 {
            true => Ok(()),
            false => Err(format!("a domain has {values} values for {} levels", levels.len())),
        };
        for StoredDomain { values, count } in stored.domains {
            check_width(values.len(), placement.levels())?;
            placement.push(values, count);
        }
        for slice in &stored.slices {
            check_width(slice.values_per_level.len(), placement.levels())?;
            slice.check_lengths()?;
            (0..slice.domain_count).for_each(|index| placement.push(slice.values(index), slice.count(index)));
        }
        Ok(placement)
    }

    /// The `topologyAssignment` of v1beta2.
    pub fn encode(&self) -> TopologyAssignment {
        let leaves: Vec<_> = self.leaves().collect();
        let slices = leaves.chunks(MAX_LEAVES_IN_A_SLICE).map(|leaves| {
            let level = |level: usize| pack(&leaves.iter().map(|(values, _)| &values[level]).collect::<Vec<_>>());
            let counts: Vec<u32> = leaves.iter().map(|(_, count)| *count).collect();
            json!({
                "domainCount": leaves.len(),
                "valuesPerLevel": (0..self.levels().len()).map(level).collect::<Value>(),
                "podCounts": universal(&counts).unwrap_or_else(|| json!({"individual": counts})),
            })
        });
        UnknownFields::from_iter([("levels".into(), json!(self.levels())), ("slices".into(), slices.collect())]).into()
    }
}

impl StoredSlice {
    /// Checks `domainCount` against the lists. Leaves differ in some level, so a slice of several has a list of roots,
    /// and a few bytes cannot ask for any amount of memory.
    fn check_lengths(&self) -> Result<(), String> {
        let of_roots = |column: &Column<_, Affixed>| match column {
            Column::Universal(_) => None,
            Column::Individual(affixed) => Some(affixed.roots.len()),
        };
        let mut lengths: Vec<_> = self.values_per_level.iter().filter_map(of_roots).collect();
        lengths.extend(lengths.is_empty().then_some(1));
        if let Column::Individual(counts) = &self.pod_counts {
            lengths.push(counts.len());
        }
        match lengths.into_iter().find(|length| *length != self.domain_count) {
            Some(length) => Err(format!("a slice has a domainCount of {}, and {length} values", self.domain_count)),
            None => Ok(()),
        }
    }

    fn values(&self, index: usize) -> impl Iterator<Item = Name> {
        self.values_per_level.iter().map(move |column| match column {
            Column::Universal(value) => value.clone(),
            Column::Individual(Affixed { prefix, suffix, roots }) => {
                format!("{prefix}{}{suffix}", roots[index]).as_str().into()
            }
        })
    }

    fn count(&self, index: usize) -> u32 {
        match &self.pod_counts {
            Column::Universal(count) => *count,
            Column::Individual(counts) => counts[index],
        }
    }
}

/// The column for values that are all the same.
fn universal<T: PartialEq + serde::Serialize>(values: &[T]) -> Option<Value> {
    values.first().filter(|first| values.iter().all(|value| value == *first)).map(|first| json!({"universal": first}))
}

/// The column of one level, with the longest suffix that its values share, and then the longest prefix.
fn pack(values: &[&Name]) -> Value {
    universal(values).unwrap_or_else(|| {
        let whole = values.iter().map(|value| value.as_str());
        let suffix = whole.clone().reduce(|mut shared, value| {
            while !value.ends_with(shared) {
                shared = shared.strip_prefix(|_| true).unwrap_or_default();
            }
            shared
        });
        let stems = whole.filter_map(|value| value.strip_suffix(suffix.unwrap_or_default()));
        let prefix = stems.clone().reduce(|mut shared, stem| {
            while !stem.starts_with(shared) {
                shared = shared.strip_suffix(|_| true).unwrap_or_default();
            }
            shared
        });
        let roots = stems.filter_map(|stem| stem.strip_prefix(prefix.unwrap_or_default()));
        let mut individual = json!({"roots": roots.collect::<Value>()});
        for (field, affix) in [("prefix", prefix), ("suffix", suffix)] {
            if let Some(affix) = affix.filter(|affix| !affix.is_empty()) {
                individual[field] = affix.into();
            }
        }
        json!({"individual": individual})
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(stored: Value) -> Result<Placement, String> {
        Placement::decode(&serde_json::from_value(stored).unwrap())
    }

    #[test]
    fn both_encodings_give_the_same_leaves_and_shared_text_is_stored_once() {
        let listed = json!({"levels": ["block", "rack"], "domains": [
            {"values": ["b1", "r-1.eu"], "count": 2}, {"values": ["b1", "r-11.eu"], "count": 1}]});
        let packed = json!({"levels": ["block", "rack"], "slices": [{
            "domainCount": 2,
            "podCounts": {"individual": [2, 1]},
            "valuesPerLevel": [{"universal": "b1"}, {"individual": {"prefix": "r-", "roots": ["", "1"], "suffix": "1.eu"}}],
        }]});
        let placement = decode(listed).unwrap();
        assert_eq!(json!(placement.encode()), packed);
        assert_eq!(decode(packed).unwrap(), placement);
    }

    #[test]
    fn a_domain_count_that_the_lists_do_not_bear_out_is_refused() {
        let with = |values: Value| {
            let slice =
                json!({"domainCount": 2_000_000_000, "podCounts": {"universal": 1}, "valuesPerLevel": [values]});
            decode(json!({"levels": ["rack"], "slices": [slice]})).unwrap_err()
        };
        assert_eq!(with(json!({"universal": "r"})), "a slice has a domainCount of 2000000000, and 1 values");
        assert!(with(json!({"individual": {"roots": ["a", "b"]}})).ends_with("and 2 values"));
    }
}
