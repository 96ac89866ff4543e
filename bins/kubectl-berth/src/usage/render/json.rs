//! A usage report as JSON. Figures are strings, so that no reader rounds them.

use berth_api::Name;
use berth_api::ledger::Decimal;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::usage::query::{Dimension, UsageQuery};
use crate::usage::report::{Report, RowKey, UsageRow};
use crate::usage::totals::Total;

pub(in crate::usage) fn json(report: &Report, query: &UsageQuery) -> Value {
    let columns = query.columns();
    let row = |(key, row): (&RowKey, &UsageRow)| {
        let periods =
            row.periods.iter().map(|(period, used)| json!({"period": period, "resourceSeconds": Decimal(*used)}));
        let mut fields = json!({
            "resourceSeconds": Decimal(row.used),
            "preemptedSeconds": Decimal(row.preempted),
            "estimated": row.is_estimated,
            "periods": periods.collect::<Vec<_>>(),
        });
        columns.iter().for_each(|column| fields[column.field()] = json!(key.get(column)));
        if let Some(currency) = &report.currency {
            fields["cost"] = json!(row.cost.map(|cost| currency.format(cost)));
        }
        fields
    };
    let estimate = |([queue, namespace, local], from, to): &([Name; 3], Timestamp, Timestamp)| json!({"clusterQueue": queue, "namespace": namespace, "localQueue": local, "from": from.to_string(), "to": to.to_string()});
    let overall = Total::overall(report);
    let groups = query.totalled_by().into_iter().flat_map(|by| overall.split(by)).map(|(name, group)| {
        let mut fields = total(&group, report);
        fields["name"] = json!(name);
        fields
    });
    json!({
        "since": query.first.to_string(),
        "until": query.last.to_string(),
        "bookedThrough": report.booked_through.map(|time| time.to_string()),
        "rows": report.rows.iter().map(row).collect::<Vec<_>>(),
        "estimated": report.estimated.iter().map(estimate).collect::<Vec<_>>(),
        "labelKey": query.label(),
        "currency": report.currency.as_ref().and_then(|currency| currency.code()),
        "totals": {
            "by": query.totalled_by().map(Dimension::field),
            "groups": groups.collect::<Vec<_>>(),
            "overall": total(&overall, report),
        },
        "warnings": report.warnings(),
    })
}

fn total(total: &Total, report: &Report) -> Value {
    let of_resource = |resource| {
        json!({
            "resource": resource,
            "resourceSeconds": Decimal(total.sum(resource, |row| row.used)),
            "preemptedSeconds": Decimal(total.sum(resource, |row| row.preempted)),
        })
    };
    let resources: Vec<_> = total.resources().into_iter().map(of_resource).collect();
    let mut fields = json!({"resources": resources, "estimated": total.is_estimated()});
    if let Some(currency) = &report.currency {
        fields["cost"] = json!(total.cost().map(|cost| currency.format(cost)));
        fields["unpricedRows"] = json!(total.unpriced_rows());
    }
    fields
}
