//! Amounts of quota.

use std::fmt;
use std::hash::Hash;

use berth_api::{Name, QuantityText};
use berth_core::quantity::{Notation, Quantity, is_in_bytes};

/// An amount of a resource: millicores of cpu, or whole units of anything else. Each input fits `i64`, so no sum can
/// overflow, and subtracting usage always undoes adding it.
pub type Amount = i128;

/// The amount that stands for a quota of `i64::MAX` or more, which means no limit.
pub const UNLIMITED: Amount = 1 << 100;
/// The amount at which quantities saturate when they are parsed. A request this large cannot be counted.
pub const TOO_LARGE: Amount = i64::MAX as Amount;

/// The resource that counts the pods themselves, in a ClusterQueue that covers it.
pub const PODS: &str = "pods";

pub fn amount(resource: &str, quantity: Quantity) -> Amount {
    if resource == "cpu" { quantity.milli() } else { quantity.units() }.into()
}

pub fn quantity(resource: &str, amount: Amount) -> Quantity {
    let amount = i64::try_from(amount).unwrap_or(i64::MAX);
    match resource {
        "cpu" => Quantity::from_milli(amount),
        _ if is_in_bytes(resource) && amount % 1024 == 0 => Quantity::from_units(amount, Notation::Binary),
        _ => Quantity::from_units(amount, Notation::Decimal),
    }
}

/// An amount in the units of a quantity, so cpu in cores.
pub fn in_units(resource: &str, amount: Amount) -> f64 {
    amount as f64 / if resource == "cpu" { 1000.0 } else { 1.0 }
}

pub fn text(resource: &str, amount: Amount) -> QuantityText {
    quantity(resource, amount).into()
}

/// One resource of one flavor, which is the unit that has a quota. Kueue has a type of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlavorResource {
    pub flavor: Name,
    pub resource: Name,
}

impl fmt::Display for FlavorResource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of flavor {}", self.resource, self.flavor)
    }
}

/// Amounts by flavor and resource, sorted and without zeros.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(Vec<(FlavorResource, Amount)>);

impl Usage {
    pub fn get(&self, flavor_resource: &FlavorResource) -> Amount {
        self.position(flavor_resource).map_or(0, |index| self.0[index].1)
    }

    pub fn add(&mut self, flavor_resource: &FlavorResource, amount: Amount) {
        match self.position(flavor_resource) {
            Ok(index) if self.0[index].1 == -amount => drop(self.0.remove(index)),
            Ok(index) => self.0[index].1 += amount,
            Err(_) if amount == 0 => {}
            Err(index) => {
                self.0.reserve_exact(1);
                self.0.insert(index, (flavor_resource.clone(), amount));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&FlavorResource, Amount)> {
        self.0.iter().map(|(flavor_resource, amount)| (flavor_resource, *amount))
    }

    fn position(&self, flavor_resource: &FlavorResource) -> Result<usize, usize> {
        self.0.binary_search_by(|(present, _)| present.cmp(flavor_resource))
    }
}

impl<'a> FromIterator<(&'a FlavorResource, Amount)> for Usage {
    fn from_iter<I: IntoIterator<Item = (&'a FlavorResource, Amount)>>(entries: I) -> Self {
        let mut usage = Self::default();
        entries.into_iter().for_each(|(flavor_resource, amount)| usage.add(flavor_resource, amount));
        usage
    }
}
