//! The price list that `--prices` names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_api::{Name, QuantityText};
use berth_core::quantity::{Quantity, is_in_bytes};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PriceEntry {
    resource: Name,
    /// The flavor that the price is for. `Some(None)` is a key without a value, which must not be taken for a price of
    /// all flavors.
    #[serde(default, deserialize_with = "present")]
    flavor: Option<Option<Name>>,
    per_hour: QuantityText,
    #[serde(default, deserialize_with = "present")]
    unit: Option<Option<QuantityText>>,
}

/// Deserializes a field as `Some` even if it is null, to tell it from an absent one.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

struct Price {
    /// The entry's position in the file, counted from 1.
    number: usize,
    /// The price of `unit` for one hour, in billionths of the currency.
    per_hour: i128,
    /// The amount of the resource that the price is for, in thousandths.
    unit: i128,
}

/// The prices by resource and flavor. One without a flavor is the general price of its resource.
pub(crate) struct Prices(BTreeMap<(Name, Option<Name>), Price>);

fn describe(number: usize, resource: &str, flavor: Option<&Name>) -> String {
    format!("entry {number} ({resource}{})", flavor.map(|flavor| format!(" of flavor {flavor}")).unwrap_or_default())
}

/// Whether a pod can request a resource of this name. Every resource but Kubernetes' own has a domain prefix.
fn can_be_requested(resource: &Name) -> bool {
    resource.contains('/') || is_in_bytes(resource) || ["cpu", "pods"].contains(&resource.as_str())
}

impl PriceEntry {
    fn price(&self, number: usize) -> Result<Price> {
        let is_blank = |name: &Name| name.trim().is_empty();
        ensure!(!is_blank(&self.resource), "its resource is blank");
        ensure!(
            !self.flavor.as_ref().is_some_and(|flavor| flavor.as_ref().is_none_or(is_blank)),
            "its flavor is blank; name one, or leave the key out for a price of all flavors"
        );
        let per_hour = Quantity::try_from(&self.per_hour).context("in perHour")?.nanos();
        ensure!((0..i64::MAX).contains(&per_hour), "its price is negative or too large");
        let unit = match &self.unit {
            Some(Some(text)) => Quantity::try_from(text).context("in unit")?.milli(),
            Some(None) => bail!("its unit is blank"),
            None if is_in_bytes(&self.resource) => bail!("it needs a unit such as 1Gi, or it is the price of one byte"),
            None => 1000,
        };
        ensure!((1..i64::MAX).contains(&unit), "its unit is not positive or too large");
        Ok(Price { number, per_hour: per_hour.into(), unit: unit.into() })
    }
}

impl Prices {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Self::parse(&berth_runtime::read_text(path)?)
    }

    fn parse(text: &str) -> Result<Self> {
        let entries: Vec<PriceEntry> = serde_saphyr::from_str(text)?;
        ensure!(!entries.is_empty(), "it has no prices");
        let mut prices = BTreeMap::new();
        for (number, entry) in (1..).zip(entries) {
            let flavor = entry.flavor.clone().flatten();
            let name = describe(number, &entry.resource, flavor.as_ref().filter(|it| !it.trim().is_empty()));
            let price = entry.price(number).with_context(|| name.clone())?;
            if let Some(earlier) = prices.insert((entry.resource, flavor), price) {
                bail!("{name}: entry {} has a price for that already", earlier.number);
            }
        }
        Ok(Self(prices))
    }

    /// Finds typing mistakes among the entries that match none of the `known` resources and flavors. Such an entry is
    /// refused if it differs from a known one only in case or spaces, if no pod could request its resource, or if
    /// something in `priced` got a general price where the entry may have been meant. Any other unused entry is
    /// harmless.
    pub(super) fn check_names(&self, known: &BTreeSet<(Name, Name)>, priced: &BTreeSet<(Name, Name)>) -> Result<()> {
        let is_alike = |one: &str, other: &str| one.trim().eq_ignore_ascii_case(other);
        for ((resource, flavor), price) in &self.0 {
            let find = |is_same: &dyn Fn(&str, &str) -> bool| {
                known
                    .iter()
                    .find(|it| is_same(resource, &it.0) && flavor.as_ref().is_none_or(|own| is_same(own, &it.1)))
            };
            if find(&|one, other| one == other).is_some() {
                continue;
            }
            let name = describe(price.number, resource, flavor.as_ref());
            match (find(&is_alike), flavor) {
                (Some((resource, flavor)), Some(_)) => bail!("{name}: it is spelt {resource:?} of flavor {flavor:?}"),
                (Some((resource, _)), None) => bail!("{name}: it is spelt {resource:?}"),
                (None, None) if can_be_requested(resource) => {}
                (None, None) => bail!("{name}: Kubernetes has no such resource, and no usage of it is booked"),
                (None, Some(flavor)) => {
                    let mut general =
                        priced.iter().filter(|it| !self.0.contains_key(&(it.0.clone(), Some(it.1.clone()))));
                    if let Some((resource, flavor)) = general.find(|it| it.0 == *resource || it.1 == *flavor) {
                        bail!(
                            "{name}: no such usage is booked, and no ClusterQueue that can be read offers it, while \
                             {resource} of flavor {flavor} would get the general price; correct or remove the entry"
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// The cost in billionths of `usage`, which is in thousandths of a resource-second. A flavor's own price takes
    /// precedence over the general one.
    pub(super) fn cost(&self, resource: &Name, flavor: &Name, usage: i128) -> Option<i128> {
        let find = |flavor| self.0.get(&(resource.clone(), flavor));
        let Price { per_hour, unit, .. } = find(Some(flavor.clone())).or_else(|| find(None))?;
        let hour = unit * 3600;
        Some((usage / hour).saturating_mul(*per_hour).saturating_add((usage % hour).saturating_mul(*per_hour) / hour))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost of an hour of one GPU of flavor `spot`, in a cluster that also offers `h100`. The first price is general.
    fn cost_with(entry: &str) -> Result<i128, String> {
        let pairs = |flavors: &[&str]| flavors.iter().map(|flavor| ("gpu".into(), Name::from(*flavor))).collect();
        let prices = Prices::parse(&format!("- {{resource: gpu, perHour: 7}}\n- {entry}\n"));
        let checked = prices.and_then(|it| it.check_names(&pairs(&["spot", "h100"]), &pairs(&["spot"])).map(|()| it));
        let cost = checked.map_err(|error| format!("{error:#}"))?.cost(&"gpu".into(), &"spot".into(), 3_600_000);
        Ok(cost.unwrap() / 1_000_000_000)
    }

    #[test]
    fn a_flavors_own_price_comes_first_and_an_unused_price_is_harmless() {
        assert_eq!(cost_with("{resource: gpu, flavor: spot, perHour: 2}"), Ok(2));
        for unused in [
            "{resource: gpu, flavor: h100, perHour: 2}",
            "{resource: memory, unit: 1Gi, perHour: 2}",
            "{resource: tpu, flavor: v5, perHour: 2}",
        ] {
            assert_eq!(cost_with(unused), Ok(7), "{unused}");
        }
    }

    #[test]
    fn an_entry_that_would_bill_wrongly_is_named() {
        for (entry, error) in [
            (
                "{resource: gpu, flavor: Spot, perHour: 2}",
                r#"(gpu of flavor Spot): it is spelt "gpu" of flavor "spot""#,
            ),
            ("{resource: gpu, flavor: 'spot ', perHour: 2}", "(gpu of flavor spot ): it is spelt"),
            ("{resource: GPU, flavor: spot, perHour: 2}", "(GPU of flavor spot): it is spelt"),
            ("{resource: GPU, perHour: 2}", r#"(GPU): it is spelt "gpu""#),
            ("{resource: gpu, flavor: spto, perHour: 2}", "(gpu of flavor spto): no such usage is booked"),
            ("{resource: gpus, flavor: spot, perHour: 2}", "(gpus of flavor spot): no such usage is booked"),
            ("{resource: memroy, perHour: 2}", "(memroy): Kubernetes has no such resource"),
            ("resource: cpu\n  flavor:\n  perHour: 2", "(cpu): its flavor is blank"),
            ("{resource: cpu, flavor: '', perHour: 2}", "(cpu): its flavor is blank"),
            ("{resource: cpu, flavor: ' ', perHour: 2}", "(cpu): its flavor is blank"),
            ("{resource: memory, perHour: 2}", "(memory): it needs a unit"),
            ("{resource: hugepages-2Mi, perHour: 2}", "(hugepages-2Mi): it needs a unit"),
            ("{resource: cpu, unit: null, perHour: 2}", "(cpu): its unit is blank"),
            ("{resource: cpu, perHour: $2}", "(cpu): in perHour"),
            ("{resource: gpu, perHour: 2}", "(gpu): entry 1 has a price for that already"),
        ] {
            let found = cost_with(entry).unwrap_err();
            assert!(found.starts_with(&format!("entry 2 {error}")), "{found}");
        }
    }
}
