//! The webhook's TLS, and calls that no API server would make.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::{self, with};
use berth_testbed::{Client, Cluster, Release, Replica, crds, wait_until};
use serde_json::{Value, json};

use super::{api_server, assert_refused, with_webhook};
use crate::command_line::refusal;

const NAME: &str = "berth-system-quota";

fn decoded(field: &Value) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(field.as_str().unwrap_or_default())?)?)
}

/// The `caBundle` of everything that calls the webhook.
fn bundles(cluster: &Cluster) -> Result<Vec<String>> {
    let mut bundles = Vec::new();
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let configuration =
            cluster.admin.handle(&objects::named("admissionregistration.k8s.io/v1", kind, "", NAME)).get()?;
        bundles.extend(
            configuration["webhooks"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| decoded(&it["clientConfig"]["caBundle"])),
        );
    }
    let definition = cluster.admin.handle(&objects::definition("workloads.kueue.x-k8s.io")).get()?;
    bundles.push(decoded(&definition["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]));
    bundles.into_iter().collect()
}

fn caller(replica: &Replica, certificate: &str) -> Result<Client> {
    Client::trusting(replica.webhook_address().context("it serves no webhook")?, certificate)
}

fn serves(replica: &Replica, certificate: &str) -> Result<bool> {
    let review = json!({"request": {"uid": "1", "desiredAPIVersion": objects::KUEUE, "objects": []}});
    Ok(caller(replica, certificate)?.post("/convert", &review).is_ok())
}

#[test]
fn replicas_share_a_certificate_and_trust_its_successor_before_they_serve_it() -> Result<()> {
    let cluster = api_server("rotation", &crds::under_test()?)?;
    let (release, first) = with_webhook(&cluster, &[])?;
    let replicas = [first, release.start("berth-quota", &[])?];
    let secret = cluster.admin.handle(&objects::named("v1", "Secret", &release.namespace, NAME));
    let keyring = || anyhow::Ok(serde_json::from_str::<Value>(&decoded(&secret.get()?["data"]["keyring.json"])?)?);
    let pass = |deadline: &str| {
        let mut aged = keyring()?;
        aged[0][deadline] = json!(1);
        secret.patch(json!({"data": {"keyring.json": STANDARD.encode(aged.to_string())}}))
    };
    let certificate =
        |index: usize| anyhow::Ok(keyring()?[index]["certificate"].as_str().unwrap_or_default().to_owned());
    let await_trust =
        |expected: &str| wait_until("the bundles", || Ok(bundles(&cluster)?.iter().all(|it| it == expected)));

    let old = certificate(0)?;
    pass("renewAt")?;
    wait_until("a successor", || Ok(!certificate(1)?.is_empty()))?;
    let new = certificate(1)?;
    await_trust(&format!("{old}{new}"))?;
    for replica in &replicas {
        assert!(serves(replica, &old)? && !serves(replica, &new)?);
    }
    pass("retireAt")?;
    replicas.iter().try_for_each(|replica| wait_until("the successor to be served", || serves(replica, &new)))?;
    pass("expireAt")?;
    await_trust(&new)?;
    release.await_webhook("default")?;
    assert_eq!(
        release.start("berth-quota", &[])?.writes()?.iter().filter(|it| !it.resource.contains("leases")).count(),
        0
    );

    let caller = caller(&replicas[0], &new)?;
    assert_refused(caller.post("/admit", &json!({"request": 3})), "400 Bad Request: \"this is not a review");
    assert_refused(caller.post("/elsewhere", &json!({})), "404");
    // The connection may be closed before the 413 is read.
    let padded = json!({"request": {"uid": "x".repeat(9 << 20), "desiredAPIVersion": objects::KUEUE, "objects": []}});
    assert!(caller.post("/convert", &padded).is_err() && serves(&replicas[0], &new)?);
    Ok(())
}

#[test]
fn a_mounted_certificate_is_served_and_followed() -> Result<()> {
    let cluster = api_server("mounted", &crds::under_test()?)?;
    let release = Release::install_with(&cluster, "berth-system", &["quota.webhook.certSecret=mine"])?;
    release.serve_conversion()?;
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let (certificate, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
        let files = json!({"data": {"tls.crt": STANDARD.encode(&certificate), "ca.crt": STANDARD.encode(&certificate), "tls.key": STANDARD.encode(key)}});
        cluster.admin.apply("issuer", &with(objects::named("v1", "Secret", &release.namespace, "mine"), files))?;
        release.sync_volumes().map(|()| certificate)
    };
    let old = issue()?;
    let replica = release.start("berth-quota", &[])?;
    release.await_webhook("default")?;
    assert!(serves(&replica, &old)?);

    let new = issue()?;
    wait_until("the new certificate", || {
        Ok(serves(&replica, &new)? && bundles(&cluster)?.iter().all(|it| it.contains(&new)))
    })?;
    release.await_webhook("default")?;

    let empty = tempfile::tempdir()?;
    let directory = format!("--webhook-cert-dir={}", empty.path().display());
    let flags = ["--webhook-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0", &directory];
    let said = refusal("berth-quota", &flags, &[("KUBECONFIG", &cluster.kubeconfig().to_string_lossy())])?;
    assert!(said.contains("cannot read tls.crt"), "{said}");
    Ok(())
}
