//! Tests of reports, from records and a price list to what is printed.

use jiff::civil::date;
use serde_json::{Value, json};

use super::*;

const PRICES: &str = "
currency: EUR
prices:
  - {resource: gpu, perHour: 2}
  - {resource: gpu, perHour: 3, from: 2026-01-16}
  - {resource: memory, unit: 1Gi, perHour: 0.004}
";

fn line(period: &str, resource: &str, seconds: u64) -> Value {
    json!({"period": period, "flavor": "a", "resource": resource, "seconds": seconds.to_string()})
}

fn record(namespace: &str, usage: &[Value]) -> UsageRecord {
    let spec = json!({"clusterQueue": "q", "namespace": namespace, "localQueue": "l", "bookedThrough": "2026-02-01T00:00:00Z", "usage": usage});
    serde_json::from_str(&json!({"metadata": {"name": namespace}, "spec": spec}).to_string()).unwrap()
}

fn teams() -> [UsageRecord; 2] {
    let mut labelled = line("2026-01-15", "gpu", 36_000);
    labelled["preemptedSeconds"] = json!("1800");
    labelled["labels"] = json!({
        "project": {"seconds": {"llm": "18000", "ocr": "3600"}, "preemptedSeconds": {"llm": "1800"}},
        "owner": {"seconds": {"kim": "3600"}},
    });
    [
        record("vision", &[labelled, line("2026-01-16", "gpu", 3600), line("2026-01-16", "memory", 3600 << 40)]),
        record("speech", &[line("2026-01-31", "gpu", 1800), line("2026-01-31", "cpu", 7200)]),
    ]
}

/// Renders the report for January 2026.
fn shown<T>(records: &[UsageRecord], by: &str, prices: &str, render: fn(&Report, &UsageQuery) -> T) -> T {
    let by: Vec<_> = by.split(',').map(|it| Dimension::parse(it).unwrap()).collect();
    let query = UsageQuery { first: date(2026, 1, 1), last: date(2026, 1, 31), namespace: None, by: &by };
    let prices = (!prices.is_empty()).then(|| Prices::parse(prices).unwrap());
    render(&Report::new(records, &query, prices.as_ref()).unwrap(), &query)
}

fn overall_cost(records: &[UsageRecord], by: &str, prices: &str) -> Value {
    shown(records, by, prices, render::json)["totals"]["overall"]["cost"].take()
}

#[test]
fn the_table_ends_with_a_total_for_each_team_and_for_all() {
    let text = shown(&teams(), "namespace", PRICES, |report, query| render::table(report, query, true).render(false));
    let expected = "\
Usage from 2026-01-01 to 2026-01-31 (UTC)

NAMESPACE  RESOURCE       HOURS  PREEMPTED  COST (EUR)  BY DAY
speech     cpu             2.00       0.00           -  ······························█
speech     gpu             0.50       0.00        1.50  ······························█
vision     gpu            11.00       0.50       23.00  ··············█▁···············
vision     memory (Gi)  1024.00       0.00        4.10  ···············█···············

Total hours
NAMESPACE   cpu    gpu  memory (Gi)  COST (EUR)
speech     2.00   0.50         0.00       *1.50
vision     0.00  11.00      1024.00       27.10
TOTAL      2.00  11.50      1024.00      *28.60
* Without the rows that have no price
";
    assert_eq!(text, expected);
}

#[test]
fn the_csv_has_its_first_columns_in_place_and_no_total_among_its_rows() {
    let expected = "\
cluster_queue,namespace,local_queue,flavor,resource,resource_seconds,preempted_seconds,estimated,day,cost,hours,preempted_hours,unit,currency,label
,,,,cpu,7200,0,false,,,2.0000,0.0000,hours,EUR,(none)
,,,,gpu,19800,0,false,,12.50,5.5000,0.0000,hours,EUR,(none)
,,,,memory,3958241859993600,0,false,,4.10,1024.0000,0.0000,Gi-hours,EUR,(none)
,,,,gpu,18000,1800,false,,10.00,5.0000,0.5000,hours,EUR,llm
,,,,gpu,3600,0,false,,2.00,1.0000,0.0000,hours,EUR,ocr
";
    assert_eq!(shown(&teams(), "project", PRICES, render::csv), expected);
    let without_prices = shown(&teams(), "day", "", render::csv);
    assert!(without_prices.lines().next().unwrap().ends_with(",estimated,day,hours,preempted_hours,unit"));
}

#[test]
fn the_totals_are_for_the_first_column() {
    let expected = "\
label,since,until,estimated,cost,currency,unpriced_rows,cpu hours,gpu hours,memory Gi-hours
(none),2026-01-01,2026-01-31,false,16.60,EUR,1,2.0000,5.5000,1024.0000
llm,2026-01-01,2026-01-31,false,10.00,EUR,0,0.0000,5.0000,0.0000
ocr,2026-01-01,2026-01-31,false,2.00,EUR,0,0.0000,1.0000,0.0000
(total),2026-01-01,2026-01-31,false,28.60,EUR,1,2.0000,11.5000,1024.0000
";
    assert_eq!(shown(&teams(), "resource,label:project,namespace", PRICES, render::totals_csv), expected);
    let data = shown(&teams(), "namespace,project", PRICES, render::json);
    let resources = json!([
        {"resource": "cpu", "resourceSeconds": "7200", "preemptedSeconds": "0"},
        {"resource": "gpu", "resourceSeconds": "1800", "preemptedSeconds": "0"},
    ]);
    let speech =
        json!({"name": "speech", "resources": resources, "estimated": false, "cost": "1.50", "unpricedRows": 1});
    assert_eq!(data["totals"]["groups"][0], speech);
    assert_eq!([&data["totals"]["by"], &data["labelKey"], &data["currency"]], ["namespace", "project", "EUR"]);
}

#[test]
fn a_row_is_rounded_once_and_a_total_is_the_sum_of_the_rounded_rows() {
    // Each day costs a sixth of a cent, at a price of its own.
    let prices = "[{resource: gpu, perHour: 1}, {resource: gpu, perHour: 2, from: 2026-01-02}, {resource: gpu, perHour: 6, unit: 2, from: 2026-01-03}]";
    let days =
        [record("a", &[line("2026-01-01", "gpu", 6), line("2026-01-02", "gpu", 3), line("2026-01-03", "gpu", 2)])];
    assert_eq!([overall_cost(&days, "namespace", prices), overall_cost(&days, "day", prices)], ["0.01", "0.00"]);

    let halves = ["a", "b", "c"].map(|team| record(team, &[line("2026-01-01", "gpu", 18)]));
    assert_eq!([overall_cost(&halves, "namespace", prices), overall_cost(&halves, "flavor", prices)], ["0.03", "0.02"]);
    let text = shown(&halves, "namespace", "", |report, query| render::table(report, query, false).render(false));
    assert!(text.ends_with("c          0.01\nTOTAL      0.03\n"), "{text}");
}

#[test]
fn a_cost_has_the_decimals_of_its_currency() {
    let hour = [record("a", &[line("2026-01-01", "gpu", 3600)])];
    for (currency, cost) in [("USD", "312.57"), ("JPY", "313"), ("KWD", "312.568")] {
        let prices = format!("{{currency: {currency}, prices: [{{resource: gpu, perHour: 312.5678}}]}}");
        assert_eq!(overall_cost(&hour, "namespace", &prices), cost);
    }
}

#[test]
fn a_price_that_changes_within_a_folded_month_gives_an_estimate() {
    let month = [record("a", &[line("2026-01", "gpu", 31 * 3600)])];
    let data = shown(&month, "namespace", PRICES, render::json);
    assert_eq!((&data["rows"][0]["cost"], &data["rows"][0]["estimated"]), (&json!("78.00"), &json!(true)));
    assert!(data["warnings"][0].as_str().unwrap().starts_with("a price changes within 2026-01"));
    let data = shown(&month, "namespace", &PRICES.replace("2026-01-16", "2026-01"), render::json);
    assert_eq!((&data["rows"][0]["cost"], &data["rows"][0]["estimated"]), (&json!("93.00"), &json!(false)));
    assert_eq!(
        [start_of_stored_period(&month, date(2026, 1, 9)), start_of_stored_period(&teams(), date(2026, 1, 15))],
        [date(2026, 1, 1), date(2026, 1, 15)]
    );
}

#[test]
fn a_day_without_a_price_is_not_free() {
    let data = shown(&teams()[..1], "namespace", "[{resource: gpu, perHour: 3, from: 2026-01-16}]", render::json);
    assert_eq!([&data["rows"][0]["cost"], &data["totals"]["overall"]["cost"]], [&Value::Null; 2]);
    let warnings = ["there is no price for gpu of flavor a on 2026-01-15", "there is no price for memory of flavor a"];
    assert_eq!(data["warnings"], json!(warnings));
}

#[test]
fn a_label_that_nothing_is_booked_by_is_refused_with_the_choices() {
    let check = |by: &[&str]| {
        let by: Vec<_> = by.iter().map(|it| Dimension::parse(it).unwrap()).collect();
        let query = UsageQuery { first: Date::MIN, last: Date::MAX, namespace: None, by: &by };
        check_label(&query, lines(&teams())).map_err(|error| error.to_string())
    };
    assert_eq!(check(&["owner", "day"]), Ok(()));
    assert!(check(&["flavour"]).unwrap_err().contains("flavor, resource, day, owner, project, or set"));
    assert!(check(&["owner", "project"]).unwrap_err().contains("one label"));
}
