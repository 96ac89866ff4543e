//! Validated CleanupPolicies, and the choice among several that select one object.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use berth_api::cleanup::{CleanupPolicySpec, CleanupPolicyStatus, CustomLifecycle};
use berth_api::frameworks::POD;
use berth_api::meta::{Kind, LabelSelector, Labels, Revision, Undecodable};
use berth_api::{Document, Name};
use berth_core::lifecycle::{FinishOutcome, Table, known_kinds};
use berth_core::{duration, selector};
use jiff::SignedDuration;

use crate::record::{Record, Ttl};

/// The label that holds a namespace's name. A selector that uses only this label can be matched without watching
/// namespaces.
pub(crate) const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The record of one CleanupPolicy, which may be invalid.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) revision: Revision,
    pub(crate) generation: i64,
    pub(crate) dry_run: bool,
    pub(crate) rules: Result<Arc<Rules>, String>,
    pub(crate) status: CleanupPolicyStatus,
}

/// The validated spec of a CleanupPolicy.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rules {
    pub name: Name,
    pub spec: CleanupPolicySpec,
    after_succeeded: Option<SignedDuration>,
    after_failed: Option<SignedDuration>,
}

impl Policy {
    pub fn read(object: Result<Document, Undecodable>) -> Self {
        let (metadata, rules) = match &object {
            Ok(object) => (&object.metadata, Rules::read(object).map(Arc::new)),
            Err(Undecodable { metadata, error, .. }) => (&**metadata, Err(error.clone())),
        };
        let object = object.as_ref().ok();
        Self {
            revision: metadata.revision(),
            generation: metadata.generation,
            dry_run: object.is_some_and(|object| object.get(".spec.dryRun") == Ok(Some(true))),
            rules,
            status: object.and_then(|object| object.or_default(".status").ok()).unwrap_or_default(),
        }
    }

    /// Why the policy cannot be used, if it is invalid.
    pub fn error(&self) -> Option<&str> {
        self.rules.as_ref().err().map(String::as_str)
    }
}

impl Rules {
    fn read(object: &Document) -> Result<Self, String> {
        let spec: CleanupPolicySpec = object.or_default(".spec")?;
        let ttl = |field: &str, text: &Option<String>| {
            let invalid = |text| format!(".spec.{field}: {text:?} is not a duration such as 90m, 1h30m, 7d or 2w");
            text.as_ref().map(|text| duration::parse_with_days(text).map_err(|_| invalid(text))).transpose()
        };
        selector::validate(&spec.selector).map_err(|why| format!(".spec.selector: {why}"))?;
        if let Some(namespaces) = &spec.namespace_selector {
            selector::validate(namespaces).map_err(|why| format!(".spec.namespaceSelector: {why}"))?;
        }
        for lifecycle in spec.kinds.iter().flatten().filter_map(|kind| kind.lifecycle.as_ref()) {
            Table::custom(lifecycle).map_err(|why| format!(".spec.kinds: {why}"))?;
        }
        Ok(Self {
            name: (*object.metadata.name).into(),
            after_succeeded: ttl("afterSucceeded", &spec.after_succeeded)?,
            after_failed: ttl("afterFailed", &spec.after_failed)?,
            spec,
        })
    }

    /// Each group and kind that the policy covers, with the `lifecycle` that it gives for that kind, if any.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = (&str, &str, Option<&CustomLifecycle>)> {
        let named = self.spec.kinds.iter().flatten().map(|it| (&*it.group, &*it.kind, it.lifecycle.as_ref()));
        let known = known_kinds().iter().filter(|(kind, _)| self.spec.kinds.is_none() && *kind != POD);
        named.chain(known.map(|(kind, _)| (kind.group(), kind.name, None)))
    }

    pub(crate) fn covers(&self, kind: Kind) -> bool {
        self.kinds().any(|(group, name, _)| name == kind.name && group == kind.group())
    }

    /// The TTL for an outcome. An undetermined outcome gets the longer of the two TTLs, and none unless both are set.
    pub(crate) fn ttl(&self, outcome: FinishOutcome) -> Option<SignedDuration> {
        match outcome {
            FinishOutcome::Succeeded => self.after_succeeded,
            FinishOutcome::Failed => self.after_failed,
            FinishOutcome::Undetermined => Some(self.after_succeeded?.max(self.after_failed?)),
        }
    }

    pub(crate) fn history_limit(&self, outcome: FinishOutcome) -> Option<u32> {
        let limit = self.spec.history_limit.as_ref()?;
        match outcome {
            FinishOutcome::Succeeded => limit.succeeded,
            FinishOutcome::Failed => limit.failed,
            FinishOutcome::Undetermined => None,
        }
    }

    /// The GitOps tool that tracks the object, if the policy skips the object for that reason.
    pub(crate) fn skips(&self, record: &Record) -> Option<&'static str> {
        let Ttl::Unset { git_ops, .. } = record.ttl else { return None };
        git_ops.filter(|_| !self.spec.include_git_ops_managed)
    }

    pub(crate) fn needs_namespace_labels(&self) -> bool {
        self.spec.namespace_selector.as_ref().is_some_and(|LabelSelector { match_labels, match_expressions }| {
            match_labels.keys().chain(match_expressions.iter().map(|it| &it.key)).any(|key| key != NAME_LABEL)
        })
    }

    pub(crate) fn selects_namespace(&self, name: &str, labels: &Labels) -> bool {
        self.spec.namespace_selector.as_ref().map_or(name != "kube-system", |it| selector::selects(it, labels))
    }

    /// Whether the policy selects the object. `None` if that depends on the labels of a namespace that has not been
    /// seen yet.
    pub(crate) fn selects(&self, kind: Kind, record: &Record, namespaces: &HashMap<Name, Labels>) -> Option<bool> {
        let Ttl::Unset { labels, .. } = &record.ttl else { return Some(false) };
        if !self.covers(kind) || !selector::selects_by(&self.spec.selector, |key| labels.get(key)) {
            return Some(false);
        }
        let namespace = &record.revision.key.namespace;
        Some(match &self.spec.namespace_selector {
            None => *namespace != "kube-system",
            Some(selector) if self.needs_namespace_labels() => selector::selects(selector, namespaces.get(namespace)?),
            Some(selector) => selector::selects_by(selector, |_| Some(namespace)),
        })
    }
}

/// The policy that applies to an object: the highest priority, then the longest retention, then the first name. `None`
/// if no policy selects it, or while that is unknown for any of them.
pub(crate) fn winner<'a>(
    policies: impl Iterator<Item = &'a Arc<Rules>>,
    kind: Kind,
    record: &Record,
    namespaces: &HashMap<Name, Labels>,
) -> Option<&'a Arc<Rules>> {
    let outcome = record.outcome();
    let rank = |rules: &'a Arc<Rules>| {
        let ttl = rules.ttl(outcome).unwrap_or(SignedDuration::MAX);
        let retention = (rules.skips(record).is_some(), ttl, rules.history_limit(outcome).unwrap_or(u32::MAX));
        (rules.spec.priority, retention, Reverse(&rules.name))
    };
    let mut best = None;
    for rules in policies {
        if rules.selects(kind, record, namespaces)? && best.is_none_or(|best| rank(rules) > rank(best)) {
            best = Some(rules);
        }
    }
    best
}
