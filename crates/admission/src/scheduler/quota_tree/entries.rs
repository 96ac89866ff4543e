//! A node's cells, by pair.

use berth_workload::resources::FlavorResource;

use super::QuotaEntry;

/// Up to this many, a scan is faster than a search: names are equal by address, and ordered by text.
const MAX_SCANNED: usize = 32;

/// In the order of their pairs.
#[derive(Clone, Debug, Default)]
pub(super) struct QuotaEntries(Vec<(FlavorResource, QuotaEntry)>);

impl QuotaEntries {
    fn position(&self, flavor_resource: &FlavorResource) -> Option<usize> {
        match self.0.len() {
            ..=MAX_SCANNED => self.0.iter().position(|(present, _)| present == flavor_resource),
            _ => self.0.binary_search_by(|(present, _)| present.cmp(flavor_resource)).ok(),
        }
    }

    pub(super) fn get(&self, flavor_resource: &FlavorResource) -> QuotaEntry {
        self.position(flavor_resource).map(|index| self.0[index].1).unwrap_or_default()
    }

    /// Adds an empty one if there is none.
    pub(super) fn entry(&mut self, flavor_resource: &FlavorResource) -> &mut QuotaEntry {
        let index = self.position(flavor_resource).unwrap_or_else(|| {
            let index = self.0.partition_point(|(present, _)| present < flavor_resource);
            self.0.insert(index, (flavor_resource.clone(), QuotaEntry::default()));
            index
        });
        &mut self.0[index].1
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&FlavorResource, &QuotaEntry)> {
        self.0.iter().map(|(flavor_resource, entry)| (flavor_resource, entry))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&FlavorResource, &mut QuotaEntry)> {
        self.0.iter_mut().map(|(flavor_resource, entry)| (&*flavor_resource, entry))
    }

    pub(super) fn flavor_resources(&self) -> impl Iterator<Item = &FlavorResource> {
        self.iter().map(|(flavor_resource, _)| flavor_resource)
    }
}
