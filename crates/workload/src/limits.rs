//! A namespace's LimitRanges. Quota is not given to pods that the API server would refuse.

use berth_api::cluster::LimitRangeItem;
use berth_core::requests::{PodResources, Quantities, Resources, fill, parse_list};

/// The defaults and bounds of all LimitRanges in one namespace.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The default requests and limits of each container.
    pub defaults: Resources,
    container_bounds: Vec<Bounds>,
    pod_bounds: Vec<Bounds>,
}

/// The minimum and maximum of one LimitRange item.
#[derive(Clone, Debug)]
struct Bounds {
    min: Quantities,
    max: Quantities,
}

impl Limits {
    /// Combines the items of a namespace's LimitRanges. Where several have a default for one resource, the first wins.
    pub fn of<'a>(items: impl Iterator<Item = &'a LimitRangeItem>) -> Self {
        // The API server has checked these quantities.
        let parse = |list| parse_list(list).unwrap_or_default();
        let mut limits = Self::default();
        for item in items {
            let bounds = Bounds { min: parse(&item.min), max: parse(&item.max) };
            match item.r#type.as_str() {
                "Container" => {
                    fill(&mut limits.defaults.requests, &parse(&item.default_request));
                    fill(&mut limits.defaults.limits, &parse(&item.default));
                    limits.container_bounds.push(bounds);
                }
                "Pod" => limits.pod_bounds.push(bounds),
                _ => {}
            }
        }
        limits
    }

    /// Checks a pod and its containers against every minimum and maximum. The error names the first that is broken.
    pub fn check(&self, pod: &PodResources) -> Result<(), String> {
        for container in pod.containers() {
            self.container_bounds.iter().try_for_each(|bounds| bounds.check("a container", container))?;
        }
        self.pod_bounds.iter().try_for_each(|bounds| bounds.check("a pod", &pod.without_overhead()))
    }
}

impl Bounds {
    fn check(&self, subject: &str, resources: &Resources) -> Result<(), String> {
        for (resource, asked) in resources.requests.iter().chain(&resources.limits) {
            if let Some(min) = self.min.get(resource).filter(|min| asked < min) {
                return Err(format!("{subject} asks for {asked} {resource}, below the LimitRange's minimum of {min}"));
            }
            if let Some(max) = self.max.get(resource).filter(|max| asked > max) {
                return Err(format!("{subject} asks for {asked} {resource}, above the LimitRange's maximum of {max}"));
            }
        }
        Ok(())
    }
}
