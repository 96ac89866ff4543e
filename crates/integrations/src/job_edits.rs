//! A job as it is to be stored when it starts, and once it has stopped.

use berth_api::meta::Key;
use berth_core::json::object;
use berth_core::write::merged;
use serde_json::Value;

use crate::additions::{Additions, PodSetInfo};
use crate::description::{AdditionsPlace, Description};
use crate::record::{ActiveJob, Control, STOPPING_ANNOTATION};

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
        for (set, pod_set_info) in description.pod_sets.iter().zip(pod_set_infos) {
            let AdditionsPlace::Template(pointer) = &set.additions_place;
            let own = job.pointer(pointer).filter(|template| !template.is_null()).cloned();
            let mut template = own.unwrap_or_else(|| set.template_value());
            let mut added = pod_set_info.add_to(&mut template, workload)?;
            if pod_set_info.count < set.count {
                added.shrink(&mut job, active.size_fields, pod_set_info.count);
            }
            added.record_in(&mut template);
            put(&mut job, pointer, template).ok_or("the job has no pod template")?;
        }
    }
    Ok(match active.control {
        Control::Suspend(field) => merged(job, &field.merge_patch(false)),
        Control::Grant(_) => job,
    })
}

/// The job without its additions and its stopping annotation.
pub(crate) fn restored(mut job: Value, description: &Description, workload: Option<&Value>) -> Value {
    for set in &description.pod_sets {
        let AdditionsPlace::Template(pointer) = &set.additions_place;
        let Some(template) = job.pointer(pointer) else { continue };
        let inferred = || Some(Additions::inferred(&job, template, workload?, &set.name));
        let added = Additions::recorded_in(template).or_else(inferred).unwrap_or_default();
        added.take_out(&mut job, pointer);
    }
    if let Some(Value::Object(annotations)) = job.pointer_mut("/metadata/annotations") {
        annotations.remove(STOPPING_ANNOTATION);
    }
    job
}

/// Sets the field at a JSON pointer. `None` if the object that is to hold it does not exist.
fn put(job: &mut Value, pointer: &str, value: Value) -> Option<()> {
    let (parent, field) = pointer.rsplit_once('/')?;
    object(job.pointer_mut(parent)?, &[]).insert(field.into(), value);
    Some(())
}
