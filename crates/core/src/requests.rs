//! The resource requests of a pod, computed from its template as the API server and the scheduler would.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::pod::{self, PodResourceClaim, PodSpec, ResourceList};

use crate::quantity::{InvalidQuantity, Notation, Quantity};

pub type Quantities = BTreeMap<Name, Quantity>;

/// The starts of the names under which [`PodResources::requests_and_claims`] counts claims.
const CLAIM_PREFIX: &str = "ResourceClaim/";
const CLAIM_TEMPLATE_PREFIX: &str = "ResourceClaimTemplate/";

/// Whether a name from [`PodResources::requests_and_claims`] stands for a claim.
pub fn is_claim(name: &str) -> bool {
    name.starts_with(CLAIM_PREFIX) || name.starts_with(CLAIM_TEMPLATE_PREFIX)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum InvalidResource {
    #[error("{0}: {1}")]
    Unparsable(Name, InvalidQuantity),
    #[error("{0}: {1} is negative")]
    Negative(Name, Quantity),
}

pub fn parse_list(list: &ResourceList) -> Result<Quantities, InvalidResource> {
    let parse = |(name, text): (&Name, _)| match Quantity::try_from(text) {
        Ok(quantity) if quantity.is_negative() => Err(InvalidResource::Negative(name.clone(), quantity)),
        Ok(quantity) => Ok((name.clone(), quantity)),
        Err(error) => Err(InvalidResource::Unparsable(name.clone(), error)),
    };
    list.iter().map(parse).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub requests: Quantities,
    pub limits: Quantities,
}

impl Resources {
    fn parse(resources: &pod::Resources) -> Result<Self, InvalidResource> {
        Ok(Self { requests: parse_list(&resources.requests)?, limits: parse_list(&resources.limits)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Init,
    Sidecar,
    App,
}

/// The requests and limits of a pod's containers and of the pod itself, and its claims for devices. A missing request
/// defaults to the limit, as in the API server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodResources {
    /// The containers, in the order in which they start.
    containers: Vec<(Role, Resources)>,
    pod_level: Resources,
    overhead: Quantities,
    claims: Box<[PodResourceClaim]>,
}

impl PodResources {
    pub fn parse(spec: &PodSpec) -> Result<Self, InvalidResource> {
        let init = spec.init_containers.iter().map(|container| match container.restart_policy.as_deref() {
            Some("Always") => (Role::Sidecar, container),
            _ => (Role::Init, container),
        });
        let mut containers = Vec::new();
        for (role, container) in init.chain(spec.containers.iter().map(|container| (Role::App, container))) {
            let mut resources = Resources::parse(&container.resources)?;
            fill(&mut resources.requests, &resources.limits);
            containers.push((role, resources));
        }
        let mut pod = Self {
            containers,
            pod_level: Resources::parse(&spec.resources)?,
            overhead: parse_list(&spec.overhead)?,
            claims: spec.resource_claims.as_slice().into(),
        };

        // A pod-level request defaults to the pod-level limit only if no container requests the resource. For huge
        // pages, which cannot be overcommitted, it always does.
        if !pod.pod_level.limits.is_empty() {
            let mut asked = pod.over_containers(|resources| &resources.requests);
            asked.retain(|name, _| matches!(name.as_str(), "cpu" | "memory"));
            fill(&mut pod.pod_level.requests, &asked);
            fill(&mut pod.pod_level.requests, &pod.pod_level.limits);
        }
        Ok(pod)
    }

    /// Fills in missing requests, limits and overhead, as a LimitRange and a RuntimeClass do when the pod is created.
    #[must_use]
    pub fn with_defaults(mut self, container: &Resources, overhead: &Quantities) -> Self {
        for (_, resources) in &mut self.containers {
            fill(&mut resources.requests, &container.requests);
            fill(&mut resources.limits, &container.limits);
        }
        if self.overhead.is_empty() {
            self.overhead.clone_from(overhead);
        }
        self
    }

    pub fn containers(&self) -> impl Iterator<Item = &Resources> {
        self.containers.iter().map(|(_, resources)| resources)
    }

    /// Refuses requests and limits that contradict each other, as the API server does when the pod is created.
    pub fn check(&self) -> Result<(), String> {
        let check = |asked: &Quantities, allowed: &Quantities, subject: &str, bound: &str| {
            let is_above =
                |(resource, amount)| Some((resource, amount, allowed.get(resource).filter(|most| amount > *most)?));
            match asked.iter().find_map(is_above) {
                Some((resource, amount, most)) => {
                    Err(format!("{subject} {amount} {resource}, above {bound} of {most}"))
                }
                None => Ok(()),
            }
        };
        let Resources { requests, limits } = &self.pod_level;
        for (role, container) in &self.containers {
            check(&container.requests, &container.limits, "a container requests", "its limit")?;
            if *role == Role::App {
                check(&container.limits, limits, "a container's limit is", "the pod's limit")?;
            }
        }
        check(requests, limits, "a pod requests", "its limit")?;
        check(&self.over_containers(|it| &it.requests), requests, "the containers request", "the pod's request")
    }

    /// The pod's effective requests: what it needs at its peak, overhead included.
    pub fn requests(&self) -> Quantities {
        let mut total = self.without_overhead().requests;
        add(&mut total, &self.overhead);
        total
    }

    pub fn claims(&self) -> &[PodResourceClaim] {
        &self.claims
    }

    /// Its requests, and how often it names each claim or template, under a name such as `ResourceClaimTemplate/gpu`.
    /// By this, one pod is no larger than another only if it has no other devices.
    pub fn requests_and_claims(&self) -> Quantities {
        let mut total = self.requests();
        // Nothing checks the names in a Workload's template, so a request could pose as a claim.
        total.retain(|name, _| !is_claim(name));
        for PodResourceClaim { resource_claim_name, resource_claim_template_name } in &self.claims {
            let existing = resource_claim_name.iter().map(|name| format!("{CLAIM_PREFIX}{name}"));
            let templates = resource_claim_template_name.iter().map(|name| format!("{CLAIM_TEMPLATE_PREFIX}{name}"));
            for name in existing.chain(templates) {
                add(&mut total, &[(name.as_str().into(), Quantity::from_units(1, Notation::Decimal))].into());
            }
        }
        total
    }

    pub fn without_overhead(&self) -> Resources {
        let total = |part: fn(&Resources) -> &Quantities| {
            let mut total = self.over_containers(part);
            let pod_level = part(&self.pod_level).iter().filter(|(name, _)| is_pod_level(name));
            total.extend(pod_level.map(|(name, quantity)| (name.clone(), *quantity)));
            total
        };
        Resources { requests: total(|resources| &resources.requests), limits: total(|resources| &resources.limits) }
    }

    fn over_containers(&self, part: fn(&Resources) -> &Quantities) -> Quantities {
        let (mut running, mut peak) = (Quantities::new(), Quantities::new());
        for (role, resources) in &self.containers {
            if *role == Role::Init {
                let mut during = running.clone();
                add(&mut during, part(resources));
                raise(&mut peak, &during);
            } else {
                add(&mut running, part(resources));
            }
        }
        raise(&mut peak, &running);
        peak
    }
}

fn is_pod_level(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-")
}

/// Adds the entries of `defaults` that `target` lacks.
pub fn fill(target: &mut Quantities, defaults: &Quantities) {
    merge(target, defaults, |present, _| present);
}

fn add(target: &mut Quantities, other: &Quantities) {
    merge(target, other, Quantity::saturating_add);
}

fn raise(target: &mut Quantities, other: &Quantities) {
    merge(target, other, Quantity::max);
}

fn merge(target: &mut Quantities, other: &Quantities, combine: fn(Quantity, Quantity) -> Quantity) {
    for (name, quantity) in other {
        target.entry(name.clone()).and_modify(|present| *present = combine(*present, *quantity)).or_insert(*quantity);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(spec: Value) -> Result<PodResources, InvalidResource> {
        PodResources::parse(&serde_json::from_value(spec).unwrap())
    }

    fn list(list: Value) -> Quantities {
        parse_list(&serde_json::from_value(list).unwrap()).unwrap()
    }

    fn cpu(amount: &str) -> Value {
        json!({"resources": {"requests": {"cpu": amount}}})
    }

    fn sidecar(amount: &str) -> Value {
        json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}})
    }

    #[test]
    fn requests_of_a_pod() {
        let gpu_and_cpu = json!({"resources": {"requests": {"cpu": 1, "x.io/gpu": 1}}});
        let limited = json!({"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4, "memory": "1Gi"}}});
        for (case, spec, expected) in [
            ("containers add up", json!({"containers": [cpu("1"), cpu("500m")]}), json!({"cpu": "1500m"})),
            ("small init", json!({"initContainers": [cpu("1")], "containers": [cpu("2")]}), json!({"cpu": 2})),
            (
                "largest init",
                json!({"initContainers": [cpu("5"), cpu("3")], "containers": [cpu("2")]}),
                json!({"cpu": 5}),
            ),
            ("sidecar", json!({"initContainers": [sidecar("1")], "containers": [cpu("2")]}), json!({"cpu": 3})),
            (
                "an init container runs beside earlier sidecars only",
                json!({"initContainers": [sidecar("1"), cpu("5"), sidecar("2")], "containers": [cpu("1")]}),
                json!({"cpu": 6}),
            ),
            ("limits stand in", json!({"containers": [limited]}), json!({"cpu": 1, "memory": "1Gi"})),
            (
                "pod level replaces, then overhead adds",
                json!({"containers": [gpu_and_cpu], "resources": {"requests": {"cpu": 4, "x.io/gpu": 9}}, "overhead": {"cpu": "250m"}}),
                json!({"cpu": "4250m", "x.io/gpu": 1}),
            ),
            (
                "a pod-level limit stands in where no container asks",
                json!({"containers": [cpu("1")], "resources": {"limits": {"cpu": 4, "memory": "2Gi"}}}),
                json!({"cpu": 1, "memory": "2Gi"}),
            ),
            (
                "nulls and fractions as YAML leaves them",
                json!({"initContainers": null, "containers": [{"resources": null}, {"resources": {"requests": {"cpu": 0.5}, "limits": null}}]}),
                json!({"cpu": "500m"}),
            ),
        ] {
            assert_eq!(pod(spec).unwrap().requests(), list(expected), "{case}");
        }
    }

    #[test]
    fn a_limit_beats_a_default_request() {
        let spec = json!({"containers": [{"resources": {"limits": {"cpu": 3}}}, {}]});
        let defaults = Resources { requests: list(json!({"cpu": 1})), limits: Quantities::new() };
        let defaulted = pod(spec).unwrap().with_defaults(&defaults, &list(json!({"cpu": "100m"})));
        assert_eq!(defaulted.requests(), list(json!({"cpu": "4100m"})));
    }

    #[test]
    fn bad_quantities_are_named() {
        let error = |amount| pod(json!({"containers": [cpu(amount)]})).unwrap_err().to_string();
        assert_eq!(error("-1"), "cpu: -1 is negative");
        assert!(error("1GB").starts_with("cpu: \"1GB\" is not a quantity"));
    }
}
