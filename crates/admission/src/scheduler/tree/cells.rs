//! A node's cells, by pair.

use berth_workload::resources::FlavorResource;

use super::Cell;

/// Up to this many, a scan is faster than a search: names are equal by address, and ordered by text.
const MOST_SCANNED: usize = 32;

/// In the order of their pairs.
#[derive(Clone, Debug, Default)]
pub(super) struct Cells(Vec<(FlavorResource, Cell)>);

impl Cells {
    fn position(&self, pair: &FlavorResource) -> Option<usize> {
        match self.0.len() {
            ..=MOST_SCANNED => self.0.iter().position(|(present, _)| present == pair),
            _ => self.0.binary_search_by(|(present, _)| present.cmp(pair)).ok(),
        }
    }

    pub(super) fn get(&self, pair: &FlavorResource) -> Cell {
        self.position(pair).map(|index| self.0[index].1).unwrap_or_default()
    }

    /// Adds an empty one if there is none.
    pub(super) fn entry(&mut self, pair: &FlavorResource) -> &mut Cell {
        let index = self.position(pair).unwrap_or_else(|| {
            let index = self.0.partition_point(|(present, _)| present < pair);
            self.0.insert(index, (pair.clone(), Cell::default()));
            index
        });
        &mut self.0[index].1
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&FlavorResource, &Cell)> {
        self.0.iter().map(|(pair, cell)| (pair, cell))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&FlavorResource, &mut Cell)> {
        self.0.iter_mut().map(|(pair, cell)| (&*pair, cell))
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = &FlavorResource> {
        self.iter().map(|(pair, _)| pair)
    }
}
