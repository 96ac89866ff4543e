//! The cluster that KubeRay makes beside the serving one to upgrade a RayService. The service's Workload does not pay for
//! it, so it must wait for one of its own.

use berth_api::frameworks::{RAY_CLUSTER, RAY_SERVICE};
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;

use super::ancestors::Ancestors;
use super::context::{Halt, WebhookContext};
use crate::review::Review;
use crate::workload_object::workload_name;

/// Whether an object is a cluster of a RayService that another cluster serves.
pub(super) fn is_beside_serving_cluster(review: &Review, ancestors: Ancestors) -> bool {
    let is_of_service = review.kind == RAY_CLUSTER && !review.is_standing_down;
    ancestors.parent.filter(|parent| is_of_service && parent.kind == RAY_SERVICE).is_some_and(|service| {
        let serving = service.object.or_default::<String>(".status.activeServiceStatus.rayClusterName");
        serving.is_ok_and(|name| !name.is_empty() && *name != *review.new.metadata().name)
    })
}

/// Whether a job has a Workload of its own, and so is berth's to start.
pub(super) fn has_own_workload(review: &Review, context: &WebhookContext) -> Result<bool, Halt> {
    let job = review.new.metadata().revision();
    let key = Key::new(&job.key.namespace, &workload_name(review.kind, &job, None, 0));
    Ok(context.object(WORKLOAD, &key)?.is_some_and(|workload| workload.metadata.deletion_timestamp.is_none()))
}
