//! The checker, which tests each stored change against berth's promises. It does no I/O, and shares no logic with the
//! controllers.

mod deletion;
mod eviction;
mod gates;
mod pods;
mod quota;
mod restarts;
mod room;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

pub(super) use self::deletion::finished_at;
pub(super) use self::gates::{has_ended, is_gated};
pub(super) use self::quota::holds_quota;
use super::Counts;
use crate::client::text;
use crate::objects::VOLCANO_JOB;
use crate::proxy::Attempt;

pub(super) struct Change {
    pub key: String,
    pub revision: u64,
    /// The new version of the object, or `None` if it was removed.
    pub object: Option<Value>,
    /// When the change was seen, in Unix seconds. That is no earlier than when it was stored.
    pub seen_at: i64,
}

/// One change of one object. `before` is null for a creation, and `after` for a removal.
struct Transition<'a> {
    before: &'a Value,
    after: &'a Value,
    /// Whether the write may have come from a replica that has lost the Lease since sending it.
    is_late: bool,
    seen_at: i64,
    /// All objects, as they are after the change.
    objects: &'a BTreeMap<String, Arc<Value>>,
}

#[derive(Clone, Default)]
struct Findings {
    violations: Vec<String>,
    seen: Counts,
}

#[derive(Clone, Default)]
pub(super) struct Checker {
    /// The etcd revision of the last change.
    revision: u64,
    objects: BTreeMap<String, Arc<Value>>,
    /// The writes that the proxies have passed on, by [`Attempt::target`].
    attempts: HashMap<String, Vec<Attempt>>,
    quota: quota::QuotaChecker,
    restarts: restarts::RestartChecker,
    room: room::RoomChecker,
    usage: usage::UsageChecker,
    findings: Findings,
}

impl Checker {
    /// Records a write that a proxy has passed on. Call it before [`Self::see`] gets the change that the write may
    /// cause.
    pub(super) fn expect(&mut self, attempt: Attempt) {
        self.attempts.entry(attempt.target.clone()).or_default().push(attempt);
    }

    pub(super) fn see(&mut self, Change { key, revision, object, seen_at }: Change) {
        self.revision = revision;
        let after = object.map(|mut object| {
            object["metadata"]["managedFields"].take();
            object["metadata"]["resourceVersion"] = json!(revision.to_string());
            Arc::new(object)
        });
        let before = match &after {
            Some(object) => self.objects.insert(key, object.clone()),
            None => self.objects.remove(&key),
        };
        let (before, after) = (&*before.unwrap_or_default(), &*after.unwrap_or_default());
        let target = if before.is_null() { name(after) } else { text(&before["metadata"]["resourceVersion"]).into() };
        let leads = |writer: &str| self.objects.values().any(|lease| lease["spec"]["holderIdentity"] == writer);
        let is_late = self.attempts.remove(&target).into_iter().flatten().any(|it| it.was_held || !leads(&it.writer));

        let (transition, findings) =
            (Transition { before, after, is_late, seen_at, objects: &self.objects }, &mut self.findings);
        let known = findings.violations.len();
        findings.count("changes");
        deletion::check(&transition, findings);
        eviction::check(&transition, findings);
        gates::check(&transition, findings);
        self.quota.check(&transition, findings);
        self.restarts.check(&transition, findings);
        self.room.check(&transition, findings);
        self.usage.check(&transition, findings);
        for violation in &mut findings.violations[known..] {
            *violation += &format!(", at revision {revision}\n  before: {before}\n  after: {after}");
        }
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    /// Returns to an earlier state after a restore of etcd, which undoes all later changes. Violations found in the
    /// meantime are kept.
    pub(super) fn go_back_to(&mut self, earlier: Self) {
        *self = Self { findings: std::mem::take(&mut self.findings), ..earlier };
    }

    /// Runs the final checks, once all work has ended and the writes have stopped.
    pub(super) fn conclude(&mut self) {
        quota::check_at_rest(&self.objects, &mut self.findings);
        self.usage.check_at_rest(&self.objects, &mut self.findings);
    }

    pub(super) fn objects(&self) -> Vec<Arc<Value>> {
        self.objects.values().cloned().collect()
    }

    pub(super) fn violations(&self) -> &[String] {
        &self.findings.violations
    }

    pub(super) fn seen(&self) -> &Counts {
        &self.findings.seen
    }
}

impl Findings {
    fn count(&mut self, what: &str) {
        self.add(what, 1);
    }

    fn add(&mut self, what: &str, more: usize) {
        *self.seen.entry(what.into()).or_default() += more;
    }

    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.extend((!holds).then(violation));
    }
}

impl Transition<'_> {
    fn object(&self) -> &Value {
        if self.after.is_null() { self.before } else { self.after }
    }

    fn find(&self, wanted: &str) -> Option<&Value> {
        self.objects.values().map(|object| &**object).find(|object| uid(object) == wanted)
    }
}

fn kind(object: &Value) -> &str {
    if object["apiVersion"] == VOLCANO_JOB { "gang" } else { text(&object["kind"]) }
}

fn name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn owner(object: &Value) -> &str {
    text(&object["metadata"]["ownerReferences"][0]["uid"])
}

fn is_deleted(object: &Value) -> bool {
    object.is_null() || object["metadata"]["deletionTimestamp"].is_string()
}

fn second(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second())
}
