//! The API server's audit log, which shows the requests that the controllers made.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Cluster;
use crate::client::text;

/// One answered request.
#[derive(Clone, Debug)]
pub struct AuditedRequest {
    pub verb: String,
    /// The resource, such as `jobs` or `workloads/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    /// The request body, if this is a write.
    pub body: Value,
    pub code: u64,
}

impl AuditedRequest {
    /// Whether this is a write to anything but a Lease.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && self.resource != "leases"
    }
}

/// Writes the audit policy, and returns the API server's flags for it.
pub(crate) fn configure(scratch: &Path) -> Result<[&'static str; 2]> {
    let accounts = ["system:serviceaccounts"];
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Request", "userGroups": accounts}],
    });
    fs::write(scratch.join("audit-policy.json"), policy.to_string())?;
    Ok(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"])
}

impl Cluster {
    /// The requests made with the token whose credential ID this is.
    pub(crate) fn audited(&self, credential: &str) -> Result<Vec<AuditedRequest>> {
        let log = fs::read_to_string(self.scratch().join("audit.log"))?;
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let read = |line| {
            let mut entry: Value = serde_json::from_str(line)?;
            let body = entry["requestObject"].take();
            let target = |field: &str| text(&entry["objectRef"][field]).to_owned();
            Ok(AuditedRequest {
                verb: text(&entry["verb"]).to_owned(),
                resource: format!("{}/{}", target("resource"), target("subresource")).trim_end_matches('/').to_owned(),
                namespace: target("namespace"),
                name: target("name"),
                uri: text(&entry["requestURI"]).to_owned(),
                body,
                code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
            })
        };
        whole_lines.filter(|line| line.contains(credential)).map(read).collect()
    }
}
