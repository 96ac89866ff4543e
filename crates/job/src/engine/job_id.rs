//! The identity of a Job.

use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;

/// A Job's namespace, with its UID in place of a name.
///
/// Pods are matched to a Job by UID, so that those of an earlier Job with the same name do not count.
pub(super) type JobId = Key;

pub(super) fn job_id(namespace: &Name, uid: &Arc<str>) -> JobId {
    Key { namespace: namespace.clone(), name: uid.clone() }
}
