//! Finds the devices that selectors match, within a limit on the work for one claim.

use std::sync::Arc;

use berth_api::meta::Key;
use foldhash::{HashMap, HashSet};

use crate::inventory::KeyedSlice;
use crate::selector::{Cost, Selector, Verdict, isolated};

/// What the selectors of one claim may cost before any device is tried. It pays for compiling them.
const BASE_ALLOWANCE: Cost = 2_000_000;
/// What they may cost for each device of the cluster. An ordinary selector costs about 150 on one device.
const ALLOWANCE_PER_DEVICE: Cost = 4_000;

/// A selector, and what it has said of the devices of each slice.
struct KnownSelector {
    selector: Selector,
    verdicts: HashMap<Key, Box<[Option<Verdict>]>>,
}

/// The selectors that have been compiled, by their text. A slice that changes thus costs only its own devices.
#[derive(Default)]
pub(crate) struct SelectorCache(HashMap<Arc<str>, Result<KnownSelector, String>>);

impl SelectorCache {
    pub(crate) fn forget_slice(&mut self, slice: &Key) {
        self.0.values_mut().flatten().for_each(|known| drop(known.verdicts.remove(slice)));
    }

    /// Drops the selectors that are not among those in use.
    pub(crate) fn retain<'a>(&mut self, in_use: impl Iterator<Item = &'a Arc<str>>) {
        if !self.0.is_empty() {
            let in_use: HashSet<_> = in_use.collect();
            self.0.retain(|text, _| in_use.contains(text));
        }
    }
}

/// A device, as its slice and its place in that.
pub(crate) type Found<'a> = (KeyedSlice<'a>, usize);

/// The search for the devices of one claim. What is cached costs as much as what is not, so that the outcome does not
/// depend on earlier searches.
pub(crate) struct Search<'a> {
    cache: &'a mut SelectorCache,
    allowance: Cost,
}

impl<'a> Search<'a> {
    /// `devices` is how many the cluster has.
    pub(crate) fn new(cache: &'a mut SelectorCache, devices: usize) -> Self {
        let for_devices = Cost::try_from(devices).unwrap_or(Cost::MAX).saturating_mul(ALLOWANCE_PER_DEVICE);
        Self { cache, allowance: for_devices.saturating_add(BASE_ALLOWANCE) }
    }

    /// The first `most` devices of some slices that all `selectors` match. A selector is tried only on the devices that
    /// those before it match. The error says why one cannot be evaluated.
    pub(crate) fn find<'s>(
        &mut self,
        selectors: &[&Arc<str>],
        slices: impl IntoIterator<Item = KeyedSlice<'s>>,
        most: usize,
    ) -> Result<Vec<Found<'s>>, String> {
        let slices: Vec<_> = slices.into_iter().collect();
        isolated(|| self.compile(selectors).and_then(|()| self.scan(selectors, &slices, most)))?
    }

    fn compile(&mut self, selectors: &[&Arc<str>]) -> Result<(), String> {
        for text in selectors {
            let compile =
                || Selector::compile(text).map(|selector| KnownSelector { selector, verdicts: HashMap::default() });
            let known = self.cache.0.entry(Arc::clone(text)).or_insert_with(compile).as_ref();
            let cost = known.map_err(|why| describe(text, why))?.selector.cost_to_compile();
            self.spend(cost)?;
        }
        Ok(())
    }

    fn scan<'s>(
        &mut self,
        selectors: &[&Arc<str>],
        slices: &[KeyedSlice<'s>],
        most: usize,
    ) -> Result<Vec<Found<'s>>, String> {
        let mut found = Vec::new();
        for slice in slices.iter().copied() {
            for index in 0..slice.1.devices.len() {
                if found.len() >= most {
                    return Ok(found);
                }
                if self.matches_all(selectors, (slice, index))? {
                    found.push((slice, index));
                }
            }
        }
        Ok(found)
    }

    fn matches_all(&mut self, selectors: &[&Arc<str>], ((key, slice), index): Found) -> Result<bool, String> {
        for text in selectors {
            let compiled = self.cache.0.get_mut(*text).and_then(|known| known.as_mut().ok());
            let KnownSelector { selector, verdicts } = compiled.ok_or_else(|| describe(text, "is not compiled"))?;
            let known =
                &mut verdicts.entry(key.clone()).or_insert_with(|| vec![None; slice.devices.len()].into())[index];
            let device = &slice.devices[index];
            let failure =
                |why| describe(text, &format!("fails on device {} of ResourceSlice {key}: {why}", device.name));
            let verdict = known.map_or_else(|| selector.evaluate(&slice.driver, device).map_err(failure), Ok)?;
            *known = Some(verdict);
            self.spend(verdict.cost.into())?;
            if !verdict.is_match {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn spend(&mut self, cost: Cost) -> Result<(), String> {
        self.allowance =
            self.allowance.checked_sub(cost).ok_or("its selectors together take too much work to evaluate")?;
        Ok(())
    }
}

fn describe(selector: &str, problem: &str) -> String {
    format!("the selector `{}` {problem}", berth_core::truncated(selector, 120))
}
