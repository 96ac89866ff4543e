//! The check for namespaces that were meant to be closed to pods outside quota, and are not.

use std::sync::Arc;

use berth_api::Verbatim;
use berth_api::cluster::NAMESPACE;
use berth_api::kueue::CLUSTER_QUEUE;
use berth_quota_rules::outside::{CLOSED_LABEL, CLOSED_RESOURCES_ANNOTATION, Closure};

use super::{Check, Status};
use crate::outside_quota::covered_resources;
use crate::snapshot::Snapshot;

/// A warning for each namespace whose closure looks mistyped.
pub(crate) fn checks(snapshot: &Snapshot) -> Vec<Check> {
    let covered = snapshot.failed_list(CLUSTER_QUEUE).is_none().then(|| covered_resources(snapshot, []));
    let check = |Verbatim { metadata, .. }: &Verbatim| {
        let value = metadata.labels.get(CLOSED_LABEL)?;
        let message = if Closure::of(metadata, &Arc::default()).is_none() {
            format!("It is open: its label {CLOSED_LABEL} is {value:?}, and only \"deny\" closes it")
        } else {
            let (covered, listed) = (covered.as_ref()?, metadata.annotations.get(CLOSED_RESOURCES_ANNOTATION)?);
            let names = listed.split(|it: char| it == ',' || it.is_whitespace()).filter(|name| !name.is_empty());
            let unknown: Vec<_> = names.filter(|name| covered.iter().all(|it| it.as_str() != *name)).collect();
            if unknown.is_empty() {
                return None;
            }
            format!(
                "Its annotation {CLOSED_RESOURCES_ANNOTATION} names {}, which no ClusterQueue covers. It is closed \
                 only for the exact names in that list",
                unknown.join(", ")
            )
        };
        Some(Status::Warning.of("closed namespace", &metadata.name, message))
    };
    snapshot.of(NAMESPACE).filter_map(check).collect()
}
