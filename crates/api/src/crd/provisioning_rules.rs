//! The defaults and the validation of a ProvisioningRequestConfig.

use serde_json::json;

use super::schema::Schema;
use super::shapes::{label_key, object_name};
use crate::kueue::RetryStrategy;
use crate::kueue::conversion::Version;

pub(super) fn config(schema: &mut Schema, version: Version) {
    schema.set("spec", json!({"required": ["provisioningClassName"]}));
    schema.set("spec.provisioningClassName", object_name());
    schema.set("spec.parameters{}", json!({"maxLength": 255}));
    schema.set("spec.podSetUpdates.nodeSelector[].key", label_key());
    if version == Version::V1beta2 {
        let by_key = json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["key"]});
        schema.set("spec.podSetUpdates.nodeSelector", by_key);
    }
    let RetryStrategy { backoff_limit_count, backoff_base_seconds, backoff_max_seconds } = RetryStrategy::default();
    for (field, default) in [
        ("backoffLimitCount", backoff_limit_count),
        ("backoffBaseSeconds", backoff_base_seconds),
        ("backoffMaxSeconds", backoff_max_seconds),
    ] {
        schema.set(&format!("spec.retryStrategy.{field}"), json!({"default": default}));
        schema.at("spec.retryStrategy")["default"][field] = json!(default);
    }
}
