//! The next step for one Workload.

use std::collections::BTreeSet;

use berth_api::autoscaling::{POD_TEMPLATE, PROVISIONING_REQUEST};
use berth_api::kueue::{CheckState, CheckStatus, WORKLOAD, WorkloadStatus};
use berth_api::meta::{Key, Kind, OwnerReference};
use berth_core::action::{Basis, Request};
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, Event, Propagation};
use berth_workload::action::{Action, Effects, Subject};
use berth_workload::conditions::StatusReadings;
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::check_state::{Verdict, checks_write};
use crate::inventory::{Inventory, WorkloadView};
use crate::names::attempt_of;
use crate::order::{Order, present_attempt};
use crate::progress::Preparation;
use crate::records::{CheckRecord, Dependent, RequestRecord};

pub(crate) enum Step {
    Read(Box<Order>),
    Create(Subject, Value, Effects),
    Write(Box<Action>),
    /// The request cannot be made, for this reason. If an object is in its way, that is given.
    Blocked(String, Option<Subject>),
}

/// A Workload, and all that its next step is decided from.
pub(crate) struct Reconciler<'a> {
    pub record: &'a WorkloadRecord,
    pub status: &'a WorkloadStatus,
    pub inventory: &'a Inventory,
    pub view: WorkloadView<'a>,
    pub preparation: Option<&'a Preparation>,
}

/// Where one check stands.
#[derive(Default)]
struct Standing<'a> {
    /// The request that it uses.
    request: Option<&'a RequestRecord>,
    /// What it is to say, if anything new.
    verdict: Option<Verdict>,
    /// Its order, if the request or one of its templates has yet to be made.
    unfilled: Option<Order>,
}

impl<'a> Reconciler<'a> {
    /// First the checks are brought up to date, then what is not used is deleted, and only then is anything created.
    /// So a check never has two requests at once.
    pub(crate) fn next_step(&self, now: Timestamp) -> Option<Step> {
        let holds_quota = self.record.is_reserved && self.status.eviction().is_none();
        let (mut used, mut checks, mut filling) = (Vec::new(), Vec::new(), None);
        for stored in self.status.admission_checks.iter().filter(|_| holds_quota) {
            let Some(check) = self.inventory.checks.get(&Key::clusterwide(&stored.name)) else {
                // The AdmissionCheck may be one of this controller's that cannot be read.
                used.extend(self.latest_request(stored).map(|(request, _)| request));
                continue;
            };
            let Standing { request, mut verdict, unfilled } = self.standing(stored, check);
            if let Some(order) = unfilled.filter(|_| filling.is_none()) {
                let step = self.fill(&order, request);
                let problem = match &step {
                    Some(Step::Blocked(why, _)) => Some(why),
                    _ => self.preparation_of(&order).and_then(|it| it.refusal.as_ref()),
                };
                verdict = problem.cloned().map(Verdict::Pending).or(verdict);
                filling = Some((order, step));
            }
            used.extend(request);
            checks.push((stored, verdict.and_then(|verdict| verdict.applied_to(stored, now))));
        }
        let (order, creation) = filling.unzip();
        let write = (checks_write(self.record, &checks))
            .or_else(|| self.delete_unused(&used, order.as_ref()))
            .or_else(|| used.iter().find_map(|request| self.hand_templates_to(request)));
        write.map(|action| Step::Write(Box::new(action))).or(creation.flatten())
    }

    /// The Workload's request for the present attempt of a check or a later one, and the number of that attempt.
    fn latest_request(&self, check: &CheckStatus) -> Option<(&'a RequestRecord, u32)> {
        let (workload, present) = (&self.record.revision, present_attempt(check));
        let numbered = |request: &'a RequestRecord| {
            Some((request, attempt_of(&request.key().name, &workload.key.name, &check.name, present)?))
        };
        let requests = self.inventory.requests.of(workload).into_iter().filter_map(numbered);
        requests.filter(|(_, attempt)| *attempt >= present).max_by_key(|(_, attempt)| *attempt)
    }

    fn standing(&self, stored: &CheckStatus, check: &CheckRecord) -> Standing<'a> {
        let (latest, config) = (self.latest_request(stored), self.inventory.config_of(check));
        let is_admitted = self.status.is_admitted();
        let strategy = config.as_ref().map(|config| config.retry_strategy).unwrap_or_default();
        let failure = |(request, attempt)| Verdict::of_failure(request, attempt, strategy, is_admitted);
        let keeping = |verdict| Standing { request: latest.map(|(request, _)| request), verdict, unfilled: None };
        let config = match (stored.state, config) {
            // The next move is admission's.
            (CheckState::Retry | CheckState::Rejected, _) => return keeping(None),
            // Pods may be on the request's nodes, so it stays whatever becomes of the config.
            (CheckState::Ready, _) => {
                let waiting = || Verdict::of_waiting(latest?.0).filter(|_| !is_admitted);
                return keeping(latest.and_then(failure).or_else(waiting));
            }
            (CheckState::Pending, Err(inactivity)) => {
                return keeping(Some(Verdict::Pending(format!("The check is not active: {}", inactivity.message))));
            }
            (CheckState::Pending, Ok(config)) => config,
        };
        let order = Order::new((self.record, self.status), stored, config, self.view);
        let needless = |why: &str| Standing {
            verdict: Some(Verdict::Ready(format!("No nodes are requested, because {why}"), Vec::new())),
            ..Standing::default()
        };
        let may_create = self.record.is_active && self.record.deleted_at.is_none();
        let Some((request, attempt)) = latest.filter(|(request, _)| self.can_be_trusted(request, &order)) else {
            return match order.pod_sets.is_empty() {
                true => needless("no pod set uses a managed resource"),
                false if is_admitted => needless("the Workload was admitted before it had this check"),
                false => Standing { unfilled: may_create.then_some(order), ..Standing::default() },
            };
        };
        let verdict = (failure((request, attempt)).or_else(|| Verdict::of_waiting(request)))
            .unwrap_or_else(|| Verdict::of_provisioned(request, &order));
        let lacks_template = request.template_keys().any(|key| self.inventory.templates.get(&key).is_none());
        let is_unfilled = may_create && lacks_template && matches!(verdict, Verdict::Pending(_));
        let unfilled = is_unfilled.then(|| Order { request: request.key().clone(), ..order });
        Standing { request: Some(request), verdict: Some(verdict), unfilled }
    }

    /// Whether a request asks for what has been ordered, with templates that are not somebody else's.
    fn can_be_trusted(&self, request: &RequestRecord, order: &Order) -> bool {
        let mut templates = request.template_keys().filter_map(|key| self.inventory.templates.get(&key));
        !order.pod_sets.is_empty()
            && order.is_placed_with(request)
            && templates.all(|template| self.is_own(template, request.key()))
    }

    /// Whether a template was made for a request of the Workload with this name, which may be an earlier one.
    fn is_own(&self, template: &Dependent, request: &Key) -> bool {
        template.is_controlled_by(WORKLOAD, &self.record.revision)
            || template.controller_key(PROVISIONING_REQUEST) == Some(request)
    }

    fn preparation_of(&self, order: &Order) -> Option<&'a Preparation> {
        self.preparation.filter(|preparation| preparation.order == *order)
    }

    /// The next step towards a request with all of its templates. `existing` is the request, if it lacks only those.
    fn fill(&self, order: &Order, existing: Option<&RequestRecord>) -> Option<Step> {
        if let Some(other) = self.inventory.requests.get(&order.request).filter(|_| existing.is_none()) {
            let is_own = other.object.is_controlled_by(WORKLOAD, &self.record.revision);
            return Some(self.clear_away(PROVISIONING_REQUEST, &other.object, is_own));
        }
        let Some(preparation) = self.preparation_of(order) else { return Some(Step::Read(Box::new(order.clone()))) };
        let blueprint = match &preparation.blueprint {
            Ok(blueprint) => blueprint,
            Err(why) => return Some(Step::Blocked(why.clone(), None)),
        };
        for key in existing.map_or_else(|| blueprint.template_keys(order), |it| it.template_keys().collect()) {
            let Some(template) = self.inventory.templates.get(&key) else {
                let object = blueprint.template(order, &key)?;
                return Some(Step::Create((POD_TEMPLATE, key), object, Effects::default()));
            };
            let is_own = self.is_own(template, &order.request);
            if existing.is_none() && !(is_own && !template.is_deleting && preparation.created.contains(&key)) {
                return Some(self.clear_away(POD_TEMPLATE, template, is_own));
            }
        }
        existing.is_none().then(|| {
            let message = format!("Created ProvisioningRequest {}", order.request.name);
            let event = Event::normal(self.record.reference(), "ProvisioningRequestCreated", message);
            let subject = (PROVISIONING_REQUEST, order.request.clone());
            Step::Create(subject, blueprint.request(order), Effects::of("provision", event))
        })
    }

    /// The step for an object whose name is needed. Somebody else's is neither used nor deleted.
    fn clear_away(&self, kind: Kind, object: &Dependent, is_own: bool) -> Step {
        let key = &object.revision.key;
        let why = match (object.is_deleting, is_own) {
            (false, true) => return Step::Write(Box::new(deletion(kind, object))),
            (true, _) => "is still being deleted",
            (false, false) => "exists already, and was not made for this Workload. Delete it to go on",
        };
        Step::Blocked(format!("{} {} {why}", kind.name, key.name), Some((kind, key.clone())))
    }

    /// Deletes a request that no check uses, or a template that no request has taken over or is about to. The garbage
    /// collector deletes the templates of a request.
    fn delete_unused(&self, used: &[&RequestRecord], order: Option<&Order>) -> Option<Action> {
        let requests = self.inventory.requests.of(&self.record.revision);
        if let Some(unused) = requests.into_iter().find(|request| used.iter().all(|it| it.key() != request.key())) {
            return Some(deletion(PROVISIONING_REQUEST, &unused.object));
        }
        let mut needed: BTreeSet<_> = order.map(|order| order.template_names(&order.request)).unwrap_or_default();
        needed.extend(used.iter().flat_map(|request| request.template_keys()).map(|key| key.name.to_string()));
        let templates = self.inventory.templates.of(&self.record.revision);
        Some(deletion(POD_TEMPLATE, templates.into_iter().find(|it| !needed.contains(&*it.revision.key.name))?))
    }

    /// Makes a request the controller of one more of its templates, so that they go with it.
    fn hand_templates_to(&self, request: &RequestRecord) -> Option<Action> {
        let owner = &request.object.revision;
        let template = request.template_keys().filter_map(|key| self.inventory.templates.get(&key)).find(|it| {
            self.is_own(it, request.key()) && !it.is_deleting && !it.is_controlled_by(PROVISIONING_REQUEST, owner)
        })?;
        let controller = controller_reference(PROVISIONING_REQUEST, owner);
        let owners: Vec<&OwnerReference> = [&controller].into_iter().chain(&template.other_owners).collect();
        let change = Change::Merge(json!({"metadata": {"ownerReferences": owners}}));
        Some(Action::write(POD_TEMPLATE, &template.revision, change, Effects::default()))
    }
}

/// The deletion of an object because of what its Workload shows. Deleting a request gives its nodes back, so that must
/// not be done on a stale view.
fn deletion(kind: Kind, object: &Dependent) -> Action {
    let effects = Effects { decisions: vec!["delete"], ..Effects::default() };
    let mut action = Action::write(kind, &object.revision, Change::Delete(Propagation::Background), effects);
    if let Request::Write(write) = action.request {
        action.request = Request::ConfirmedWrite(write, Basis::Only(WORKLOAD));
    }
    action
}
