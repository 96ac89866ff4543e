//! The engine's inputs from watches and discovery, and the list of kinds that it needs watched.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{NAMESPACE, Served};
use berth_api::meta::{Key, Kind, Labels, in_namespace};
use berth_core::view::View;
use jiff::Timestamp;

use super::policy_changes::RecentPolicyChanges;
use super::{Engine, ObjectEntry, ObjectId, PolicyEntry};
use crate::catalog::{self, Watched};
use crate::policy::Policy;
use crate::record::Record;

impl Engine {
    /// The kinds to watch. A kind's records are dropped when it leaves this list or its reader changes.
    pub fn watched(&self) -> impl Iterator<Item = &Watched> {
        self.catalog.values().filter_map(|entry| match entry {
            catalog::CatalogEntry::Watched { watched, .. } => Some(watched),
            _ => None,
        })
    }

    pub fn groups_to_discover(&self) -> BTreeSet<Name> {
        self.catalog.keys().map(|(group, _)| group.clone()).collect()
    }

    pub fn needs_namespaces(&self) -> bool {
        self.rules().any(|rules| rules.needs_namespace_labels())
    }

    /// Whether discovery has answered and the first list of every watched kind has succeeded or failed.
    pub fn is_loaded(&self) -> bool {
        self.has_policies
            && !self.catalog.values().any(|entry| *entry == catalog::CatalogEntry::Pending)
            && !self.views.values().flat_map(|views| views.values()).any(|view| *view == View::Listing)
    }

    pub fn set_served(&mut self, served: Served) {
        self.served = served;
        self.recompile();
    }

    /// Records the state of one watch: of a kind of work, the policies or the namespaces. An empty `namespace` stands
    /// for all.
    pub fn set_view(&mut self, kind: Kind, namespace: Name, view: View) {
        self.has_policies |= kind == CLEANUP_POLICY && !matches!(view, View::Listing | View::Failing);
        if self.views.entry(kind).or_default().insert(namespace.clone(), view) != Some(view) {
            if kind == CLEANUP_POLICY {
                self.policy_changes = RecentPolicyChanges::unknown();
            }
            self.reporting.is_dirty = true;
            self.requeue(|found| found == kind, &namespace);
        }
    }

    pub fn store(&mut self, kind: Kind, record: Record) {
        let key = &record.revision.key;
        let known = self.id(kind, key).and_then(|id| Some((id, self.entries.get_mut(&id)?)));
        if let Some((id, entry)) = known.filter(|(_, entry)| entry.record.revision.uid == record.revision.uid) {
            (entry.record, entry.failure) = (record, None);
            return self.index.delay_queue.schedule_now(id);
        }
        self.remove(kind, key);
        self.last_id += 1;
        self.ids.entry(kind).or_default().insert(key.clone(), self.last_id);
        let entry = ObjectEntry {
            kind,
            record,
            evaluation: None,
            dry_run_evaluation: None,
            failure: None,
            accepted: None,
            reported: Vec::new(),
        };
        self.entries.insert(self.last_id, Box::new(entry));
        if !self.is_outdated {
            self.index.delay_queue.schedule_now(self.last_id);
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        let id = self.ids.get_mut(kind).and_then(|ids| ids.remove(key));
        if let Some(deletion) = id.and_then(|id| self.forget(id)?.accepted) {
            self.count_gone(*deletion);
        }
    }

    fn forget(&mut self, id: ObjectId) -> Option<Box<ObjectEntry>> {
        let mut entry = self.entries.remove(&id)?;
        berth_core::shrink_if_sparse(&mut self.entries);
        for evaluation in
            entry.evaluation.take().into_iter().chain(entry.dry_run_evaluation.take().map(|evaluation| *evaluation))
        {
            let position = self.index.remove(id, &entry.record.revision.key.namespace, evaluation);
            self.index.move_in_history(position.as_deref(), None);
            self.reporting.is_dirty = true;
        }
        self.index.delay_queue.cancel(&id);
        Some(entry)
    }

    pub fn store_policy(&mut self, policy: Policy) {
        let name = policy.revision.key.name.clone();
        let before = self.policies.remove(&name);
        let is_same = |old: &Policy| {
            (&old.revision.uid, &old.rules, old.dry_run) == (&policy.revision.uid, &policy.rules, policy.dry_run)
        };
        let has_changed = !before.as_ref().is_some_and(|entry| is_same(&entry.policy));
        if has_changed {
            if let Some(entry) = &before {
                self.policy_changes.note(&entry.policy);
            }
            self.policy_changes.note(&policy);
        }
        let before = before.filter(|entry| entry.policy.revision.uid == policy.revision.uid);
        let deleted = policy.status.deleted.max(before.as_ref().map_or(0, |entry| entry.deleted));
        let (reported, is_reporting) = before.map(|entry| (entry.reported, entry.is_reporting)).unwrap_or_default();
        self.policies.insert(name, PolicyEntry { policy, deleted, reported, is_reporting });
        self.reporting.is_dirty = true;
        if has_changed {
            self.policies_changed();
        }
    }

    pub fn remove_policy(&mut self, name: &str) {
        if let Some(entry) = self.policies.remove(name) {
            self.policy_changes.note(&entry.policy);
        }
        self.policies_changed();
    }

    fn policies_changed(&mut self) {
        self.is_outdated = true;
        self.confirmation.invalidate();
        if !self.needs_namespaces() {
            self.namespaces.clear();
            self.views.remove(NAMESPACE);
        }
        self.recompile();
    }

    /// Stores a namespace's labels, or forgets them if `labels` is `None` because it was deleted.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        if self.namespaces.get(&name) != labels.as_ref() {
            self.requeue(|_| true, &name);
            match labels {
                Some(labels) => self.namespaces.insert(name, labels),
                None => self.namespaces.remove(&name),
            };
        }
    }

    /// Records the time through which the ledger has booked usage, or `None` if no ledger is in use. While that is
    /// unknown, pass the epoch, so that nothing counts as booked.
    pub fn set_ledger(&mut self, booked_through: Option<Timestamp>) {
        let cleared_through = |booked: Option<Timestamp>| booked.unwrap_or(Timestamp::MAX);
        if cleared_through(booked_through) < cleared_through(self.booked_through) {
            self.index.due_queues.all().for_each(|id| self.index.delay_queue.schedule_now(id));
        }
        self.booked_through = booked_through;
        std::mem::take(&mut self.awaiting_ledger).into_iter().for_each(|id| self.index.delay_queue.schedule_now(id));
    }

    fn requeue(&mut self, includes: impl Fn(Kind) -> bool, namespace: &Name) {
        let delay_queue = &mut self.index.delay_queue;
        for (_, ids) in self.ids.iter().filter(|(kind, _)| !self.is_outdated && includes(kind)) {
            if namespace.is_empty() {
                ids.values().for_each(|id| delay_queue.schedule_now(*id));
            } else {
                in_namespace(ids, namespace).for_each(|(_, id)| delay_queue.schedule_now(*id));
            }
        }
    }

    pub(super) fn recompile(&mut self) {
        let before: Vec<Watched> = self.watched().cloned().collect();
        let rules: Vec<_> = self.rules().map(|rules| &**rules).collect();
        self.catalog = catalog::compile(&self.served, &rules, &self.settings.ignored);
        self.reporting.is_dirty = true;
        for old in before {
            if !self.watched().any(|watched| *watched == old) {
                self.views.remove(old.kind);
                for id in self.ids.remove(old.kind).unwrap_or_default().into_values() {
                    self.forget(id);
                }
            }
        }
    }
}
