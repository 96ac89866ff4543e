//! Formats a usage report as a table, JSON or CSV.

mod csv;
mod json;
mod table;

use berth_core::quantity::is_in_bytes;

pub(super) use self::csv::{csv, totals_csv};
pub(super) use self::json::json;
pub(super) use self::table::{bare_table, table};
use super::money::with_decimals;
use super::totals::Total;

/// Hours of a resource, or Gi-hours of one that is measured in bytes, to a number of decimals.
#[derive(Clone, Copy)]
struct Hours {
    decimals: u32,
}

impl Hours {
    fn rounded(self, resource: &str, usage: i128) -> i128 {
        let step = (3_600_000 << if is_in_bytes(resource) { 30 } else { 0 }) / 10_i128.pow(self.decimals);
        usage.saturating_add(step / 2) / step
    }

    fn of(self, resource: &str, usage: i128) -> String {
        with_decimals(self.rounded(resource, usage), self.decimals)
    }

    fn of_total(self, resource: &berth_api::Name, total: &Total) -> String {
        with_decimals(total.sum(resource, |row| self.rounded(resource, row.used)), self.decimals)
    }
}
