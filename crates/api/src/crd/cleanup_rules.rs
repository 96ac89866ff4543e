//! The validation rules of CleanupPolicy. They are strict, because one stored policy that berth-ttl cannot read holds
//! all deletion by policy.

use serde_json::json;

use super::schema::Schema;
use super::shapes::{self, label_key};

const LIFECYCLE: &str = "spec.kinds[].lifecycle";
const DURATION: &str = r"^(0|([0-9]+[dw]|([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$";

pub(super) fn policy(schema: &mut Schema) {
    schema.set("", json!({"required": ["spec"]}));
    for field in ["spec.afterSucceeded", "spec.afterFailed"] {
        schema.set(field, json!({"maxLength": 32}));
        let message = "must be a duration such as 90m, 1h30m, 7d or 2w; leave it out to keep for ever";
        schema.require(field, &format!("self.matches('{DURATION}')"), message);
    }
    shapes::selector(schema, "spec.namespaceSelector");
    shapes::selector(schema, "spec.selector");
    schema.set("spec.historyLimit.groupBy[]", label_key());
    schema.require("spec.historyLimit", "has(self.succeeded) || has(self.failed)", "needs succeeded or failed");

    schema.set("spec.kinds[].group", json!({"default": "", "maxLength": 253, "pattern": "^[-a-z0-9.]*$"}));
    schema.set("spec.kinds[].kind", json!({"maxLength": 63, "pattern": "^[A-Z][A-Za-z0-9]*$"}));
    let path = json!({"maxLength": 253, "pattern": "^[.](spec|status)([.][-A-Za-z0-9_]+)+$"});
    schema.set(&format!("{LIFECYCLE}.finishedAt"), path.clone());
    for outcome in ["succeeded", "failed"] {
        let matcher = format!("{LIFECYCLE}.{outcome}[]");
        schema.set(&format!("{matcher}.field"), path.clone());
        schema.set(&format!("{matcher}.status"), json!({"enum": ["True", "False"]}));
        schema.require(
            &matcher,
            "has(self.condition) ? !has(self.field) && !has(self.values)
                : has(self.field) && has(self.values) && size(self.values) > 0 && !has(self.status)",
            "must have either a condition, or a field and its values",
        );
        let all_are_timed =
            format!("has(self.finishedAt) || !has(self.{outcome}) || self.{outcome}.all(it, !has(it.field))");
        schema.require(
            LIFECYCLE,
            &all_are_timed,
            "finishedAt is needed when an entry tests a field, which gives no finish time",
        );
    }
    schema.require(LIFECYCLE, "has(self.succeeded) || has(self.failed)", "needs succeeded or failed");
}
