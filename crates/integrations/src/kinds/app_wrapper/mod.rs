//! AppWrapper, which holds objects of any kinds and creates them once it is unsuspended.

mod component;
mod listed;
mod template;

use berth_api::frameworks::{APP_WRAPPER, RAY_SERVICE};
use berth_api::meta::Condition;
use berth_api::{Document, Name};
use berth_core::conditions::{find, is_true, since};
use berth_core::lifecycle::{Lifecycle, lifecycle_of};
use serde::Deserialize;
use serde_json::Value;

use self::component::{RealPods, real_pods};
use self::listed::{DeclaredPodSet, ListedPodSet, inferred_pod_sets};
use self::template::{corrected, trimmed};
use crate::description::{
    AdditionsPlace, Describe, Description, JobKind, Overlay, PodSetDescription, PodsStatus, WrappedService,
};

/// The row of the registry. `describe` is to call [`describe`] with the registry's kinds.
pub(crate) const fn job_kind(describe: Describe) -> JobKind {
    JobKind::new(APP_WRAPPER, "workload.codeflare.dev/appwrapper", ".spec.suspend", describe)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Component {
    template: Value,
    pod_sets: Option<Vec<DeclaredPodSet>>,
    pod_set_infos: Option<Vec<Value>>,
}

/// The pod sets of the components so far, all still without their names.
#[derive(Default)]
struct PodSets {
    /// Those that the operator knows of, and gives the admission's additions to.
    listed: Vec<PodSetDescription>,
    /// The same, as Kueue builds them.
    uncorrected: Vec<PodSetDescription>,
    /// Those that the operator overlooks, such as a RayJob's submitter. Their additions follow the others in
    /// `podSetInfos`, where the operator ignores them and the webhook finds them.
    overlooked: Vec<PodSetDescription>,
}

/// Describes an AppWrapper, and with `job_kinds` the jobs that it holds.
pub(crate) fn describe(job: &Document, job_kinds: &[JobKind]) -> Result<(Lifecycle, Description), String> {
    let components: Vec<Component> = job.or_default(".spec.components")?;
    let statuses: Vec<Component> = job.or_default(".status.componentStatus")?;
    let (mut sets, mut spec_error, mut wrapped_services) = (PodSets::default(), None, Vec::new());
    for (position, component) in components.iter().enumerate() {
        let reported = statuses.get(position).filter(|_| statuses.len() == components.len());
        let declared = match reported {
            Some(status) => Some(status.pod_sets.as_deref().unwrap_or_default()),
            None => component.pod_sets.as_deref().filter(|declared| !declared.is_empty()),
        };
        let (object, first) = (&component.template, sets.listed.len());
        let error = sets.add(position, object, declared, job_kinds).err();
        if object["apiVersion"] == RAY_SERVICE.api_version
            && object["kind"] == RAY_SERVICE.name
            && let Some(name) = object["metadata"]["name"].as_str()
        {
            wrapped_services.push(WrappedService { name: name.into(), pod_sets: first..sets.listed.len() });
        }
        spec_error = spec_error.or(error.map(|error| format!("spec.components[{position}].{error}")));
    }
    let named = |sets: Vec<PodSetDescription>| {
        let name = |number| Name::from(format!("{}-{number}", job.metadata.name).as_str());
        sets.into_iter().enumerate().map(|(number, set)| PodSetDescription { name: name(number), ..set }).collect()
    };
    let conditions: Vec<Condition> = job.or_default(".status.conditions")?;
    let has_infos = |component: &Component| component.pod_set_infos.as_ref().is_some_and(|infos| !infos.is_empty());
    let description = Description {
        pod_sets: named([sets.listed, sets.overlooked].concat()),
        pod_set_name_field: Some("metadata.name"),
        uncorrected_pod_sets: Some(named(sets.uncorrected)),
        wrapped_services,
        overlay: components.iter().any(has_infos).then_some(Overlay::PodSetInfos),
        pods: PodsStatus {
            are_ready: is_true(&conditions, "PodsReady"),
            any_active: is_true(&conditions, "QuotaReserved"),
            any_terminating: false,
            stopped_at: find(&conditions, "QuotaReserved").filter(|it| it.status == "False").and_then(since),
        },
        managed_by: job.get(".spec.managedBy")?,
        // The operator keeps the components of one that has succeeded, by default for a week.
        leaves_pods_running: is_true(&conditions, "ResourcesDeployed"),
        spec_error,
        ..Description::default()
    };
    Ok((lifecycle_of(APP_WRAPPER, job)?, description))
}

impl PodSets {
    /// Adds the pod sets of one component, also if it cannot be queued. The error then starts with its field at fault.
    fn add(
        &mut self,
        position: usize,
        object: &Value,
        declared: Option<&[DeclaredPodSet]>,
        job_kinds: &[JobKind],
    ) -> Result<(), String> {
        let RealPods { pod_sets: mut real, are_counts_guessed, mut error } = real_pods(object, job_kinds);
        let inferred = inferred_pod_sets(object, &real);
        // The operator refuses to list more pod sets than it infers, so for these kinds the owner cannot add the others.
        let may_overlook = !inferred.is_empty();
        let listed = declared.map_or(inferred, |declared| declared.iter().map(ListedPodSet::from).collect());
        let place = AdditionsPlace::PodSetInfo { component: position };
        for ListedPodSet { pointer, count, index_labels } in listed {
            let Some(own) = object.pointer(&pointer).filter(|template| template["spec"].is_object()) else {
                error =
                    error.or(Some(format!("podSets has the path {}, where there is no pod template", path(&pointer))));
                continue;
            };
            let found = real.extract_if(.., |set| set.pointer() == Some(&pointer)).next();
            let whole = found.as_ref().map_or_else(|| own.clone(), PodSetDescription::template_value);
            let (template, problem) = corrected(own, &whole);
            error = error.or(problem.map(|problem| format!("{}: {problem}", path(&pointer))));
            self.uncorrected.push(PodSetDescription::with_place(
                "",
                place.clone(),
                Some((&trimmed(own)).into()),
                count,
            ));
            let count = count.max(found.filter(|_| !are_counts_guessed).map_or(0, |set| set.count));
            let set = PodSetDescription::with_place("", place.clone(), Some((&template).into()), count);
            self.listed.push(PodSetDescription { index_labels, ..set });
        }
        for set in real.into_iter().filter(|set| set.count > 0) {
            if !may_overlook {
                let path = set.pointer().map_or_else(|| "template".into(), path);
                error =
                    error.or(Some(format!("podSets must declare the pods of {path}, or they would run outside quota")));
            }
            let whole = set.template_value();
            let template = Some((&corrected(&whole, &whole).0).into());
            self.overlooked.push(PodSetDescription::with_place("", place.clone(), template, set.count));
        }
        error.map_or(Ok(()), Err)
    }
}

/// A JSON pointer into a component's object, as an AppWrapper writes such a path.
fn path(pointer: &str) -> String {
    let step = |step: &str| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    format!("template{}", pointer.split('/').skip(1).map(step).collect::<String>())
}
