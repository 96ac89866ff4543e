//! An admission request, with its objects parsed.

use berth_api::meta::Kind;
use berth_api::review::AdmissionRequest;

use crate::registry::{self, GATED_KINDS, GRANTED_KINDS};
use crate::review::Version;
use crate::settings::JobSettings;

/// An admission request, with its objects parsed.
pub struct WebhookRequest<'a> {
    pub(super) request: &'a AdmissionRequest,
    pub(super) settings: &'a JobSettings,
    /// The kind of the object, if berth-quota can queue it, even if that is switched off.
    pub(super) kind: Option<Kind>,
    pub(super) new: Version,
    pub(super) old: Option<Version>,
}

impl<'a> WebhookRequest<'a> {
    /// Parses the objects of a request. The error is the message with which to deny it.
    pub fn read(request: &'a AdmissionRequest, settings: &'a JobSettings) -> Result<Self, String> {
        let new = Version::parse(request.object.as_ref().ok_or("the request has no object")?.text());
        let mut new = new.map_err(|error| format!("the object cannot be read: {error}"))?;
        new.document.metadata.namespace = request.namespace.clone();
        let old = request.old_object.as_ref().map(|old| Version::parse(old.text()).unwrap_or_else(|_| new.clone()));
        let asked = (&*request.kind.group, &*request.kind.version, &*request.kind.kind);
        let mut kinds = registry::suspendable_kinds().chain(GATED_KINDS.iter().map(|it| it.kind));
        let kind = kinds.find(|it| (it.group(), it.version(), it.name) == asked);
        Ok(Self { request, settings, kind, new, old })
    }

    /// Whether the object is of one of the [`GRANTED_KINDS`].
    pub(super) fn is_of_granted_kind(&self) -> bool {
        let asked = &self.request.kind;
        GRANTED_KINDS.iter().any(|it| (it.group(), it.name) == (&asked.group, &asked.kind))
    }
}
