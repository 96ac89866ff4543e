//! Charging what a pod really requests, where the containers that Kueue builds for it request less.
//!
//! Kueue restarts a job whose Workload has other containers than it would build. It does not compare a template's
//! `overhead`, so the difference goes there.

use berth_api::pod::{PodTemplate, RawTemplate};
use berth_core::json::{items, object};
use berth_core::quantity::{Notation, Quantity, is_in_bytes};
use berth_core::requests::PodResources;
use serde_json::{Value, json};

/// Raises the overhead of `template` until it requests at least what `real` does, and gives it the claims of `real`. The
/// error says what is wrong with either.
pub(super) fn charge_as(template: &mut Value, real: &Value) -> Result<(), String> {
    if !items(&real["spec"]["resourceClaims"]).is_empty() {
        object(template, &["spec"]).insert("resourceClaims".into(), real["spec"]["resourceClaims"].clone());
    }
    let (counted, real) = (resources(template)?, resources(real)?);
    let (with_overhead, of_containers) = (counted.requests(), counted.without_overhead().requests);
    for (name, wanted) in real.requests() {
        if with_overhead.get(&name).is_some_and(|counted| *counted >= wanted) {
            continue;
        }
        let present = of_containers.get(&name).copied().unwrap_or_default();
        let overhead = match is_in_bytes(&name) {
            true => Quantity::from_units(wanted.units().saturating_sub(present.units()), Notation::Binary),
            false => Quantity::from_milli(wanted.milli().saturating_sub(present.milli())),
        };
        object(template, &["spec", "overhead"]).insert(name.to_string(), json!(overhead.to_string()));
    }
    Ok(())
}

fn resources(template: &Value) -> Result<PodResources, String> {
    let without_position = |error: serde_json::Error| error.to_string().split(" at line ").take(1).collect::<String>();
    let PodTemplate { spec, .. } = RawTemplate::from(template).parse().map_err(without_position)?;
    PodResources::parse(&spec).map_err(|error| error.to_string())
}
