//! What Spark requests for the pod of a driver or an executor. A role's field outranks the entry in `spec.sparkConf`.

use berth_core::json::{append, items, object};
use berth_core::quantity::{Notation, Quantity};
use serde_json::{Value, json};

use super::role::{Role, as_quantity};

const MIB: i64 = 1 << 20;
const DEFAULT_HEAP_MIB: i64 = 1024;
const LEAST_OVERHEAD_MIB: i64 = 384;

/// The role's pod, as far as its requests go. The error names a field with an invalid amount.
pub(super) fn real_template(role: &Role) -> Result<Value, String> {
    field(role, "coreLimit", number)?;
    field(role, "memoryLimit", mebibytes)?;
    let mut spec = json!(role.fields["template"]["spec"].as_object().cloned().unwrap_or_default());
    let mut containers = items(&spec["containers"]).to_vec();
    let position = containers.iter().position(|container| container["name"] == role.container_name()).unwrap_or(0);
    let mut main = if containers.is_empty() { json!({}) } else { containers.remove(position) };

    let memory = Quantity::from_units(memory_mib(role)?.saturating_mul(MIB), Notation::Binary);
    let mut amounts = vec![("cpu".to_owned(), cpu(role)?), ("memory".to_owned(), memory)];
    amounts.extend(custom_resources(role)?);
    amounts
        .extend(role.gpu.iter().map(|gpu| (gpu.name.clone(), Quantity::from_units(gpu.quantity, Notation::Decimal))));
    let requests = amounts.into_iter().map(|(name, amount)| (name, json!(amount.to_string())));
    object(&mut main, &["resources", "requests"]).extend(requests);
    spec["containers"] = json!(containers);
    append(&mut spec, "containers", [main]);
    role.add_containers(&mut spec);
    Ok(json!({"spec": spec}))
}

fn cpu(role: &Role) -> Result<Quantity, String> {
    let candidates = [
        field(role, "coreRequest", number)?,
        role.setting(&format!("spark.kubernetes.{}.request.cores", role.name), number)?,
        role.cores.map(|cores| Quantity::from_units(cores.into(), Notation::Decimal)),
        role.setting(&format!("spark.{}.cores", role.name), number)?,
    ];
    Ok(candidates.into_iter().flatten().next().unwrap_or_else(|| Quantity::from_milli(1000)))
}

/// The heap and its overhead, and for an executor also its off-heap and Python memory.
fn memory_mib(role: &Role) -> Result<i64, String> {
    let setting = |name: &str| role.setting(&format!("spark.{}.{name}", role.name), mebibytes);
    let heap = field(role, "memory", mebibytes)?.or(setting("memory")?).unwrap_or(DEFAULT_HEAP_MIB);
    let by_factor = heap.saturating_mul(overhead_factor(role)?.nanos()) / 1_000_000_000;
    let by_default = by_factor.max(setting("minMemoryOverhead")?.unwrap_or(LEAST_OVERHEAD_MIB));
    let overhead = field(role, "memoryOverhead", mebibytes)?.or(setting("memoryOverhead")?).unwrap_or(by_default);
    let mut parts = vec![heap, overhead];
    if role.name == "executor" {
        if role.conf.get("spark.memory.offHeap.enabled").is_some_and(|text| text.trim().eq_ignore_ascii_case("true")) {
            parts.extend(role.setting("spark.memory.offHeap.size", as_quantity)?.map(|size| size.units() / MIB));
        }
        parts.extend(setting("pyspark.memory")?.filter(|_| role.language == "Python"));
    }
    Ok(parts.into_iter().fold(0, i64::saturating_add))
}

fn overhead_factor(role: &Role) -> Result<Quantity, String> {
    let invalid = |text| format!("spec.memoryOverheadFactor is {text:?}, which is not a valid value");
    let candidates = [
        role.setting(&format!("spark.{}.memoryOverheadFactor", role.name), number)?,
        role.setting("spark.kubernetes.memoryOverheadFactor", number)?,
        role.memory_overhead_factor.as_ref().map(|text| number(text).ok_or_else(|| invalid(text))).transpose()?,
    ];
    let runs_outside_jvm = ["Python", "R"].contains(&role.language.as_str());
    Ok(candidates
        .into_iter()
        .flatten()
        .next()
        .unwrap_or_else(|| Quantity::from_milli(if runs_outside_jvm { 400 } else { 100 })))
}

/// The resources of Spark's own scheduling, such as `spark.executor.resource.gpu.amount` with its `vendor`.
fn custom_resources(role: &Role) -> Result<Vec<(String, Quantity)>, String> {
    let (prefix, mut resources) = (format!("spark.{}.resource.", role.name), Vec::new());
    for (key, vendor) in &role.conf {
        let Some(name) = key.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".vendor")) else { continue };
        let amount = role.setting(&format!("{prefix}{name}.amount"), number)?;
        resources.extend(amount.map(|amount| (format!("{}/{name}", vendor.trim()), amount)));
    }
    Ok(resources)
}

/// A text field of the role. The error says that `parse` does not take it.
fn field<T>(role: &Role, name: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let invalid = |text| format!("spec.{}.{name} is {text:?}, which is not a valid amount", role.name);
    role.fields[name].as_str().map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
}

fn number(text: &str) -> Option<Quantity> {
    text.parse().ok().filter(|number: &Quantity| !number.is_negative())
}

/// An amount of memory in MiB, which is also the unit of a bare number.
fn mebibytes(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Some(as_quantity(text)?.units().div_euclid(MIB))).filter(|amount| *amount >= 0)
}
