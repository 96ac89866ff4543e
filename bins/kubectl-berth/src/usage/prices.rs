//! The file of `--prices`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_api::{Name, QuantityText};
use berth_core::quantity::Quantity;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    resource: Name,
    flavor: Option<Name>,
    per_hour: QuantityText,
    unit: Option<QuantityText>,
}

/// Billionths of money for an hour, and the thousandths of the resource which that buys. By resource and flavor.
pub(super) struct Prices(BTreeMap<(Name, Option<Name>), (i128, i128)>);

impl Prices {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let entries: Vec<Entry> = serde_saphyr::from_str(&berth_runtime::read_text(path)?)?;
        ensure!(!entries.is_empty(), "it has no prices");
        let mut prices = BTreeMap::new();
        for Entry { resource, flavor, per_hour, unit } in entries {
            let read = |text| Quantity::try_from(text).with_context(|| format!("in the price of {resource}"));
            let (price, unit) =
                (read(&per_hour)?.nanos(), unit.as_ref().map(read).transpose()?.map_or(1000, Quantity::milli));
            ensure!((0..i64::MAX).contains(&price), "the price of {resource} is negative or too large");
            ensure!((1..i64::MAX).contains(&unit), "the unit of {resource} is not positive or too large");
            let earlier = prices.insert((resource.clone(), flavor), (price.into(), unit.into()));
            ensure!(earlier.is_none(), "{resource} has two prices for one flavor");
        }
        Ok(Self(prices))
    }

    /// In billionths, for thousandths of a resource-second. A flavor's own price comes first.
    pub(super) fn cost(&self, resource: &Name, flavor: &Name, usage: i128) -> Option<i128> {
        let find = |flavor| self.0.get(&(resource.clone(), flavor));
        let (price, unit) = find(Some(flavor.clone())).or_else(|| find(None))?;
        let hour = unit * 3600;
        Some((usage / hour).saturating_mul(*price).saturating_add((usage % hour).saturating_mul(*price) / hour))
    }
}
