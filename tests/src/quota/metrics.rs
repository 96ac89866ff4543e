//! The metrics of queues and cohorts, held against those that Kueue v0.19.2 gave for the same objects.

use anyhow::{Result, ensure};
use berth_testbed::{Release, objects, wait_until};
use serde_json::Value;

use super::exclusive;

#[test]
fn a_tree_of_cohorts_has_the_metrics_that_it_has_in_kueue() -> Result<()> {
    let lines = include_str!("../../../crates/testbed/data/metrics.jsonl").lines();
    let lines: Vec<Value> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    let (objects, mut unseen): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line["kind"].is_string());
    ensure!(!unseen.is_empty());
    let (cluster, _turn) = exclusive()?;
    cluster.admin.create(&objects::namespace("gauges"))?;
    objects.into_iter().try_for_each(|object| cluster.admin.create(object).map(drop))?;
    let release = Release::install_with(cluster, "gauges-system", &["quota.webhook.enabled=false"])?;
    let replica = release.start("berth-quota", &["--fair-sharing"])?;
    let all_seen = wait_until("the recorded metrics", || {
        let (_, page) = replica.get("/metrics")?;
        unseen.retain(|series| !page.lines().any(|line| is_series(line, series)));
        Ok(unseen.is_empty())
    });
    all_seen.map_err(|error| error.context(format!("these were never seen: {unseen:?}")))
}

/// Whether a line of the metrics page is a recorded series, with its value.
fn is_series(line: &str, series: &Value) -> bool {
    let number = |text: Option<&str>| text.and_then(|text| text.parse::<f64>().ok());
    let mut labels = series["labels"].as_object().into_iter().flatten();
    line.split('{').next() == series["metric"].as_str()
        && labels.all(|(name, value)| ['{', ','].iter().any(|before| line.contains(&format!("{before}{name}={value}"))))
        && number(line.rsplit(' ').next())
            .zip(number(series["value"].as_str()))
            .is_some_and(|(found, recorded)| format!("{found:.6}") == format!("{recorded:.6}"))
}
