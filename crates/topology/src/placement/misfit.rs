//! The reason why a pod set cannot be placed.

use std::collections::BTreeMap;
use std::fmt;

use berth_api::Name;

use crate::node::Exclusion;

/// A pod set that cannot be placed. Its text follows "couldn't assign flavors to pod set x: ".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Misfit {
    pub pod_set: Name,
    pub flavor: Name,
    pub cause: MisfitCause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MisfitCause {
    #[error("{0}")]
    NoRoom(Box<Shortfall>),
    /// The flavor has no nodes.
    #[error("no topology domains at level: {0}")]
    NoDomains(Name),
    #[error("Flavor {0:?} does not support TopologyAwareScheduling")]
    NoTopology(Name),
    #[error("Flavor {flavor:?} does not contain the requested level {level}")]
    NoSuchLevel { flavor: Name, level: Name },
    #[error("podset slice topology {slice} is above the podset topology {outer}")]
    SliceAbove { slice: Name, outer: Name },
    #[error("pod set group {0} must be one leader pod and one set of workers, in one flavor and without slices")]
    BadGroup(Name),
    /// Lost pods cannot be replaced, because it is no longer known where the others are.
    #[error("node {0} of its topology assignment no longer has the labels of its flavor and topology")]
    StrayNode(Name),
    #[error("its lost pods cannot be replaced so that each slice is whole")]
    BrokenSlices,
}

impl Misfit {
    /// How much room is missing, if that is the cause.
    pub fn shortfall(&self) -> Option<&Shortfall> {
        match &self.cause {
            MisfitCause::NoRoom(shortfall) => Some(shortfall),
            _ => None,
        }
    }
}

/// The domain that comes closest to holding a pod set, and by how much it misses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub topology: Name,
    /// The levels and the label values of the domain's path. It is empty if the pods may spread over the whole flavor.
    pub closest: Vec<(Name, Name)>,
    /// The number of pods that the domain holds, in whole slices.
    pub pods_held: u64,
    pub pods_missing: u64,
    /// The figures for each layer of slices, the outermost first.
    pub slices: Vec<SliceCount>,
    /// The number of leaves in the flavor. With the hostname level, each is one node.
    pub leaves: usize,
    /// How many of them hold no pod at all, by reason.
    pub excluded: BTreeMap<Exclusion, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SliceCount {
    pub level: Name,
    pub size: u32,
    pub held: u64,
    pub needed: u64,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut count = |held, needed, unit| match held {
            0 => write!(formatter, "topology {:?} doesn't allow to fit any of {needed} {unit}(s)", self.topology),
            _ => write!(formatter, "topology {:?} allows to fit only {held} out of {needed} {unit}(s)", self.topology),
        };
        match self.slices.as_slice() {
            [] | [SliceCount { size: 1, .. }] => count(self.pods_held, self.pods_held + self.pods_missing, "pod")?,
            [slice] => count(slice.held, slice.needed, "slice")?,
            layers => {
                write!(formatter, "topology {:?} doesn't allow to fit", self.topology)?;
                for SliceCount { level, held, needed, .. } in layers {
                    write!(formatter, "; {held}/{needed} slice(s) fit on level {level}")?;
                }
            }
        }
        if !self.excluded.is_empty() {
            let counts: Vec<_> = self.excluded.iter().map(|(reason, count)| format!("{reason}: {count}")).collect();
            write!(formatter, ". Total nodes: {}; excluded: {}", self.leaves, counts.join(", "))?;
        }
        Ok(())
    }
}
