//! `--metrics-secure`: TLS on the metrics port, and the review of scrapers' tokens by a real API server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use berth_testbed::objects::{named, with};
use berth_testbed::{Client, Process, built, http_get, wait_until};
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::command_line::refusal;
use crate::{Scope, assert_refused};

/// An HTTPS client that trusts one certificate.
struct Scraper {
    address: String,
    trusted: CertificateDer<'static>,
}

impl Scraper {
    fn get(&self, path: &str, token: Option<&str>) -> Result<(u16, String)> {
        let mut roots = RootCertStore::empty();
        roots.add(self.trusted.clone())?;
        #[expect(deprecated, reason = "ring is the provider that the workspace links")]
        let config = ClientConfig::builder_with_provider(ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let connection = ClientConnection::new(config.into(), "localhost".try_into()?)?;
        let mut stream = StreamOwned::new(connection, TcpStream::connect(&self.address)?);
        let header = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no end of headers")?;
        Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.to_owned()))
    }

    fn wait_answer(&self, token: Option<&str>, code: u16, words: &str) -> Result<()> {
        wait_until(&format!("{code} with {words:?}"), || {
            let answer = self.get("/metrics", token)?;
            Ok(answer.0 == code && answer.1.contains(words))
        })
    }
}

fn write_certificate(directory: &Path) -> Result<CertificateDer<'static>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    std::fs::write(directory.join("tls.crt"), made.cert.pem())?;
    std::fs::write(directory.join("tls.key"), made.signing_key.serialize_pem())?;
    Ok(made.cert.der().clone())
}

/// Creates a ServiceAccount, and returns a token of it.
fn account(scope: &Scope, name: &str) -> Result<String> {
    scope.admin.create(&named("v1", "ServiceAccount", scope.name, name))?;
    let path = format!("/api/v1/namespaces/{}/serviceaccounts/{name}/token", scope.name);
    Ok(scope.admin.post(&path, &json!({"spec": {}}))?["status"]["token"].as_str().context("no token")?.to_owned())
}

fn grant(admin: &Client, namespace: &str, account: &str, rule: Value) -> Result<()> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let (version, name) = (format!("{RBAC}/v1"), format!("test-{namespace}-{account}"));
    let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": account});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}, "subjects": [subject]});
    admin.create(&with(named(&version, "ClusterRole", "", &name), json!({"rules": [rule]})))?;
    admin.create(&with(named(&version, "ClusterRoleBinding", "", &name), binding)).map(drop)
}

/// Starts berth-ttl with `--metrics-secure`. Returns the process and the address of its metrics.
fn start(scope: &Scope, kubeconfig: &Path, name: &str, flags: &[&str]) -> Result<(Process, String)> {
    let mut command = Command::new(built("berth-ttl")?);
    command.env("KUBECONFIG", kubeconfig).args([&scope.flag, "--metrics-bind-address=127.0.0.1:0", "--metrics-secure"]);
    command.args(flags);
    let mut process = scope.release.cluster.spawn(&format!("{}-{name}", scope.name), command)?;
    let address = process.await_logged("address")?;
    Ok((process, address))
}

#[test]
fn only_a_token_whose_user_may_get_the_metrics_reads_them() -> Result<()> {
    let scope = Scope::new("secure-metrics")?;
    let cluster = scope.release.cluster;
    let mut pods = scope.release.deployments.iter().map(|it| &it["spec"]["template"]["spec"]);
    let pod = pods.find(|pod| pod["containers"][0]["command"][0] == "berth-ttl").context("no berth-ttl")?;
    let controller = pod["serviceAccountName"].as_str().context("no ServiceAccount")?;
    let kubeconfig = cluster.account_kubeconfig(scope.name, scope.name, controller)?;
    let (prometheus, tenant) = (account(&scope, "prometheus")?, account(&scope, "tenant")?);
    grant(scope.admin, scope.name, "prometheus", json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}))?;

    let directory = tempfile::tempdir()?;
    let trusted = write_certificate(directory.path())?;
    let flag = format!("--metrics-cert-dir={}", directory.path().display());
    let (leader, address) = start(&scope, &kubeconfig, "leader", &[&flag, "--log-level=trace"])?;
    let mut scraper = Scraper { address, trusted };
    wait_until("readiness", || Ok(scraper.get("/readyz", None)?.0 == 200))?;
    assert_eq!(scraper.get("/healthz", None)?, (200, "ok\n".into()));
    assert!(http_get(&scraper.address, "/healthz").is_err());
    assert_eq!(scraper.get("/metrics", None)?, (401, "/metrics needs a bearer token\n".into()));
    scraper.wait_answer(Some(&prometheus), 503, "may not create tokenreviews")?;

    let groups = ["authentication.k8s.io", "authorization.k8s.io"];
    let rule = json!({"apiGroups": groups, "resources": ["tokenreviews", "subjectaccessreviews"], "verbs": ["create"]});
    grant(scope.admin, scope.name, controller, rule)?;
    scraper.wait_answer(Some(&prometheus), 200, "berth_leader 1")?;
    scraper.wait_answer(Some(&tenant), 403, "secure-metrics:tenant\" may not get")?;
    scraper.wait_answer(Some("wrong-token"), 401, "does not accept the token")?;

    wait_until("bad tokens to be throttled", || {
        let ask = || scraper.get("/metrics", Some(&format!("wrong-token-{}", fastrand::u64(..))));
        let answers = std::iter::repeat_with(ask).take(20).collect::<Result<Vec<_>>>()?;
        Ok(answers.iter().any(|(code, line)| *code == 503 && line.contains("too many")))
    })?;
    let (code, page) = scraper.get("/metrics", Some(&prometheus))?;
    assert!(code == 200 && page.contains(r#"berth_metrics_token_reviews_total{result="failed"}"#), "{page}");
    // Reviews are not counted as writes, so the only object created is the Lease.
    assert!(page.lines().any(|line| line == r#"berth_api_requests_total{code="201",verb="create"} 1"#), "{page}");

    scraper.trusted = write_certificate(directory.path())?;
    wait_until("the new certificate", || Ok(scraper.get("/healthz", None).is_ok()))?;
    let log = leader.log()?;
    assert!([&prometheus, &tenant, "wrong-token"].iter().all(|token| !log.contains(token)));

    let (_standby, address) = start(&scope, &kubeconfig, "self-signed", &[])?;
    let server = format!("--server=https://{address}");
    let scrape = |token| {
        cluster.run("kubectl", &["get", "--raw=/metrics", &server, "--insecure-skip-tls-verify", "--token", token])
    };
    assert!(scrape(&prometheus)?.contains("berth_leader 0"));
    assert_refused(scrape(&tenant), "may not get");

    let variables = [("KUBECONFIG", &*kubeconfig.to_string_lossy())];
    for (flag, words) in [("--metrics-review-in-cluster", "needs a pod"), ("--metrics-cert-dir=/none", "tls.crt")] {
        assert!(refusal("berth-ttl", &["--metrics-secure", flag], &variables)?.contains(words));
    }
    Ok(())
}
