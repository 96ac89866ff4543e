use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_testbed::{Prometheus, http_get, manifests, program, wait_for, wait_until, workspace};
use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn promtool(arguments: &[&str], input: &str) -> Result<()> {
    let mut command = Command::new(program("promtool")?);
    let mut child = command.current_dir(workspace()).args(arguments).stdin(Stdio::piped()).spawn()?;
    child.stdin.take().context("no input")?.write_all(input.as_bytes())?;
    ensure!(child.wait()?.success(), "promtool {arguments:?} failed");
    Ok(())
}

pub(super) fn check(prometheus: &Prometheus) -> Result<()> {
    let replicas =
        wait_for("every replica to be scraped", || Ok(Some(prometheus.query("up == 1")?).filter(|up| up.len() == 8)))?;
    wait_until("four leaders", || Ok(prometheus.query("berth_leader == 1")?.len() == 4))?;

    let directory = workspace().join("deploy/chart/monitoring");
    let (alerts, dashboard) =
        (manifests(&directory.join("alerts.yaml"))?.remove(0), std::fs::read(directory.join("dashboard.json"))?);
    let dashboard: Value = serde_json::from_slice(&dashboard)?;
    let alerts: Vec<_> = items(&alerts["groups"][0]["rules"]).collect();
    let queries: Vec<_> = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).collect();
    assert!(alerts.len() >= 7 && queries.len() >= 15);
    for expression in alerts.iter().chain(&queries).filter_map(|it| it["expr"].as_str()) {
        prometheus.query(expression)?;
        let words = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let names: Vec<_> =
            words.filter(|word| ["berth_", "kueue_", "process_"].iter().any(|start| word.starts_with(start))).collect();
        ensure!(!names.is_empty(), "{expression} names no metric");
        names.into_iter().try_for_each(|name| wait_until(name, || Ok(!prometheus.query(name)?.is_empty())))?;
    }
    for expression in queries.iter().filter_map(|it| it["expr"].as_str()) {
        wait_until(expression, || Ok(!prometheus.query(expression)?.is_empty()))?;
    }

    for replica in &replicas {
        promtool(
            &["check", "metrics"],
            &http_get(replica["metric"]["instance"].as_str().unwrap_or_default(), "/metrics")?.1,
        )?;
    }
    promtool(&["test", "rules", "tests/data/alerts.yaml"], "")?;
    let [tests, runbooks] =
        ["tests/data/alerts.yaml", "docs/alerts.md"].map(|path| std::fs::read_to_string(workspace().join(path)));
    let (tests, runbooks) = (tests?, runbooks?);
    for name in alerts.iter().filter_map(|alert| alert["alert"].as_str()) {
        assert!(tests.contains(name) && runbooks.contains(&format!("## {name}\n")), "{name} lacks a test or a runbook");
    }
    Ok(())
}
