//! What a decision needs to know besides the request. It is asked for step by step, so that nothing is read in vain.

use std::collections::BTreeMap;

use berth_api::Document;
use berth_api::meta::{Key, Kind};

/// The state of this program, and the answers to the questions that a decision has asked so far.
#[derive(Default)]
pub struct WebhookContext {
    /// Whether the request was made by berth-quota's own user.
    pub is_from_berth: bool,
    /// Whether Kueue holds its Lease, and so admits in berth's place.
    pub is_standing_down: bool,
    /// The answers to [`Question::Object`]. `None` is for an object that does not exist.
    pub objects: BTreeMap<(Kind, Key), Option<Document>>,
    /// The answers to [`Question::MayWriteStatus`].
    pub status_writers: BTreeMap<(Kind, Key), bool>,
}

/// What the caller must ask the API server, and note in the [`WebhookContext`], before it asks for the decision again.
#[derive(Debug, PartialEq, Eq)]
pub enum Question {
    /// What is stored under this name?
    Object(Kind, Key),
    /// May the request's user update or patch the status of this object?
    MayWriteStatus(Kind, Key),
}

/// Why the rules stop short of allowing a request.
pub(super) enum Halt {
    Ask(Question),
    Deny(String),
}

impl From<String> for Halt {
    fn from(why: String) -> Self {
        Self::Deny(why)
    }
}

impl WebhookContext {
    pub(super) fn object(&self, kind: Kind, key: &Key) -> Result<Option<&Document>, Halt> {
        let answer = self.objects.get(&(kind, key.clone()));
        answer.map(Option::as_ref).ok_or_else(|| Halt::Ask(Question::Object(kind, key.clone())))
    }

    /// Whether the request comes from the controller of an object. Kubernetes does not say who that is, but it lets a
    /// controller write the object's status, and the roles `edit` and `admin` do not.
    pub(super) fn is_from_controller_of(&self, kind: Kind, key: &Key) -> Result<bool, Halt> {
        let answer = self.status_writers.get(&(kind, key.clone()));
        answer.copied().ok_or_else(|| Halt::Ask(Question::MayWriteStatus(kind, key.clone())))
    }
}
