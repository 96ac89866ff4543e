//! A real Prometheus, which scrapes the pods that exist at its start, as their annotations say.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::text;
use crate::cluster::free_port;
use crate::replica::http_get;
use crate::{Cluster, Process, program, wait_until};

pub struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    pub fn start(cluster: &Cluster, rules: &Path) -> Result<Self> {
        // List the targets statically, because Debian's build cannot discover pods itself.
        let target = |pod: &Value| {
            let annotation = |name: &str| text(&pod["metadata"]["annotations"][format!("prometheus.io/{name}")]);
            let address = format!("{}:{}", text(&pod["status"]["podIP"]), annotation("port"));
            (annotation("scrape") == "true")
                .then(|| json!({"targets": [address], "labels": {"__metrics_path__": annotation("path")}}))
        };
        let targets: Value = cluster.admin.list("v1", "Pod", "")?.iter().filter_map(target).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "pods", "static_configs": targets}],
        });
        std::fs::write(cluster.scratch().join("prometheus.json"), config.to_string())?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = Command::new(program("prometheus")?);
        command
            .current_dir(cluster.scratch())
            .args(["--config.file=prometheus.json", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address={address}"));
        let mut process = cluster.spawn("prometheus", command)?;
        wait_until("Prometheus", || {
            process.ensure_running().map(|()| http_get(&address, "/-/ready").is_ok_and(|(code, _)| code == 200))
        })?;
        Ok(Self { address, _process: process })
    }

    /// Runs an instant query, and returns its series.
    pub fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
        let (code, body) = http_get(&self.address, &format!("/api/v1/query?{query}"))?;
        ensure!(code == 200, "{expression}: {body}");
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&body)?["data"]["result"].take())?)
    }
}
