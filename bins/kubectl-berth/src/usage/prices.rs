//! The price list that `--prices` names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_api::ledger::Period;
use berth_api::{Name, QuantityText};
use berth_core::quantity::{Quantity, is_in_bytes};
use jiff::civil::Date;
use serde::{Deserialize, Deserializer};

use super::money::Currency;

/// A price file that is more than the list of its entries.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PriceFile {
    #[serde(default, deserialize_with = "present")]
    currency: Option<Option<String>>,
    prices: Vec<PriceEntry>,
}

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
    #[serde(default, deserialize_with = "present")]
    from: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    until: Option<Option<String>>,
}

/// Deserializes a field as `Some` even if it is null, to tell it from an absent one.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    /// The price of `unit` for one hour, in billionths of the currency.
    pub per_hour: i128,
    /// The amount of the resource that the price is for, in thousandths.
    pub unit: i128,
}

struct DatedPrice {
    /// The entry's position in the file, counted from 1.
    number: usize,
    days: RangeInclusive<Date>,
    price: Price,
}

pub(crate) struct Prices {
    pub(super) currency: Currency,
    /// The prices by resource and flavor, in the file's order. Those without a flavor are the resource's general ones.
    entries: BTreeMap<(Name, Option<Name>), Vec<DatedPrice>>,
}

/// What the names in a price list are checked against.
pub(super) struct KnownResources {
    /// Pairs of a resource and a flavor.
    pub pairs: BTreeSet<(Name, Name)>,
    /// Whether those that ClusterQueues offer are among them. A tenant cannot read ClusterQueues.
    pub has_offered: bool,
}

fn describe(number: usize, resource: &str, flavor: Option<&Name>) -> String {
    format!("entry {number} ({resource}{})", flavor.map(|flavor| format!(" of flavor {flavor}")).unwrap_or_default())
}

/// Whether a pod can request a resource of this name. Every resource but Kubernetes' own has a domain prefix.
fn can_be_requested(resource: &Name) -> bool {
    resource.contains('/') || is_in_bytes(resource) || ["cpu", "pods"].contains(&resource.as_str())
}

impl PriceEntry {
    fn price(&self) -> Result<Price> {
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
        Ok(Price { per_hour: per_hour.into(), unit: unit.into() })
    }

    fn days(&self) -> Result<RangeInclusive<Date>> {
        let [from, until] = [("from", &self.from), ("until", &self.until)].map(|(key, text)| {
            let period = text.clone().map(|text| Period::try_from(text.unwrap_or_default())).transpose();
            period.map_err(|why| anyhow!("in {key}: {why}"))
        });
        let (first, last) = (from?.map_or(Date::MIN, |it| it.first), until?.map_or(Date::MAX, |it| it.last));
        ensure!(first <= last, "its from ({first}) is after its until ({last})");
        Ok(first..=last)
    }
}

impl Prices {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Self::parse(&berth_runtime::read_text(path)?)
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let file = match serde_saphyr::from_str(text)? {
            serde_json::Value::Object(_) => serde_saphyr::from_str(text)?,
            _ => PriceFile { currency: None, prices: serde_saphyr::from_str(text)? },
        };
        ensure!(!file.prices.is_empty(), "it has no prices");
        let currency = file.currency.map(|code| Currency::new(code.unwrap_or_default())).transpose()?;
        let mut entries = BTreeMap::<_, Vec<DatedPrice>>::new();
        for (number, entry) in (1..).zip(file.prices) {
            let flavor = entry.flavor.clone().flatten();
            let name = describe(number, &entry.resource, flavor.as_ref().filter(|it| !it.trim().is_empty()));
            let price = entry.price().with_context(|| name.clone())?;
            let days = entry.days().with_context(|| name.clone())?;
            let dated = entries.entry((entry.resource, flavor)).or_default();
            if let Some(earlier) = dated.iter().find(|earlier| earlier.days.start() == days.start()) {
                bail!("{name}: entry {} has a price for that already; give each its own from", earlier.number);
            }
            dated.push(DatedPrice { number, days, price });
        }
        Ok(Self { currency: currency.unwrap_or_default(), entries })
    }

    /// Finds typing mistakes among the entries that match none of the `known` resources and flavors. Such an entry is
    /// refused if it differs from a known one only in case or spaces, if no pod could request its resource, or if
    /// something in `priced` got a general price where the entry may have been meant. Any other unused entry is
    /// harmless. Returns warnings for the entries that only ClusterQueues could vouch for, if those cannot be read.
    pub(super) fn check_names(&self, known: &KnownResources, priced: &BTreeSet<(Name, Name)>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let is_alike = |one: &str, other: &str| one.trim().eq_ignore_ascii_case(other);
        for ((resource, flavor), dated) in &self.entries {
            let find = |is_same: &dyn Fn(&str, &str) -> bool| {
                known
                    .pairs
                    .iter()
                    .find(|it| is_same(resource, &it.0) && flavor.as_ref().is_none_or(|own| is_same(own, &it.1)))
            };
            if find(&|one, other| one == other).is_some() {
                continue;
            }
            let name = describe(dated.first().map_or(0, |it| it.number), resource, flavor.as_ref());
            match (find(&is_alike), flavor) {
                (Some((resource, flavor)), Some(_)) => bail!("{name}: it is spelt {resource:?} of flavor {flavor:?}"),
                (Some((resource, _)), None) => bail!("{name}: it is spelt {resource:?}"),
                (None, None) if can_be_requested(resource) => {}
                (None, None) => bail!("{name}: Kubernetes has no such resource, and no usage of it is booked"),
                (None, Some(flavor)) => {
                    let mut general =
                        priced.iter().filter(|it| !self.entries.contains_key(&(it.0.clone(), Some(it.1.clone()))));
                    if let Some((resource, flavor)) = general.find(|it| it.0 == *resource || it.1 == *flavor) {
                        ensure!(
                            !known.has_offered,
                            "{name}: no such usage is booked, and no ClusterQueue that can be read offers it, while \
                             {resource} of flavor {flavor} would get the general price; correct or remove the entry"
                        );
                        warnings.push(format!(
                            "price {name} is unused, and cannot be checked without the right to list ClusterQueues; \
                             {resource} of flavor {flavor} gets the general price"
                        ));
                    }
                }
            }
        }
        Ok(warnings)
    }

    /// The price on a day. A flavor's own price takes precedence over the general one, and a later start over an earlier.
    pub(super) fn on(&self, day: Date, resource: &Name, flavor: &Name) -> Option<Price> {
        let find = |flavor| {
            let valid = self.entries.get(&(resource.clone(), flavor))?.iter().filter(|it| it.days.contains(&day));
            valid.max_by_key(|it| it.days.start()).map(|it| it.price)
        };
        find(Some(flavor.clone())).or_else(|| find(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost of an hour of one GPU of flavor `spot`, in a cluster that also offers `h100`. The first price is general.
    fn cost_with(entry: &str) -> Result<i128, String> {
        let prices = Prices::parse(&format!("- {{resource: gpu, perHour: 7}}\n- {entry}\n"));
        let known = KnownResources { pairs: pairs(&["spot", "h100"]), has_offered: true };
        let checked = prices.and_then(|it| it.check_names(&known, &pairs(&["spot"])).map(|_| it));
        Ok(spot_price(&checked.map_err(|error| format!("{error:#}"))?, "2026-01-01").unwrap())
    }

    fn pairs(flavors: &[&str]) -> BTreeSet<(Name, Name)> {
        flavors.iter().map(|flavor| ("gpu".into(), Name::from(*flavor))).collect()
    }

    fn spot_price(prices: &Prices, day: &str) -> Option<i128> {
        Some(prices.on(day.parse().unwrap(), &"gpu".into(), &"spot".into())?.per_hour / 1_000_000_000)
    }

    #[test]
    fn of_the_prices_that_hold_on_a_day_the_flavors_own_and_then_the_latest_counts() {
        let prices = Prices::parse(
            "
            - {resource: gpu, perHour: 3, from: 2026-03-15}
            - {resource: gpu, perHour: 2, from: 2026-01}
            - {resource: gpu, perHour: 0, from: 2026-02, until: 2026-02}
            - {resource: gpu, flavor: spot, perHour: 1, from: 2026-03-10, until: 2026-03-20}",
        )
        .unwrap();
        let days = ["01-01", "01-31", "02-01", "02-28", "03-01", "03-10", "03-20", "03-21"];
        assert_eq!(days.map(|day| spot_price(&prices, &format!("2026-{day}"))), [2, 2, 0, 0, 2, 1, 1, 3].map(Some));
        assert_eq!(spot_price(&prices, "2025-12-31"), None);
    }

    #[test]
    fn a_currency_is_a_code() {
        for (head, words) in
            [("currency: $", "three capital"), ("currency:", "three capital"), ("curency: EUR", "curency")]
        {
            let error = Prices::parse(&format!("{head}\nprices: [{{resource: cpu, perHour: 1}}]")).err().unwrap();
            assert!(error.to_string().contains(words), "{error}");
        }
    }

    #[test]
    fn whoever_cannot_see_other_flavors_is_warned_of_their_prices_and_not_refused() {
        let prices = Prices::parse("[{resource: gpu, perHour: 7}, {resource: gpu, flavor: h100, perHour: 9}]").unwrap();
        let known = KnownResources { pairs: pairs(&["spot"]), has_offered: false };
        assert!(
            prices.check_names(&known, &known.pairs).unwrap()[0].contains("entry 2 (gpu of flavor h100) is unused")
        );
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
            ("{resource: cpu, perHour: 2, from: 01/02/2026}", "(cpu): in from: \"01/02/2026\" is neither a day"),
            ("{resource: cpu, perHour: 2, from: 01-02-26}", "(cpu): in from: \"01-02-26\" is neither a day"),
            ("{resource: cpu, perHour: 2, until: null}", "(cpu): in until"),
            ("{resource: cpu, perHour: 2, from: 2026-02, until: 2026-01}", "(cpu): its from (2026-02-01) is after"),
            ("{resource: gpu, perHour: 2}", "(gpu): entry 1 has a price for that already"),
        ] {
            let found = cost_with(entry).unwrap_err();
            assert!(found.starts_with(&format!("entry 2 {error}")), "{found}");
        }
    }
}
