//! What a Workload asks of quota, counted as its real pods will be.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use berth_api::Name;
use berth_api::cluster::Scheduling;
use berth_api::meta::Key;
use berth_core::requests::{PodResources, Quantities};

use crate::limits::Limits;
use crate::pending_reason::PendingReason;
use crate::pod_sets::{Constraints, PodSet, PodShape};
use crate::resource_rules::{DeviceCharge, ResourceRules};
use crate::resources::{Amount, PODS, TOO_LARGE, amount};
use crate::topology::{Placement, TopologyRequest};

/// The resources that a Workload requests, by pod set. It is the counterpart of `TotalRequests` in Kueue's
/// `workload.Info`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TotalRequests {
    pub pod_sets: Vec<PodSetRequests>,
}

/// The resources that one pod set requests, and the flavors that it may get them from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSetRequests {
    pub name: Name,
    /// The number of pods, less those that are reclaimable.
    pub count: u32,
    /// The fewest pods that a partial admission may give it. It is at most `count`.
    pub min_count: u32,
    pub per_pod: Vec<(Name, Amount)>,
    /// The flavors that it may not use, because a Budget for them has too little left.
    pub over_budget_flavors: Vec<Name>,
    pub constraints: Arc<Constraints>,
    /// What it asks of a Topology, if anything.
    pub topology: Option<Arc<TopologyRequest>>,
    /// What one pod requests of a node, if that is not what quota counts.
    pub with_excluded: Option<Box<[(Name, Amount)]>>,
    /// What one pod would also be charged if its ClusterQueue covered it. Only `status.resourceRequests` shows it.
    pub undeclared: Box<[(Name, Amount)]>,
    /// What it takes over from the slice that its Workload replaces. `count` leaves those pods out.
    pub held: Option<Arc<HeldPods>>,
}

/// The pods of a pod set for which an earlier slice of the same job has quota.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeldPods {
    pub slice: Key,
    pub count: u32,
    /// The flavor of each resource. The job's pod templates select its nodes, so new pods can have no other.
    pub flavors: BTreeMap<Name, Name>,
    /// It may have more places than `count`, because a slice that shrinks keeps them.
    pub placement: Option<Placement>,
}

impl PodSetRequests {
    /// What one pod requests of a node, including the resources that quota ignores.
    pub fn per_pod_on_node(&self) -> &[(Name, Amount)] {
        self.with_excluded.as_deref().unwrap_or(&self.per_pod)
    }

    /// The number of its pods, including those that are held.
    pub fn full_count(&self) -> u32 {
        self.count.saturating_add(self.held.as_ref().map_or(0, |held| held.count))
    }

    /// How many new places on nodes it needs, if it gets quota for `count` pods.
    pub fn count_to_place(&self, count: u32) -> u32 {
        let Some(held) = &self.held else { return count };
        let places = held.placement.as_ref().map_or(0, Placement::pod_count);
        count.saturating_add(held.count).saturating_sub(u32::try_from(places).unwrap_or(u32::MAX))
    }

    /// The name of the pod set group that it is in.
    pub fn group(&self) -> Option<&Name> {
        self.topology.as_ref()?.group.as_ref()
    }

    /// What all its pods need of a resource.
    pub fn total(&self, resource: &Name) -> Amount {
        let each = self.per_pod.iter().find(|(name, _)| name == resource).map(|(_, each)| *each);
        each.unwrap_or((*resource == PODS).into()) * Amount::from(self.count)
    }
}

/// A budget that has too little left for a Workload's requests.
pub struct BudgetRefusal {
    pub resource: Name,
    /// The flavor that the Budget limits, or `None` if it covers every flavor.
    pub flavor: Option<Name>,
    pub message: String,
}

/// The parts of a RuntimeClass that the API server adds to a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeClassRecord {
    pub overhead: Quantities,
    pub scheduling: Scheduling,
}

/// What counts the devices that pods get through dynamic resource allocation.
pub trait DeviceCounter: Sync {
    /// What one pod of a namespace is charged for its devices. The error says why that cannot be told.
    fn charge(&self, namespace: &Name, pod: &PodResources) -> Result<DeviceCharge, PendingReason>;
}

/// What turns a pod template into requests: the defaults that the API server adds, and the rules by which quota
/// charges the result.
pub struct RequestDefaults<'a> {
    pub limits: &'a Limits,
    pub runtime_classes: &'a BTreeMap<Name, RuntimeClassRecord>,
    pub rules: &'a ResourceRules,
    /// The counter of devices and the pods' namespace, if any DeviceClass is mapped.
    pub devices: Option<(&'a dyn DeviceCounter, Name)>,
}

impl TotalRequests {
    /// Sums and validates the requests of a Workload's pod sets. The error is why it cannot be admitted.
    pub fn of(
        pod_sets: &[PodSet],
        reclaimable: impl Fn(&PodSet) -> u32,
        defaults: &RequestDefaults,
    ) -> Result<Self, PendingReason> {
        let read = |set: &PodSet| {
            let invalid = |problem: &str| PendingReason::Invalid(format!("in pod set {}, {problem}", set.name));
            let shape = set.shape.as_ref().map_err(|problem| invalid(problem))?;
            if let Some(feature) = shape.unsupported {
                return Err(PendingReason::Unsupported(feature));
            }
            let pod = defaults.complete(shape);
            pod.check().and_then(|()| defaults.limits.check(&pod)).map_err(|problem| invalid(&problem))?;
            let (per_pod, count) = (defaults.per_pod(&pod)?, set.count.saturating_sub(reclaimable(set)));
            for (resource, amount) in &per_pod {
                if *resource == PODS {
                    return Err(invalid("a container asks for the resource pods"));
                }
                if amount * Amount::from(count) >= TOO_LARGE {
                    return Err(PendingReason::NeverFits(format!(
                        "pod set {} needs more {resource} than can be counted",
                        set.name
                    )));
                }
            }
            let min_count = set.min_count.map_or(count, |least| least.max(1).min(count));
            Ok(PodSetRequests {
                topology: set.topology.clone().map_err(|problem| invalid(&problem))?,
                with_excluded: Some(on_node(&pod)).filter(|all| *all != per_pod).map(Vec::into_boxed_slice),
                name: set.name.clone(),
                count,
                min_count,
                per_pod,
                undeclared: Box::default(),
                over_budget_flavors: Vec::new(),
                held: None,
                constraints: defaults.constraints(shape).map_err(|problem| invalid(&problem))?,
            })
        };
        if pod_sets.is_empty() {
            return Err(PendingReason::Invalid("it has no pod sets".into()));
        }
        let requests = Self { pod_sets: pod_sets.iter().map(read).collect::<Result<_, _>>()? };
        requests.check_groups().map_err(PendingReason::Invalid)?;
        Ok(requests)
    }

    /// Checks that each pod set group is at most one leader pod and one set of workers, which ask for the same.
    fn check_groups(&self) -> Result<(), String> {
        for group in self.pod_sets.iter().filter_map(PodSetRequests::group) {
            match self.pod_sets.iter().filter(|set| set.group() == Some(group)).collect::<Vec<_>>()[..] {
                [_] => {}
                [one, other] if one.topology != other.topology => {
                    return Err(format!("the pod sets of group {group} ask for different topologies"));
                }
                [one, other] if one.count.min(other.count) <= 1 => {}
                _ => return Err(format!("pod set group {group} must be one leader pod and one set of workers")),
            }
        }
        Ok(())
    }

    /// Takes the resources that a ClusterQueue does not cover out of what is charged.
    pub fn set_aside_undeclared(&mut self, is_covered: impl Fn(&Name) -> bool) {
        for set in self.pod_sets.iter_mut().filter(|set| !set.per_pod.iter().all(|(name, _)| is_covered(name))) {
            set.with_excluded = Some(set.per_pod_on_node().into());
            set.undeclared = set.per_pod.extract_if(.., |(name, _)| !is_covered(name)).collect();
        }
    }

    /// The slice whose quota they build on.
    pub fn replaced_slice(&self) -> Option<&Key> {
        self.pod_sets.iter().find_map(|set| Some(&set.held.as_ref()?.slice))
    }

    /// Whether a budget keeps any pod set from a flavor.
    pub fn has_over_budget_flavors(&self) -> bool {
        self.pod_sets.iter().any(|set| !set.over_budget_flavors.is_empty())
    }

    /// The same requests with every pod set at its `min_count`.
    pub fn at_its_smallest(&self) -> Self {
        Self {
            pod_sets: self.pod_sets.iter().map(|set| PodSetRequests { count: set.min_count, ..set.clone() }).collect(),
        }
    }
}

impl RequestDefaults<'_> {
    /// Those that add nothing to a pod, and charge it what it requests.
    pub fn bare() -> &'static RequestDefaults<'static> {
        static PARTS: LazyLock<(Limits, BTreeMap<Name, RuntimeClassRecord>, ResourceRules)> =
            LazyLock::new(Default::default);
        static BARE: LazyLock<RequestDefaults> = LazyLock::new(|| RequestDefaults {
            limits: &PARTS.0,
            runtime_classes: &PARTS.1,
            rules: &PARTS.2,
            devices: None,
        });
        &BARE
    }

    /// A pod's resources, with the defaults of its LimitRanges and the overhead of its RuntimeClass.
    pub fn complete(&self, shape: &PodShape) -> PodResources {
        let overhead = self.runtime_class(shape).map(|class| class.overhead.clone()).unwrap_or_default();
        shape.resources.clone().with_defaults(&self.limits.defaults, &overhead)
    }

    fn runtime_class(&self, shape: &PodShape) -> Option<&RuntimeClassRecord> {
        self.runtime_classes.get(shape.runtime_class.as_ref()?)
    }

    /// A pod's node constraints, merged with those of its RuntimeClass. The error names a conflict between the two, for
    /// which the API server would refuse the pod.
    pub fn constraints(&self, shape: &PodShape) -> Result<Arc<Constraints>, String> {
        let Some(RuntimeClassRecord { scheduling, .. }) = self.runtime_class(shape) else {
            return Ok(shape.constraints.clone());
        };
        let mut merged = Constraints::clone(&shape.constraints);
        for (key, value) in &scheduling.node_selector {
            if let Some(own) = merged.node_selector.insert(key.clone(), value.clone()).filter(|own| own != value) {
                return Err(format!("its nodeSelector has {key}={own}, but its RuntimeClass selects {key}={value}"));
            }
        }
        merged.tolerations.extend(scheduling.tolerations.iter().cloned());
        Ok(Arc::new(merged))
    }

    /// The amounts that one pod counts for in quota. Each is rounded up for the pod, and not for the whole pod set.
    /// The error says why its devices cannot be counted.
    pub fn per_pod(&self, pod: &PodResources) -> Result<Vec<(Name, Amount)>, PendingReason> {
        let devices = match &self.devices {
            Some((counter, namespace)) => counter.charge(namespace, pod)?,
            None if pod.claims().is_empty() => DeviceCharge::default(),
            None => {
                let why = "its pods have resourceClaims, and the configuration has no resources.deviceClassMappings";
                return Err(PendingReason::DevicesUncountable(why.into()));
            }
        };
        Ok(amounts(self.rules.charge(pod.requests(), devices)))
    }
}

/// The amounts that one pod requests of a node.
pub fn on_node(pod: &PodResources) -> Vec<(Name, Amount)> {
    amounts(pod.requests())
}

/// Quantities as amounts, each rounded up.
pub fn amounts(quantities: Quantities) -> Vec<(Name, Amount)> {
    quantities.into_iter().map(|(resource, quantity)| (resource.clone(), amount(&resource, quantity))).collect()
}
