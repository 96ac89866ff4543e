//! Runs berth-ttl's rules on a snapshot.

use std::collections::BTreeSet;

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::NAMESPACE;
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Verbatim};
use berth_core::lifecycle::Reader;
use berth_core::view::View;
use berth_runtime::Source;
use berth_ttl_rules::{CleanerScope, CleanupState, Engine, Explanation, Policy, Record, Settings};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::installed::{self, Deployment};
use crate::reader::named;
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::{kinds, screen};

/// The time after which a deletion counts as stuck. It is berth-ttl's default.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(5);

fn engine(snapshot: &Snapshot) -> Engine {
    let settings =
        Settings { deletes_per_second: 0, stuck_after: STUCK_AFTER, dry_run: false, ignored: BTreeSet::new() };
    let mut engine = Engine::new(settings);
    snapshot.of(CLEANUP_POLICY).for_each(|policy| engine.store_policy(Policy::read(policy.read())));
    engine.set_served(snapshot.served.clone());
    engine
}

/// The API groups that berth-ttl would discover, given the snapshot's CleanupPolicies.
pub(crate) fn groups(snapshot: &Snapshot) -> BTreeSet<Name> {
    engine(snapshot).groups_to_discover()
}

/// The kinds of batch work that the cluster serves, each with the reader of its lifecycle. Pods are among them only if
/// a CleanupPolicy names them.
pub(crate) fn kinds_of_work(snapshot: &Snapshot) -> Vec<(Kind, Reader)> {
    engine(snapshot).watched().map(|watched| (watched.kind, watched.reader.clone())).collect()
}

/// What clean-up decisions depend on, besides the CleanupPolicies and the objects themselves.
pub(crate) fn sources(snapshot: &Snapshot) -> impl Iterator<Item = Source> + use<> {
    let namespaces = engine(snapshot).needs_namespaces().then(|| Source::all(NAMESPACE));
    namespaces.into_iter().chain([named(USAGE_RECORD, &Key::new("", SUMMARY_RECORD))])
}

/// When and why a finished object will be deleted, or why it is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CleanUp {
    pub reason: &'static str,
    pub message: String,
    pub at: Option<berth_api::Time>,
    pub policy: Option<Name>,
    #[serde(skip)]
    pub state: CleanupState,
    /// What the CLEAN-UP column would say if its policy had no `dryRun`.
    #[serde(skip)]
    pub dry_run: Option<String>,
}

impl From<Explanation> for CleanUp {
    fn from(Explanation { state, reason, message, at, policy }: Explanation) -> Self {
        Self { reason, message, at: at.map(Into::into), policy, state, dry_run: None }
    }
}

impl CleanUp {
    fn kept(reason: &'static str, message: String) -> Self {
        Self { reason, message, at: None, policy: None, state: CleanupState::Kept, dry_run: None }
    }

    fn unknown() -> Self {
        let message = "When it will be deleted is unknown, since the CleanupPolicies or the labels of its namespace \
                       cannot be read";
        Self::kept(UNKNOWN, message.into())
    }

    /// The text of the CLEAN-UP column.
    pub(crate) fn brief(&self, now: Timestamp) -> String {
        match (self.state, self.at.as_ref().and_then(berth_api::Time::get)) {
            (CleanupState::Waiting, Some(time)) => format!("in {}", screen::format_duration(time.duration_since(now))),
            (CleanupState::Waiting, None) => "by history limit".into(),
            (CleanupState::Due, _) => "due".into(),
            (CleanupState::Deleting, _) => "deleting".into(),
            (CleanupState::Held(reason), _) => format!("held: {reason}"),
            (CleanupState::Kept, _) if let Some(rehearsed) = &self.dry_run => format!("dry run: {rehearsed}"),
            (CleanupState::Kept, _) if self.reason == WITH_OWNER => "with its owner".into(),
            (CleanupState::Kept, _) if self.reason == UNKNOWN => "unknown".into(),
            (CleanupState::Kept, _) => "never".into(),
        }
    }
}

const WITH_OWNER: &str = "GoesWithOwner";
const UNKNOWN: &str = "PoliciesNotVisible";

/// berth-ttl's engine, loaded with a snapshot, which says what would become of each finished object.
pub(crate) struct CleanUpEvaluator<'a> {
    snapshot: &'a Snapshot,
    engine: Engine,
    /// The Deployments of berth-ttl that could be listed.
    ttl_deployments: Vec<Deployment>,
    now: Timestamp,
}

impl<'a> CleanUpEvaluator<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let mut engine = engine(snapshot);
        let is_missing = |kind| snapshot.failed_list(kind).is_some() && snapshot.tenant.clean_up.is_none();
        let view = |kind| if is_missing(kind) { View::Forbidden } else { View::Following };
        [CLEANUP_POLICY, NAMESPACE].into_iter().for_each(|kind| engine.set_view(kind, Name::default(), view(kind)));
        for Verbatim { metadata, .. } in snapshot.of(NAMESPACE) {
            engine.set_namespace((*metadata.name).into(), Some(metadata.labels.clone()));
        }
        let summary = snapshot
            .get(USAGE_RECORD, &Key::new("", SUMMARY_RECORD))
            .and_then(|summary| summary.read::<UsageRecord>().ok());
        engine.set_ledger(summary.and_then(|summary| summary.spec.clears_clean_up_through()));
        for (kind, reader) in kinds_of_work(snapshot) {
            engine.set_view(kind, Name::default(), View::Following);
            let records = snapshot.of(kind).filter_map(|object| Record::read(kind, &reader, object.read()));
            records.for_each(|record| engine.store(kind, record));
        }
        engine.evaluate_all(now);
        Self { snapshot, engine, ttl_deployments: installed::running(snapshot, "berth-ttl").collect(), now }
    }

    /// What will become of an object that has finished.
    pub(crate) fn clean_up(&self, (kind, object): ObjectWithKind) -> CleanUp {
        let key = object.metadata.key();
        let explanation = self.engine.explain(kind, &key, self.now);
        if explanation.as_ref().is_none_or(|it| it.state == CleanupState::Kept)
            && let Some(rehearsed) =
                self.under_dry_run_policy((kind, object)).filter(|it| it.state != CleanupState::Kept)
        {
            let message = format!("Kept, because its CleanupPolicy has dryRun. Without that: {}", rehearsed.message);
            let dry_run = Some(rehearsed.brief(self.now));
            return CleanUp { policy: rehearsed.policy, dry_run, ..CleanUp::kept("DryRun", message) };
        }
        match (explanation, berth_core::ownership::ControllerRef::of(&object.metadata)) {
            (Some(_), _) if self.is_out_of_scope(kind, &key) => CleanUp::kept(
                "OutOfScope",
                format!(
                    "Kept: berth-ttl's --dry-run, --ignore-kinds or --namespace excludes {} {key}",
                    kinds::label(kind)
                ),
            ),
            (Some(explanation), _) if explanation.reason == "NoTTL" && !self.knows_policies_of(&key.namespace) => {
                CleanUp::unknown()
            }
            (Some(explanation), _) => explanation.into(),
            (None, Some(owner)) => CleanUp::kept(WITH_OWNER, format!("It will be deleted with its owner, {owner}")),
            (None, None) if !self.knows_policies_of(&key.namespace) => CleanUp::unknown(),
            (None, None) => CleanUp::kept("NoTTL", "Kept: no CleanupPolicy covers its kind".into()),
        }
    }

    /// What a CleanupPolicy with `dryRun` would do with a finished object, if that were turned off.
    pub(crate) fn under_dry_run_policy(&self, (kind, object): ObjectWithKind) -> Option<CleanUp> {
        self.engine.explain_dry_run(kind, &object.metadata.key(), self.now).map(Into::into)
    }

    /// Whether the snapshot has all that tells which CleanupPolicies apply in a namespace.
    pub(crate) fn knows_policies_of(&self, namespace: &Name) -> bool {
        let is_listed = |kind| self.snapshot.failed_list(kind).is_none();
        match &self.snapshot.tenant.clean_up {
            Some((own, _)) => own == namespace,
            None => is_listed(CLEANUP_POLICY) && (is_listed(NAMESPACE) || !self.engine.needs_namespaces()),
        }
    }

    pub(crate) fn policies_for(&self, kind: Kind) -> Vec<&str> {
        self.engine.policies_for(kind).map(Name::as_str).collect()
    }

    /// Whether berth-ttl is installed, and the flags of each of its Deployments keep it from deleting this object.
    fn is_out_of_scope(&self, kind: Kind, key: &Key) -> bool {
        let listed: Vec<_> =
            self.ttl_deployments.iter().map(|it| CleanerScope::of(&it.object, &key.namespace)).collect();
        let answered = self.snapshot.tenant.clean_up.as_ref().filter(|(own, _)| *own == key.namespace);
        let cleaners = answered.map_or(&listed, |(_, cleaners)| cleaners);
        let excludes = |it: &CleanerScope| !it.deletes || it.ignored_kinds.contains(&kind.definition_name());
        !cleaners.is_empty() && cleaners.iter().all(excludes)
    }
}
