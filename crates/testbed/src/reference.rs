//! The files that are written from the source, other than CRDs: the values schema, the chart's list of job
//! kinds and the reference pages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::text;
use crate::{built, job_kinds, workspace};

const CONTROLLERS: [&str; 4] = ["berth-quota", "berth-ttl", "berth-eviction", "berth-job"];
const NOTICE: &str = "<!-- Written by `cargo xtask codegen`. Do not edit. -->";

pub fn generated() -> Result<BTreeMap<PathBuf, String>> {
    let values = Values::read()?;
    let mut schema = values.schema("", &values.defaults);
    // Helm passes this to a chart that is another's dependency.
    schema["properties"]["global"] = json!({"type": "object"});
    schema["properties"]["enabled"] = json!({"type": "boolean"});
    let files = [
        ("deploy/chart/values.schema.json", format!("{schema:#}\n")),
        ("deploy/chart/templates/_job_kinds.tpl", job_kinds::chart_template()),
        ("docs/reference/values.md", page("Chart values", &values.tables())),
        ("docs/reference/flags.md", page("Flags", &flags()?)),
        ("docs/reference/metrics.md", page("Metrics", &metrics()?)),
    ];
    Ok(files.into_iter().map(|(path, content)| (workspace().join(path), content)).collect())
}

fn page(title: &str, body: &str) -> String {
    format!("# {title}\n\n{NOTICE}\n\n{body}")
}

fn output(binary: &str, flag: &str) -> Result<String> {
    let output = Command::new(built(binary)?).env_clear().arg(flag).output()?;
    ensure!(output.status.success(), "{binary} {flag}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A table of the rows that all controllers have, then one of the rest for each.
fn sections(heading: &str, rows_of: fn(&str) -> Result<Vec<String>>) -> Result<String> {
    let all = CONTROLLERS.into_iter().map(rows_of).collect::<Result<Vec<_>>>()?;
    let is_common = |row: &&String| all.iter().all(|rows| rows.contains(row));
    let rule = "|---".repeat(heading.matches('|').count() - 1);
    let section = |title: &str, rows: String| format!("## {title}\n\n{heading}\n{rule}|\n{rows}");
    let own = CONTROLLERS
        .iter()
        .zip(&all)
        .map(|(name, rows)| section(name, rows.iter().filter(|row| !is_common(row)).cloned().collect()));
    let common = section("Every controller", all[0].iter().filter(is_common).cloned().collect());
    Ok([common].into_iter().chain(own).collect::<Vec<_>>().join("\n"))
}

fn flags() -> Result<String> {
    let rows = |binary: &str| {
        let help = output(binary, "-h")?;
        let lines: Vec<_> = help.lines().skip_while(|line| *line != "Options:").skip(1).map(str::trim).collect();
        let row = |pair: &[&str]| {
            let (meaning, rest) = pair.get(1)?.split_once(" [env: ")?;
            Some(format!("| `{}` | {meaning}{} |\n", pair[0], rest.split_once(']')?.1))
        };
        Ok(lines.chunks(2).filter_map(row).collect())
    };
    let preface = "Each flag is also an environment variable: `--log-level` is `BERTH_LOG_LEVEL`. Durations are written as in Go.";
    Ok(format!("{preface}\n\n{}", sections("| Flag | Meaning |", rows)?))
}

fn metrics() -> Result<String> {
    let rows = |binary: &str| {
        let described: Vec<Value> = serde_json::from_str(&output(binary, "--describe-metrics")?)?;
        let row = |it: &Value| {
            let labels: Vec<_> = it["labels"].as_array().into_iter().flatten().map(text).collect();
            format!(
                "| `{}` | {} | {} | {} |\n",
                text(&it["name"]),
                text(&it["type"]),
                labels.join(", "),
                text(&it["help"])
            )
        };
        let mut rows: Vec<_> = described.iter().map(row).collect();
        rows.sort();
        Ok(rows)
    };
    let preface = "Every replica also has the `process_*` metrics. Those about objects come from the leader.";
    Ok(format!("{preface}\n\n{}", sections("| Metric | Type | Labels | Meaning |", rows)?))
}

/// A value is what has a comment above it. Whatever lies above one is a group, and takes no other key.
struct Values {
    defaults: Value,
    comments: Vec<(String, String)>,
}

impl Values {
    fn read() -> Result<Self> {
        let yaml = std::fs::read_to_string(workspace().join("deploy/chart/values.yaml"))?;
        let (mut comments, mut path, mut comment) = (Vec::new(), Vec::new(), None);
        for line in yaml.lines() {
            let content = line.trim_start();
            if let Some(said) = content.strip_prefix("# ") {
                comment = Some(said.to_owned());
            } else if let Some((key, _)) = content.split_once(':') {
                path.truncate((line.len() - content.len()) / 2);
                path.push(key);
                comments.extend(comment.take().map(|comment| (path.join("."), comment)));
            }
        }
        Ok(Self { defaults: serde_saphyr::from_str(&yaml).context("cannot read values.yaml")?, comments })
    }

    fn schema(&self, path: &str, default: &Value) -> Value {
        let closed = |fields: Value| json!({"type": "object", "additionalProperties": false, "properties": fields});
        let is_value = self.comments.iter().any(|(known, _)| known == path);
        let strings = json!({"type": "array", "items": {"type": "string"}});
        match (path.rsplit('.').next().unwrap_or_default(), default) {
            (_, Value::Object(fields)) if !is_value => {
                let field = |(key, default): (&String, _)| {
                    (key.clone(), self.schema(format!("{path}.{key}").trim_start_matches('.'), default))
                };
                closed(fields.iter().map(field).collect())
            }
            ("pullPolicy", _) => json!({"enum": ["Always", "IfNotPresent", "Never"]}),
            ("mode", _) => json!({"enum": ["admit", "observe"]}),
            ("scheduler", _) => json!({"enum": ["default", "volcano"]}),
            ("tag", _) => json!({"type": ["string", "integer"]}),
            ("port" | "metricsPort", _) => json!({"type": "integer", "minimum": 1024, "maximum": 65535}),
            ("commonLabels", _) => json!({"type": "object", "additionalProperties": {"type": "string"}}),
            ("extraArgs" | "namespaces", _) => strings,
            ("resources", _) => closed(json!({"requests": {"type": "object"}, "limits": {"type": "object"}})),
            ("kinds", _) => json!({
                "type": "object",
                "propertyNames": {"pattern": "^(pods|[-a-z0-9]+[.][-a-z0-9.]+)$"},
                "additionalProperties": {"type": "boolean"},
            }),
            ("deniedKinds", _) => {
                json!({"type": "array", "items": closed(json!({"group": {"type": "string"}, "resources": strings}))})
            }
            (_, Value::Object(_)) => json!({"type": "object"}),
            (_, Value::Array(_)) => json!({"type": "array", "items": {"type": "object"}}),
            (_, Value::Bool(_)) => json!({"type": "boolean"}),
            (_, Value::Number(_)) => json!({"type": "integer", "minimum": 0}),
            _ => json!({"type": "string"}),
        }
    }

    /// The tables of the reference page. A value that every controller has alike is listed once.
    fn tables(&self) -> String {
        let row = |(path, comment): &(String, String)| {
            let default = path.split('.').fold(&self.defaults, |value, key| &value[key]).to_string();
            let default = if default.len() > 90 { "See `values.yaml`".into() } else { format!("`{default}`") };
            format!("| `{path}` | {default} | {comment} |\n")
        };
        let rows: Vec<_> = self.comments.iter().map(row).collect();
        let starts = CONTROLLERS.map(|binary| format!("| `{}.", binary.trim_start_matches("berth-")));
        let as_shared = |row: &String| {
            let rest = starts.iter().find_map(|start| row.strip_prefix(start))?;
            starts.iter().all(|start| rows.contains(&format!("{start}{rest}"))).then(|| format!("| `{rest}"))
        };
        let section = |title: &str, preface: &str, rows: String| {
            format!("## {title}\n\n{preface}| Value | Default | Meaning |\n|---|---|---|\n{rows}")
        };
        let rows_under = |start: &str| rows.iter().filter(|row| row.starts_with(start)).collect::<Vec<_>>();
        let top_level = rows.iter().filter(|row| !starts.iter().any(|start| row.starts_with(start)));
        let preface = "Set these under `quota`, `ttl`, `eviction` or `job`, as in `quota.hostNetwork`.\n\n";
        let mut sections = vec![
            section("The whole release", "", top_level.cloned().collect()),
            section("Every controller", preface, rows_under(&starts[0]).into_iter().filter_map(as_shared).collect()),
        ];
        for (binary, start) in CONTROLLERS.iter().zip(&starts) {
            let own = rows_under(start).into_iter().filter(|row| as_shared(row).is_none());
            sections.push(section(binary, "", own.cloned().collect()));
        }
        sections.join("\n")
    }
}
