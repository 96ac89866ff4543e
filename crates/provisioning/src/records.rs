//! What is kept of checks, configs, requests and templates.

use std::sync::Arc;

use berth_api::autoscaling::{
    POD_TEMPLATE, PROVISIONING_REQUEST, ProvisioningRequest, ProvisioningRequestSpec, ProvisioningRequestStatus,
};
use berth_api::kueue::pods::MANAGED_LABEL;
use berth_api::kueue::{
    AdmissionCheck, PROVISIONING_CONTROLLER, PROVISIONING_REQUEST_CONFIG, ProvisioningRequestConfig,
    ProvisioningRequestConfigSpec,
};
use berth_api::meta::{Condition, Key, Kind, Metadata, OwnerReference, Revision};
use berth_api::{Name, Verbatim};
use berth_core::conditions;
use berth_core::ownership::ControllerRef;
use serde_json::Value;

/// The kinds that must be watched while there is a check of this controller.
pub const WATCHED_KINDS: [Kind; 3] = [PROVISIONING_REQUEST_CONFIG, PROVISIONING_REQUEST, POD_TEMPLATE];

/// The type of the condition that says whether an AdmissionCheck works.
pub(crate) const ACTIVE_CONDITION: &str = "Active";
/// The annotation of a request that identifies the reservation which it was made for. Kueue's requests have none.
pub(crate) const RESERVATION_ANNOTATION: &str = "berth.dev/reservation";

/// A new version of an object of the [`WATCHED_KINDS`], or its removal.
#[derive(Debug)]
pub struct WatchedChange {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    pub(crate) record: Option<Record>,
}

#[derive(Debug)]
pub(crate) enum Record {
    Config(ConfigRecord),
    Request(Box<RequestRecord>),
    Template(Box<Dependent>),
}

impl WatchedChange {
    /// Reads an object from its text. `None` for any other kind than those.
    pub fn read(kind: Kind, object: &Verbatim) -> Option<Self> {
        let record = match kind {
            PROVISIONING_REQUEST_CONFIG => Record::Config(
                object.read().map(|it: ProvisioningRequestConfig| Arc::new(it.spec)).map_err(|bad| bad.error),
            ),
            PROVISIONING_REQUEST => Record::Request(Box::new(RequestRecord::read(object))),
            POD_TEMPLATE => Record::Template(Box::new(Dependent::of(&object.metadata))),
            _ => return None,
        };
        Some(Self { kind, key: object.metadata.key(), record: Some(record) })
    }

    pub fn removal(kind: Kind, key: Key) -> Self {
        Self { kind, key, record: None }
    }
}

/// The spec of a ProvisioningRequestConfig, or why it cannot be read.
pub(crate) type ConfigRecord = Result<Arc<ProvisioningRequestConfigSpec>, String>;

/// An AdmissionCheck of this controller.
pub(crate) struct CheckRecord {
    pub revision: Revision,
    pub generation: i64,
    /// The name of its config, or what is wrong with `spec.parameters`.
    pub config: Result<Name, String>,
    pub active: Option<Condition>,
}

impl CheckRecord {
    /// `None` for a check of another controller.
    pub(crate) fn of(AdmissionCheck { metadata, spec, status }: &AdmissionCheck) -> Option<Self> {
        if spec.controller_name != PROVISIONING_CONTROLLER {
            return None;
        }
        let field = |name| spec.parameters.as_ref().and_then(|it| it.get(name)).and_then(Value::as_str).unwrap_or("");
        let (group, kind) = (PROVISIONING_REQUEST_CONFIG.group(), PROVISIONING_REQUEST_CONFIG.name);
        let config = match field("apiGroup") == group && field("kind") == kind && !field("name").is_empty() {
            true => Ok(field("name").into()),
            false => Err(format!("spec.parameters must have the apiGroup {group}, the kind {kind} and a name")),
        };
        let active = conditions::find(&status.conditions, ACTIVE_CONDITION).cloned();
        Some(Self { revision: metadata.revision(), generation: metadata.generation, config, active })
    }
}

/// The metadata of a request or a template, which is all that is kept of a template.
#[derive(Debug)]
pub(crate) struct Dependent {
    pub revision: Revision,
    pub is_deleting: bool,
    /// Its controller, if it also has the label that berth and Kueue give to what they make.
    pub controller: Option<ControllerRef>,
    pub other_owners: Vec<OwnerReference>,
}

impl Dependent {
    fn of(metadata: &Metadata) -> Self {
        let is_managed = metadata.labels.get(MANAGED_LABEL).is_some_and(|value| value == "true");
        Self {
            revision: metadata.revision(),
            is_deleting: metadata.is_deleting(),
            controller: ControllerRef::of(metadata).filter(|_| is_managed),
            other_owners: metadata.owner_references.iter().filter(|owner| !owner.controller).cloned().collect(),
        }
    }

    pub(crate) fn is_controlled_by(&self, kind: Kind, owner: &Revision) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.is(kind, owner))
    }

    /// The name of its controller, if that is of a kind.
    pub(crate) fn controller_key(&self, kind: Kind) -> Option<&Key> {
        self.controller.as_ref().filter(|controller| controller.is_a(kind)).map(ControllerRef::key)
    }
}

impl AsRef<Self> for Dependent {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// A ProvisioningRequest.
#[derive(Debug)]
pub(crate) struct RequestRecord {
    pub object: Dependent,
    /// The value of [`RESERVATION_ANNOTATION`].
    pub reservation: Option<String>,
    pub spec: ProvisioningRequestSpec,
    pub status: ProvisioningRequestStatus,
}

impl RequestRecord {
    /// A request that cannot be read counts as somebody else's, so that it is neither followed nor deleted.
    fn read(text: &Verbatim) -> Self {
        let mut object = Dependent::of(&text.metadata);
        let ProvisioningRequest { spec, status, .. } = text.read().unwrap_or_else(|_| {
            object.controller = None;
            ProvisioningRequest::default()
        });
        Self { object, reservation: text.metadata.annotations.get(RESERVATION_ANNOTATION).cloned(), spec, status }
    }

    pub(crate) fn key(&self) -> &Key {
        &self.object.revision.key
    }

    pub(crate) fn template_keys(&self) -> impl Iterator<Item = Key> {
        self.spec.pod_sets.iter().map(|pods| Key::new(&self.key().namespace, &pods.pod_template_ref.name))
    }
}

impl AsRef<Dependent> for RequestRecord {
    fn as_ref(&self) -> &Dependent {
        &self.object
    }
}
