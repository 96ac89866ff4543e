//! The quota and usage of one node of the quota tree, for each flavor and resource.

use berth_workload::resources::{Amount, FlavorResource, UNLIMITED};

/// The number of entries up to which a scan is faster than a binary search. Names are equal by address, but ordered by
/// their text.
const MAX_SCANNED: usize = 32;

/// The quota that a ClusterQueue or Cohort declares for one resource in one flavor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quota {
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
}

/// One node's figures for one resource in one flavor. Kueue keeps the same ones in `resourceNode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct QuotaEntry {
    /// The quota that the node itself declares. `None` if it only uses the resource, or only its children declare it.
    pub quota: Option<Quota>,
    /// The node's nominal quota plus all that its children may lend. `None` if nothing at or below it has an entry.
    pub subtree: Option<Amount>,
    /// The part of the subtree quota that a lending limit keeps from the parent.
    pub local_quota: Amount,
    /// A ClusterQueue's usage. For a cohort, the sum of what its children use beyond their local quota.
    pub usage: Amount,
}

impl QuotaEntry {
    pub(super) fn subtree_quota(self) -> Amount {
        self.subtree.unwrap_or(0)
    }

    /// The unused part of the local quota.
    pub(super) fn local_available(self) -> Amount {
        (self.local_quota - self.usage).max(0)
    }

    /// The part of the usage that counts in the parent, because the local quota does not cover it.
    pub(super) fn usage_in_parent(self) -> Amount {
        (self.usage - self.local_quota).max(0)
    }

    pub(super) fn borrowing_limit(self) -> Amount {
        self.quota.and_then(|quota| quota.borrowing_limit).unwrap_or(UNLIMITED)
    }
}

/// The position of an entry among those of its node. It stays valid when others are added, which an undo log relies on.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntryId(usize);

/// The entries of one node.
#[derive(Clone, Debug, Default)]
pub(super) struct QuotaEntries {
    /// The index into `entries`, sorted by flavor and resource.
    ids: Vec<(FlavorResource, EntryId)>,
    entries: Vec<QuotaEntry>,
}

impl QuotaEntries {
    fn find(&self, flavor_resource: &FlavorResource) -> Option<EntryId> {
        let position = match self.ids.len() {
            ..=MAX_SCANNED => self.ids.iter().position(|(present, _)| present == flavor_resource),
            _ => self.ids.binary_search_by(|(present, _)| present.cmp(flavor_resource)).ok(),
        };
        Some(self.ids[position?].1)
    }

    /// The entry for a resource, or an empty one if there is none.
    pub(super) fn get(&self, flavor_resource: &FlavorResource) -> QuotaEntry {
        self.find(flavor_resource).map(|id| self.entries[id.0]).unwrap_or_default()
    }

    pub(super) fn get_mut(&mut self, id: EntryId) -> &mut QuotaEntry {
        &mut self.entries[id.0]
    }

    /// The entry for a resource, which is added if there is none, and its position.
    pub(super) fn get_or_insert(&mut self, flavor_resource: &FlavorResource) -> (EntryId, &mut QuotaEntry) {
        let id = self.find(flavor_resource).unwrap_or_else(|| {
            let id = EntryId(self.entries.len());
            self.entries.push(QuotaEntry::default());
            let position = self.ids.partition_point(|(present, _)| present < flavor_resource);
            self.ids.insert(position, (flavor_resource.clone(), id));
            id
        });
        (id, self.get_mut(id))
    }

    /// The entries in order of flavor and resource.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&FlavorResource, &QuotaEntry)> + Clone {
        self.ids.iter().map(|(flavor_resource, id)| (flavor_resource, &self.entries[id.0]))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut QuotaEntry> {
        self.entries.iter_mut()
    }
}
