//! A job as it is to be stored when it starts, and once it has stopped.

use berth_api::meta::Key;
use berth_core::json::{append, object};
use berth_core::write::merged;
use serde_json::{Value, json};

use crate::additions::{Additions, PodSetInfo};
use crate::description::{AdditionsPlace, Description, Overlay};
use crate::elastic::job::add_gates;
use crate::kinds::train_job::own_patch;
use crate::record::{ActiveJob, Control, STOPPING_ANNOTATION};
use crate::spark_roles;

/// The job unsuspended, and with its admission's additions. The error says how the two contradict each other.
pub(crate) fn started(
    mut job: Value,
    active: &ActiveJob,
    description: &Description,
    workload: &Key,
    pod_set_infos: &[PodSetInfo],
) -> Result<Value, String> {
    // A job that somebody suspended while it ran still has its additions, and its template may be immutable.
    if !active.has_additions {
        if active.elastic.is_some() {
            add_gates(&mut job, description);
        }
        add_all(&mut job, description, workload, pod_set_infos)?;
    }
    if active.needs_additions_first() {
        return Ok(job);
    }
    Ok(match active.control {
        Control::Suspend(field) => merged(job, &field.merge_patch(false)),
        Control::Grant(_) => job,
    })
}

fn add_all(job: &mut Value, description: &Description, workload: &Key, infos: &[PodSetInfo]) -> Result<(), String> {
    let unstarted = job.clone();
    for (set, info) in description.pod_sets.iter().zip(infos) {
        // The pod set's template with the additions, unless they contradict it.
        let whole = || {
            let mut template = set.template_value();
            info.apply(&mut template, workload).map(|()| template)
        };
        let additions_alone = || {
            let mut part = json!({});
            info.add_to_part(&mut part, &set.template_value(), workload).map(|_| part)
        };
        match &set.additions_place {
            AdditionsPlace::Template(pointer) => {
                let own = job.pointer(pointer).filter(|template| !template.is_null()).cloned();
                let mut template = own.unwrap_or_else(|| set.template_value());
                let mut added = info.add_to(&mut template, workload)?;
                if info.count < set.count {
                    added.shrink(job, description.size_fields, info.count);
                }
                added.record_in(&mut template);
                put(job, pointer, template).ok_or("the job has no pod template")?;
            }
            AdditionsPlace::SparkRole(role) => {
                whole()?;
                spark_roles::add(job, &unstarted, (role, &set.template_value()), info, workload)?;
            }
            AdditionsPlace::PodSetInfo { component } => {
                whole()?;
                let added = additions_alone()?;
                let fields = ["metadata", "spec"].into_iter().filter_map(|section| added[section].as_object().cloned());
                let component = job.pointer_mut(&format!("/spec/components/{component}"));
                append(component.ok_or("the job lacks a component")?, "podSetInfos", [fields.flatten().collect()]);
            }
            AdditionsPlace::RuntimePatch => {
                let (whole, mut added) = (whole()?, additions_alone()?);
                // The tolerations of a patch replace those of the runtime, so it must repeat them.
                if let Some(tolerations) = added.pointer_mut("/spec/tolerations") {
                    tolerations.clone_from(&whole["spec"]["tolerations"]);
                }
                own_patch::add(job, &set.name, &added);
            }
        }
    }
    Ok(())
}

/// The job without its additions and its stopping annotation.
pub(crate) fn restored(mut job: Value, description: &Description, workload: Option<&Value>) -> Value {
    for set in &description.pod_sets {
        match &set.additions_place {
            AdditionsPlace::Template(pointer) if let Some(template) = job.pointer(pointer) => {
                let inferred = || Some(Additions::inferred(&job, template, workload?, &set.name));
                let added = Additions::recorded_in(template).or_else(inferred).unwrap_or_default();
                added.take_out(&mut job, pointer);
            }
            AdditionsPlace::SparkRole(role) => spark_roles::take_out(&mut job, role, workload),
            _ => {}
        }
    }
    match description.overlay {
        Some(Overlay::PodSetInfos) => {
            let components = job.pointer_mut("/spec/components").and_then(Value::as_array_mut).into_iter().flatten();
            for component in components.filter_map(Value::as_object_mut) {
                component.remove("podSetInfos");
            }
        }
        Some(Overlay::RuntimePatch) => own_patch::clear(&mut job),
        None => {}
    }
    if let Some(Value::Object(annotations)) = job.pointer_mut("/metadata/annotations") {
        annotations.remove(STOPPING_ANNOTATION);
    }
    job
}

/// Sets the field at a JSON pointer. `None` if the object that is to hold it does not exist.
pub(crate) fn put(job: &mut Value, pointer: &str, value: Value) -> Option<()> {
    let (parent, field) = pointer.rsplit_once('/')?;
    object(job.pointer_mut(parent)?, &[]).insert(field.into(), value);
    Some(())
}
