//! A pod set's topology request, checked.

use berth_api::Name;
use berth_api::kueue::PodSetTopologyRequest;

/// How close together the pods of a pod set are to run. The default asks only for room on nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    pub mode: TopologyMode,
    /// The layers of slices, the outermost first. Each size divides the one before, and no level comes twice.
    pub slices: Vec<Slice>,
    /// The name that a leader and its workers share. A pod set with one names a level, and has no slices.
    pub group: Option<Name>,
}

/// The domain that is to hold all pods of a pod set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum TopologyMode {
    /// One domain of this level.
    Required(Name),
    /// One domain of this level if there is one with room, and otherwise a wider one.
    Preferred(Name),
    #[default]
    Unconstrained,
}

/// A run of pods that one domain of a level must hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    pub level: Name,
    /// The number of pods, which is at least 1.
    pub size: u32,
}

impl TopologyRequest {
    /// The request of a pod set that asks for nothing, in a ClusterQueue whose flavors all have a Topology.
    pub const IMPLIED: &Self = &Self { mode: TopologyMode::Unconstrained, slices: Vec::new(), group: None };

    /// Checks the stored request of a pod set of `count` pods. `None` if it asks for nothing, as when it only names the
    /// labels that number the pods.
    pub fn of(stored: &PodSetTopologyRequest, count: u32) -> Result<Option<Self>, String> {
        let mode = match (&stored.required, &stored.preferred, stored.unconstrained == Some(true)) {
            (None, None, false) => None,
            (Some(level), None, false) => Some(TopologyMode::Required(level.clone())),
            (None, Some(level), false) => Some(TopologyMode::Preferred(level.clone())),
            (None, None, true) => Some(TopologyMode::Unconstrained),
            _ => return Err("only one of a required, a preferred and an unconstrained topology may be set".into()),
        };
        let (slices, group) = (slices(stored, count)?, stored.pod_set_group_name.clone());
        if let Some(group) = &group {
            if mode.as_ref().and_then(TopologyMode::level).is_none() {
                return Err(format!("pod set group {group} needs a required or a preferred topology"));
            }
            if !slices.is_empty() {
                return Err(format!("pod set group {group} cannot have slices"));
            }
        }
        Ok((mode.is_some() || !slices.is_empty()).then(|| Self { mode: mode.unwrap_or_default(), slices, group }))
    }

    /// Every level that it names.
    pub fn levels(&self) -> impl Iterator<Item = &Name> {
        self.mode.level().into_iter().chain(self.slices.iter().map(|slice| &slice.level))
    }

    /// The number of pods that are placed as one: the size of the outermost slice, or 1.
    pub fn slice_size(&self) -> u32 {
        self.slices.first().map_or(1, |slice| slice.size)
    }
}

impl TopologyMode {
    pub fn level(&self) -> Option<&Name> {
        match self {
            Self::Required(level) | Self::Preferred(level) => Some(level),
            Self::Unconstrained => None,
        }
    }
}

/// The layers of slices, from either of the two forms in which they are stored.
fn slices(stored: &PodSetTopologyRequest, count: u32) -> Result<Vec<Slice>, String> {
    let nested = &stored.podset_slice_required_topology_constraints;
    let layers = match (&stored.pod_set_slice_required_topology, stored.pod_set_slice_size) {
        (None, None) => nested.iter().map(|layer| (&layer.topology, layer.size)).collect(),
        (Some(level), Some(size)) if nested.is_empty() => vec![(level, size)],
        (Some(_), Some(_)) => return Err("a slice size and nested slice constraints cannot both be set".into()),
        _ => return Err("a slice needs both a required topology and a size".into()),
    };
    let mut slices: Vec<Slice> = Vec::new();
    for (level, size) in layers {
        let size = u32::try_from(size).ok().filter(|size| *size > 0).ok_or(format!("slice size {size} is below 1"))?;
        let whole = slices.last().map_or(count, |outer| outer.size);
        if !whole.is_multiple_of(size) {
            return Err(format!("{whole} pods cannot be divided into slices of {size}"));
        }
        if slices.iter().any(|outer| outer.level == *level) {
            return Err(format!("two layers of slices name the level {level}"));
        }
        slices.push(Slice { level: level.clone(), size });
    }
    Ok(slices)
}
