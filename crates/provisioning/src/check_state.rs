//! The state of a check on a Workload, as it follows from a request's conditions.

use berth_api::Name;
use berth_api::autoscaling::{CONSUMED_REQUEST_ANNOTATION, PROVISIONING_CLASS_ANNOTATION};
use berth_api::kueue::{CheckState, CheckStatus, PROVISIONING_CONTROLLER, PodSetUpdate, RetryStrategy, WORKLOAD};
use berth_api::meta::Labels;
use berth_core::conditions::{self, MESSAGE_BYTES};
use berth_core::truncated;
use berth_core::write::{Change, Event};
use berth_workload::action::{Action, Effects};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::order::Order;
use crate::records::RequestRecord;

/// What a check is to say next.
pub(crate) enum Verdict {
    Pending(String),
    Ready(String, Vec<PodSetUpdate>),
    Retry { message: String, after_seconds: u32 },
    Rejected(String),
}

impl Verdict {
    /// The verdict on a request that will give no nodes, or has lost them. `None` for any other.
    pub(crate) fn of_failure(
        request: &RequestRecord,
        attempt: u32,
        strategy: RetryStrategy,
        is_admitted: bool,
    ) -> Option<Self> {
        let said = |r#type, what: &str| {
            let condition = conditions::find_true(&request.status.conditions, r#type)?;
            Some(format!("ProvisioningRequest {} {what}: {}", request.key().name, condition.message))
        };
        let retry = |message| match i64::from(attempt) <= i64::from(strategy.backoff_limit_count) {
            true => Self::Retry { message, after_seconds: delay_after(attempt, strategy) },
            false => Self::Rejected(message),
        };
        // The booking only holds the nodes until the pods come, so its end means nothing once those have been let in.
        (said("Failed", "has failed").map(retry))
            .or_else(|| said("CapacityRevoked", "has lost its nodes").map(Self::Rejected))
            .or_else(|| said("BookingExpired", "has expired").filter(|_| !is_admitted).map(retry))
    }

    /// The verdict on a request whose nodes are not there. `None` if they are.
    pub(crate) fn of_waiting(request: &RequestRecord) -> Option<Self> {
        match conditions::find(&request.status.conditions, "Provisioned") {
            Some(provisioned) if provisioned.status == "True" => None,
            Some(progress) if !progress.message.is_empty() => Some(Self::Pending(progress.message.clone())),
            _ => Some(Self::Pending(format!("Waiting for the nodes of ProvisioningRequest {}", request.key().name))),
        }
    }

    /// The verdict on a request whose nodes are there. Every pod set of the order is sent to them, merged or not.
    pub(crate) fn of_provisioned(request: &RequestRecord, order: &Order) -> Self {
        let annotations = Labels::from([
            (CONSUMED_REQUEST_ANNOTATION.into(), request.key().name.to_string()),
            (PROVISIONING_CLASS_ANNOTATION.into(), request.spec.provisioning_class_name.clone()),
        ]);
        let details = &request.status.provisioning_class_details;
        let node_selector: Labels = (order.config.pod_set_updates.node_selector.iter())
            .filter_map(|it| Some((it.key.clone(), details.get(&it.value_from_provisioning_class_detail)?.clone())))
            .collect();
        let update = |name: &Name| PodSetUpdate {
            name: name.clone(),
            annotations: annotations.clone(),
            node_selector: node_selector.clone(),
            ..PodSetUpdate::default()
        };
        let message = conditions::find(&request.status.conditions, "Provisioned").map(|it| it.message.clone());
        Self::Ready(message.unwrap_or_default(), order.pod_sets.iter().map(|set| update(&set.name)).collect())
    }

    /// The check's next status. `None` if the stored one says this already.
    pub(crate) fn applied_to(self, stored: &CheckStatus, now: Timestamp) -> Option<CheckStatus> {
        let mut next = CheckStatus { pod_set_updates: Vec::new(), ..stored.clone() };
        let message;
        (next.state, message) = match self {
            Self::Pending(message) => (CheckState::Pending, message),
            Self::Rejected(message) => (CheckState::Rejected, message),
            Self::Ready(message, updates) => {
                next.pod_set_updates = updates;
                (CheckState::Ready, message)
            }
            Self::Retry { message, after_seconds } => {
                next.requeue_after_seconds = Some(after_seconds);
                (CheckState::Retry, message)
            }
        };
        next.message = truncated(&message, MESSAGE_BYTES).to_owned();
        if next.state != stored.state {
            next.last_transition_time = now.into();
        }
        (next.state != stored.state || next.message != stored.message).then_some(next)
    }
}

/// The seconds for which a Workload stays out of its queue after an attempt has failed.
fn delay_after(attempt: u32, strategy: RetryStrategy) -> u32 {
    let [base, most] =
        [strategy.backoff_base_seconds, strategy.backoff_max_seconds].map(|it| u32::try_from(it).unwrap_or(0));
    base.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(most)
}

/// The write that stores the next status of checks, if one has any. `checks` must be all of this controller's on the
/// Workload, since an apply gives up what it leaves out.
pub(crate) fn checks_write(
    workload: &WorkloadRecord,
    checks: &[(&CheckStatus, Option<CheckStatus>)],
) -> Option<Action> {
    checks.iter().find(|(_, next)| next.is_some())?;
    let mut effects = Effects::default();
    let mut applied: Vec<Value> = Vec::new();
    for (stored, next) in checks {
        let next = next.as_ref().unwrap_or(stored);
        // Admission counts the retries. It could not clear a count that this manager owned too.
        let mut own = json!(CheckStatus { retry_count: None, unknown: Default::default(), ..next.clone() });
        if next.pod_set_updates.is_empty() && !stored.pod_set_updates.is_empty() {
            // Admission's manager may own them too, so leaving them out would not remove them.
            own["podSetUpdates"] = json!([]);
        }
        applied.push(own);
        if next.state != stored.state {
            let message = format!("AdmissionCheck {} has gone from {:?} to {:?}", next.name, stored.state, next.state);
            let message = format!("{message}: {}", next.message).trim_end_matches([':', ' ']).to_owned();
            effects.events.push(Event::normal(workload.reference(), "AdmissionCheckUpdated", message));
        }
    }
    let change = Change::ApplyStatus { manager: PROVISIONING_CONTROLLER, status: json!({"admissionChecks": applied}) };
    Some(Action::write(WORKLOAD, &workload.revision, change, effects))
}
