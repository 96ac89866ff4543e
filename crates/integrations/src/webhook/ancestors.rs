//! The walk from an object up its controller references, to the ancestor whose Workload covers it.

use berth_api::Document;
use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, POD, REPLICA_SET, SPARK_APPLICATION, STATEFUL_SET};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::{Key, Kind};
use berth_core::ownership::ControllerRef;
use berth_core::selector::is_subdomain;

use super::context::{Halt, WebhookContext};
use super::request::WebhookRequest;
use crate::record::JobRecord;
use crate::registry::{self, GATED_KINDS, GRANTED_KINDS, MOST_ANCESTORS};
use crate::settings::JobSettings;

/// An object above the one under review.
#[derive(Clone, Copy)]
pub(super) struct Ancestor<'a> {
    pub kind: Kind,
    pub object: &'a Document,
}

/// What is above an object.
#[derive(Clone, Copy, Default)]
pub(super) struct Ancestors<'a> {
    /// Its controller, if the walk goes there.
    pub parent: Option<Ancestor<'a>>,
    /// The topmost ancestor whose Workload covers it.
    pub covering: Option<Ancestor<'a>>,
}

impl Ancestor<'_> {
    fn key(self) -> Key {
        self.object.metadata.key()
    }

    fn is_exempt(self) -> bool {
        let record = registry::job_kind(self.kind).and_then(|it| JobRecord::read(it, self.object).ok());
        record.is_some_and(|it| it.is_exempt())
    }

    pub(super) fn is_suspended(self) -> bool {
        registry::job_kind(self.kind).is_some_and(|it| it.suspend_field.is_set_in(self.object) == Ok(true))
    }
}

impl std::fmt::Display for Ancestor<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind.name, self.object.metadata.name)
    }
}

impl<'a> Ancestors<'a> {
    /// Follows controller references for as long as their kinds are known and their UIDs match.
    pub(super) fn of(request: &WebhookRequest, context: &'a WebhookContext) -> Result<Self, Halt> {
        let settings = request.settings;
        // A stored object may outlive its owners, and must stay editable then.
        let needs_owners = request.has_new_controller() && !context.is_standing_down;
        let (mut found, mut depth) = (Self::default(), 0);
        let (mut below, mut child_kind, mut child) = (None, request.kind, request.new.metadata());
        while let Some(controller) = ControllerRef::of(child)
            && let Some(kind) = known_kind(&controller, settings)
            && makes(kind, child_kind, below, settings)
        {
            // The name goes into the path of a request, and the API server does not check it in a reference.
            let is_possible = is_subdomain(&controller.key().name);
            let object = match if is_possible { context.object(kind, controller.key())? } else { None } {
                Some(object) if controller.is(kind, &object.metadata.revision()) => object,
                None if needs_owners => return Err(format!("its owner, {controller}, does not exist").into()),
                _ => break,
            };
            depth += 1;
            if depth > MOST_ANCESTORS {
                let why = format!("it has more than {MOST_ANCESTORS} owners above one another");
                return if needs_owners { Err(why.into()) } else { Ok(found) };
            }
            let ancestor = Ancestor { kind, object };
            found.parent.get_or_insert(ancestor);
            if covers(ancestor, request.kind, settings) {
                found.covering = Some(ancestor);
            }
            (below, child_kind, child) = (child_kind, Some(kind), &object.metadata);
        }
        Ok(found)
    }

    /// Denies a request about a covered object, unless it comes from the controller that makes such objects. Anybody
    /// can write a controller reference, and the object would then run without being charged.
    pub(super) fn require_controller(self, kind: Option<Kind>, context: &WebhookContext) -> Result<(), Halt> {
        let (Some(parent), Some(covering)) = (self.parent, self.covering) else { return Ok(()) };
        let maker = match (parent.kind, kind) {
            // A Spark driver makes its executors with a tenant's own service account.
            (POD, Some(POD)) => return Ok(()),
            (POD, _) => covering,
            _ => parent,
        };
        if context.is_standing_down
            || context.is_from_berth
            || context.is_from_controller_of(maker.kind, &maker.key())?
        {
            return Ok(());
        }
        Err(Halt::Deny(format!(
            "it would run under the quota of {covering} without being charged. Only the controller of {maker}, which \
             may write {}/status, may create, start or enlarge it. Remove the owner reference to queue it by itself",
            maker.kind.plural
        )))
    }
}

impl WebhookRequest<'_> {
    /// Whether the object is new, or gets another controller than it had.
    pub(super) fn has_new_controller(&self) -> bool {
        let controller = |metadata| ControllerRef::of(metadata).map(|it| (it.to_string(), it.revision().uid));
        self.old.as_ref().is_none_or(|old| controller(old.metadata()) != controller(self.new.metadata()))
    }
}

/// The kind of a controller, if it is one that the walk can go through.
pub(super) fn known_kind(controller: &ControllerRef, settings: &JobSettings) -> Option<Kind> {
    let mut built_in = registry::queued_kinds().chain(GATED_KINDS.iter().map(|it| it.kind)).chain([REPLICA_SET]);
    built_in.find(|kind| controller.is_a(kind)).or_else(|| settings.external_kind(controller))
}

/// Whether what a `parent` is charged for can include a `child`, through which the walk came from `below`. A pod that
/// starts other pods or jobs, for instance, is charged only for itself.
fn makes(parent: Kind, child: Option<Kind>, below: Option<Kind>, settings: &JobSettings) -> bool {
    match (parent, child, below) {
        _ if settings.external_kinds.contains(&parent) => true,
        (_, Some(POD), Some(POD)) => parent == SPARK_APPLICATION,
        (_, Some(REPLICA_SET), _) => parent == DEPLOYMENT,
        (POD | LEADER_WORKER_SET, Some(STATEFUL_SET), _) | (POD | REPLICA_SET | STATEFUL_SET, Some(POD), _) => true,
        _ if GRANTED_KINDS.contains(&parent) => child == Some(POD),
        _ => registry::job_kind(parent).is_some(),
    }
}

/// Whether an ancestor has a Workload that covers an object of some kind below it. The pods of a set are not covered in
/// this way: they are gated, and join their set's Workload.
fn covers(ancestor: Ancestor, kind: Option<Kind>, settings: &JobSettings) -> bool {
    let is_labelled = ancestor.object.metadata.labels.get(QUEUE_NAME_LABEL).is_some_and(|queue| !queue.is_empty());
    let is_queued = is_labelled || settings.manages_unlabelled_jobs;
    match ancestor.kind {
        LEADER_WORKER_SET => is_queued && kind == Some(STATEFUL_SET) && settings.queues(LEADER_WORKER_SET),
        granted if GRANTED_KINDS.contains(&granted) => is_labelled,
        other => is_queued && settings.can_cover(other) && !ancestor.is_exempt(),
    }
}
