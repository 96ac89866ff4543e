//! The condition `Active` of an AdmissionCheck, without which no ClusterQueue that names the check admits anything.

use berth_api::kueue::{ADMISSION_CHECK, PROVISIONING_CONTROLLER};
use berth_core::conditions::Stamp;
use berth_core::write::Change;
use berth_workload::action::{Action, Effects};
use jiff::Timestamp;
use serde_json::json;

use crate::inventory::{Inactivity, Inventory};
use crate::records::{ACTIVE_CONDITION, CheckRecord};

/// The write that brings the condition up to date, unless it is. The words of `Active=True` may stay Kueue's.
pub(crate) fn activity_write(check: &CheckRecord, inventory: &Inventory, now: Timestamp) -> Option<Action> {
    let (is_active, reason, message) = match inventory.config_of(check) {
        Ok(_) => (true, "Active", "The check can make ProvisioningRequests".to_owned()),
        Err(Inactivity { reason, message }) => (false, reason, message),
    };
    let mut conditions = Vec::from_iter(check.active.clone());
    Stamp { now, generation: check.generation }.set(
        &mut conditions,
        ACTIVE_CONDITION,
        is_active.into(),
        reason,
        &message,
    );
    let is_stored = (check.active.as_ref().zip(conditions.first()))
        .is_some_and(|(stored, next)| stored.status == next.status && (is_active || stored.message == next.message));
    let change = Change::ApplyStatus { manager: PROVISIONING_CONTROLLER, status: json!({"conditions": conditions}) };
    (!is_stored).then(|| Action::write(ADMISSION_CHECK, &check.revision, change, Effects::default()))
}
