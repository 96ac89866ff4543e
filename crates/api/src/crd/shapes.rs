//! Schema keywords and CEL rules that several kinds share. Every length is bounded, because the API server refuses a
//! CEL rule whose worst case is costly.

use serde_json::{Value, json};

use super::schema::Schema;
use crate::scalar::UNSIGNED_QUANTITY;

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const LABEL_VALUE: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

pub(super) fn object_name() -> Value {
    json!({"type": "string", "maxLength": 253, "pattern": format!(r"^{DNS_LABEL}(\.{DNS_LABEL})*$")})
}

pub(super) fn pod_set_name() -> Value {
    json!({"maxLength": 63, "pattern": format!("^{DNS_LABEL}$")})
}

/// The schema of a label key, which is also that of a resource name.
pub(super) fn label_key() -> Value {
    json!({"maxLength": 317, "pattern": label_key_pattern()})
}

fn label_key_pattern() -> String {
    format!("^({DNS_LABEL}([.]{DNS_LABEL})*/)?{LABEL_VALUE}$")
}

pub(super) fn label_value() -> Value {
    json!({"maxLength": 63, "pattern": format!("^({LABEL_VALUE})?$")})
}

/// The schema of a quantity that is not negative.
pub(super) fn amount() -> Value {
    json!({"x-kubernetes-int-or-string": true, "minimum": 0, "maxLength": 32, "pattern": format!(r"^\+?{UNSIGNED_QUANTITY}$")})
}

/// The CEL expression for `field` as a quantity. It avoids `string()` on a number, which has no bounded cost.
pub(super) fn quantity(field: &str) -> String {
    format!("(type({field}) == int ? quantity('0').add(int({field})) : quantity({field}))")
}

/// The CEL expression `test`, in which the variable `name` holds the [`amount`] in `field`. Rules on the items of a list
/// read their amounts through it.
///
/// Kubernetes before 1.34 ignores the `maxLength` of an int-or-string field. It estimates that parsing one costs as much
/// as parsing a whole request, and refuses the CRD. It does not carry that estimate through a list literal.
pub(super) fn with_amount(name: &str, field: &str, test: &str) -> String {
    format!("[{field}].all({name}, {test})")
}

/// The CEL expression that `field` is the same in `self` and `oldSelf`, or absent from both.
pub(super) fn unchanged(field: &str) -> String {
    same("self", "oldSelf", field)
}

/// The CEL expression that `field` is the same in two objects, or absent from both. It avoids `==` on optional values,
/// which has no bounded cost.
pub(super) fn same(one: &str, other: &str, field: &str) -> String {
    let [has, other_has] = [one, other].map(|object| format!("{object}.?{}.hasValue()", field.replace('.', ".?")));
    format!("({has} ? {other_has} && {one}.{field} == {other}.{field} : !{other_has})")
}

/// Like [`same`], for a list or map, where an empty one equals an absent one.
pub(super) fn same_entries(one: &str, other: &str, field: &str) -> String {
    let [has, other_has] = [one, other].map(|object| format!("(has({object}.{field}) && size({object}.{field}) > 0)"));
    format!("({has} ? {other_has} && {one}.{field} == {other}.{field} : !{other_has})")
}

pub(super) fn tolerations(schema: &mut Schema, path: &str) {
    let each = format!("{path}[]");
    schema.set(path, json!({"maxItems": 8}));
    schema.set(&format!("{each}.key"), json!({"maxLength": 317, "pattern": format!("^$|{}", label_key_pattern())}));
    schema.set(&format!("{each}.operator"), json!({"enum": ["", "Equal", "Exists"]}));
    schema.set(&format!("{each}.effect"), json!({"enum": ["", "NoSchedule", "PreferNoSchedule", "NoExecute"]}));
    let exists = "self.?operator.orValue('') == 'Exists'";
    schema.require(
        &each,
        &format!("self.?key.orValue('') != '' || {exists}"),
        "without a key, operator must be Exists",
    );
    schema.require(&each, &format!("self.?value.orValue('') == '' || !({exists})"), "operator Exists takes no value");
    schema.require(
        &each,
        "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'",
        "tolerationSeconds needs the effect NoExecute",
    );
}

/// Adds the rules for a map of labels.
pub(super) fn labels(schema: &mut Schema, path: &str) {
    schema.set(&format!("{path}{{}}"), label_value());
    // CEL's `format.qualifiedName()` checks the same, but needs Kubernetes 1.32. A key's prefix is at most 253 long.
    let rule = format!("self.all(key, key.matches('{}') && key.indexOf('/') <= 253)", label_key_pattern());
    schema.require(path, &rule, "every key must be a valid label key");
}

pub(super) fn selector(schema: &mut Schema, path: &str) {
    let requirement = format!("{path}.matchExpressions[]");
    schema.set(&format!("{path}.matchLabels{{}}"), label_value());
    schema.set(&format!("{path}.matchExpressions"), json!({"maxItems": 1024}));
    schema.set(&format!("{requirement}.key"), label_key());
    schema.set(&format!("{requirement}.operator"), json!({"enum": ["In", "NotIn", "Exists", "DoesNotExist"]}));
    schema.require(
        &requirement,
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "In and NotIn need values, and the other operators take none",
    );
}
