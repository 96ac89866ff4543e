//! One running controller, as seen from outside.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};

use crate::service::{Endpoint, Service};
use crate::{AuditedRequest, Cluster, Process, wait_for, wait_until};

pub struct Replica<'a> {
    pub process: Process,
    cluster: &'a Cluster,
    address: String,
    credential: String,
    service: Option<Service>,
    endpoint: Option<Endpoint>,
}

impl<'a> Replica<'a> {
    /// Waits until the process is ready, and adds it to `service` if it serves a webhook.
    pub(crate) fn start(
        cluster: &'a Cluster,
        process: Process,
        credential: String,
        service: Option<Service>,
    ) -> Result<Self> {
        let mut replica = Self { process, cluster, address: String::new(), credential, service, endpoint: None };
        replica.await_ready().map(|()| replica)
    }

    fn await_ready(&mut self) -> Result<()> {
        self.address = self.process.await_logged("address")?;
        wait_until("the replica to be ready", || Ok(self.get("/readyz")?.0 == 200))?;
        let webhook = self.process.logged("webhook")?;
        self.endpoint = self.service.as_ref().zip(webhook).map(|(service, it)| service.add(it));
        Ok(())
    }

    /// Kills the replica and starts it again. Like a kubelet, it keeps restarting it while it cannot reach the API
    /// server.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.endpoint = None;
        wait_until("the replica to reach the API server", || {
            self.process.restart()?;
            match self.await_ready() {
                Err(_) if self.process.log()?.contains("the API server at ") => Ok(false),
                other => other.map(|()| true),
            }
        })
    }

    pub fn metrics_address(&self) -> &str {
        &self.address
    }

    pub fn webhook_address(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|endpoint| &*endpoint.address)
    }

    /// Gets a path from the metrics server, and returns the status code and body.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        http_get(&self.address, path)
    }

    /// The sum of the series of a metric whose labels include `labels`, each written as `name="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let (_, page) = self.get("/metrics")?;
        let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let matching = series.filter(|(found, _)| {
            (found.is_empty() || found.starts_with('{')) && labels.iter().all(|label| found.contains(label))
        });
        matching.map(|(_, value)| Ok(value.parse::<f64>()?)).sum()
    }

    pub fn wait_metric(&self, name: &str, labels: &[&str], at_least: f64) -> Result<()> {
        wait_until(&format!("{name}{labels:?} to reach {at_least}"), || Ok(self.metric(name, labels)? >= at_least))
    }

    pub fn leads(&self) -> Result<bool> {
        Ok(self.metric("berth_leader", &[])? == 1.0)
    }

    /// Every request of this replica that the API server has answered.
    pub fn requests(&self) -> Result<Vec<AuditedRequest>> {
        let mut requests = self.cluster.audited(&self.credential)?;
        // Leave out the testbed's own requests, made with the token before the replica had it.
        requests.retain(|request| !request.resource.starts_with("selfsubject"));
        Ok(requests)
    }

    pub fn writes(&self) -> Result<Vec<AuditedRequest>> {
        Ok(self.requests()?.into_iter().filter(AuditedRequest::is_write).collect())
    }

    pub fn wait_request(&self, what: &str, matches: impl Fn(&AuditedRequest) -> bool) -> Result<AuditedRequest> {
        wait_for(what, || Ok(self.requests()?.into_iter().find(&matches)))
    }
}

/// Makes a plain HTTP GET request, and returns the status code and body.
pub fn http_get(address: &str, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no end of headers")?;
    Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.to_owned()))
}
