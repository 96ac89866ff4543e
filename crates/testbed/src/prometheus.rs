//! A real Prometheus, which scrapes the pods that exist at its start, as their annotations say.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::text;
use crate::ports::free_port;
use crate::replica::http_get;
use crate::{Cluster, Process, program, wait_until};

pub struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    /// Starts Prometheus. Each pod is scraped once for each of `jobs`: a job's name and the token that it shows, if any.
    pub fn start(cluster: &Cluster, rules: &Path, jobs: &[(&str, Option<&str>)]) -> Result<Self> {
        // List the targets statically, because Debian's build cannot discover pods itself.
        let target = |pod: &Value| {
            let annotation = |name: &str| text(&pod["metadata"]["annotations"][format!("prometheus.io/{name}")]);
            let address = format!("{}:{}", text(&pod["status"]["podIP"]), annotation("port"));
            let labels = json!({"__scheme__": annotation("scheme"), "__metrics_path__": annotation("path")});
            (annotation("scrape") == "true").then(|| json!({"targets": [address], "labels": labels}))
        };
        let targets: Value = cluster.admin.list("v1", "Pod", "")?.iter().filter_map(target).collect();
        let job = |(name, token): &(&str, Option<&str>)| {
            let authorization = token.map(|token| json!({"credentials": token}));
            let tls = json!({"insecure_skip_verify": true});
            json!({"job_name": name, "static_configs": targets, "authorization": authorization, "tls_config": tls})
        };
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": jobs.iter().map(job).collect::<Value>(),
        });
        let port = free_port()?;
        let (address, directory) = (format!("127.0.0.1:{port}"), cluster.scratch().join(format!("prometheus-{port}")));
        std::fs::create_dir(&directory)?;
        std::fs::write(directory.join("prometheus.json"), config.to_string())?;
        let mut command = Command::new(program("prometheus")?);
        command.current_dir(directory).args(["--config.file=prometheus.json", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address={address}"));
        let mut process = cluster.spawn("prometheus", command)?;
        wait_until("Prometheus", || {
            process.ensure_running().map(|()| http_get(&address, "/-/ready").is_ok_and(|(code, _)| code == 200))
        })?;
        Ok(Self { address, _process: process })
    }

    /// The error of each target's last scrape for this job. It is empty for a target that was scraped, or not tried yet.
    pub fn scrape_errors(&self, job: &str) -> Result<Vec<String>> {
        let answer: Value = serde_json::from_str(&http_get(&self.address, "/api/v1/targets")?.1)?;
        let targets = answer["data"]["activeTargets"].as_array().into_iter().flatten();
        Ok(targets.filter(|it| it["scrapePool"] == job).map(|it| text(&it["lastError"]).to_owned()).collect())
    }

    /// Runs an instant query, and returns its series.
    pub fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
        let (code, body) = http_get(&self.address, &format!("/api/v1/query?{query}"))?;
        ensure!(code == 200, "{expression}: {body}");
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&body)?["data"]["result"].take())?)
    }
}
