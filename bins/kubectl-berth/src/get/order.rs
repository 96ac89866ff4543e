//! The order of rows that `--sort-by` asks for.

use std::str::FromStr;

use anyhow::{Result, ensure};
use berth_api::Time;
use berth_core::quantity::Quantity;
use berth_workload::resources::{Amount, amount};
use serde_json::Value;

use super::listing::ListRow;
use crate::jsonpath::Path;

/// The columns whose names differ from those of their fields.
const COLUMNS: [(&str, &str); 7] = [
    ("flavor", "flavors[0]"),
    ("starts-by", "startsBy"),
    ("clean-up", "cleanUp.at"),
    ("policy", "cleanUp.policy"),
    ("clusterqueue", "clusterQueue"),
    ("class", "priorityClass"),
    ("members", "declared"),
];

#[derive(Clone)]
pub(crate) enum RowOrder {
    /// The youngest first.
    Age,
    /// By a field of the rows' JSON, with the text that named it.
    Field(Path, String),
}

/// What a row is sorted by. Rows without a value come last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    /// A number or a quantity, in thousandths.
    Number(Amount),
    Text(String),
    Missing,
}

impl FromStr for RowOrder {
    type Err = String;

    /// As in kubectl, the braces and the leading dot may be left out.
    fn from_str(text: &str) -> Result<Self, String> {
        let field = text.trim_start_matches('{').trim_end_matches('}').trim_start_matches('.');
        let is_heading = !field.contains(|it: char| it.is_lowercase() || it == '.');
        let field = if is_heading { field.to_lowercase() } else { field.into() };
        match COLUMNS.iter().find(|(column, _)| *column == field).map_or(&*field, |(_, path)| path) {
            "" => Err("expected a column or a field".into()),
            "age" => Ok(Self::Age),
            path => Ok(Self::Field(format!(".{path}").parse()?, text.into())),
        }
    }
}

impl RowOrder {
    /// Sorts rows, and keeps the order of those that are equal. It fails for a field that rows do not have.
    pub(crate) fn sort(&self, rows: &mut [ListRow]) -> Result<()> {
        let Self::Field(path, text) = self else {
            rows.sort_by_cached_key(|row| std::cmp::Reverse(row.created_at.as_ref().and_then(Time::get)));
            return Ok(());
        };
        let key = |row: &ListRow| Some(SortKey::of(path.find(&serde_json::to_value(row).ok()?).first()?));
        let is_column = COLUMNS.iter().any(|(column, _)| text.eq_ignore_ascii_case(column));
        let is_known = is_column || rows.is_empty() || rows.iter().any(|row| key(row).is_some());
        ensure!(is_known, "--sort-by: no row has the field {text}; -o json shows the fields");
        rows.sort_by_cached_key(|row| key(row).unwrap_or(SortKey::Missing));
        Ok(())
    }
}

impl SortKey {
    fn of(value: &Value) -> Self {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match text.parse::<Quantity>() {
            _ if value.is_null() => Self::Missing,
            Ok(quantity) if text.contains(|it: char| it.is_ascii_digit()) => Self::Number(amount("cpu", quantity)),
            _ => Self::Text(text),
        }
    }
}
