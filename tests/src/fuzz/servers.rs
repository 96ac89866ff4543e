//! Fuzz tests of the servers of one berth-quota replica with capped resources, which must keep answering.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::{self, KUEUE, KUEUE_V1BETA1, with};
use berth_testbed::{Release, Replica, crds};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{factor, jumble, rounds};
use crate::api_server;

const MAX_BODY: usize = 8 << 20;

struct Target<'a> {
    replica: Replica<'a>,
    tls: Arc<ClientConfig>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Target<'_> {
    fn webhook(&self) -> Result<impl Stream + use<>> {
        let socket = TcpStream::connect(self.replica.webhook_address().context("it serves no webhook")?)?;
        socket.set_nodelay(true)?;
        Ok(StreamOwned::new(ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into()?)?, socket))
    }

    fn post(&self, path: &str, body: &[u8]) -> Result<String> {
        let mut stream = self.webhook()?;
        stream.write_all(&[head(path, body.len()).as_bytes(), body].concat())?;
        Ok(answer(stream))
    }

    fn assert_serves(&self) -> Result<()> {
        let said = self.post("/admit", admission().to_string().as_bytes())?;
        ensure!(said.contains(r#""patchType":"JSONPatch""#), "the webhook says {said:?}");
        ensure!(self.replica.get("/metrics")?.0 == 200, "there are no metrics");
        Ok(())
    }
}

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
}

/// Reads everything until the server closes the connection, cleanly or not.
fn answer(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

fn admission() -> Value {
    let job =
        with(objects::queued_job("default", "a", "1", "ready"), json!({"spec": {"suspend": false, "parallelism": 2}}));
    let kind = json!({"group": "batch", "version": "v1", "kind": "Job"});
    json!({"request": {"uid": "1", "kind": kind, "namespace": "default", "userInfo": {}, "object": job}})
}

fn conversion(objects: Value) -> Value {
    json!({"request": {"uid": "1", "desiredAPIVersion": KUEUE_V1BETA1, "objects": objects}})
}

fn convertible() -> Value {
    let queue = with(
        objects::cluster_queue("a", &[("b", "1")]),
        json!({"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}}}),
    );
    let given = json!({"name": "main", "topologyAssignment": {"levels": ["a"], "slices": [{"domainCount": 1, "podCounts": {"universal": 1}, "valuesPerLevel": [{"universal": "x"}]}]}});
    let workload =
        with(objects::workload("a", "b", "1"), json!({"status": {"admission": {"podSetAssignments": [given]}}}));
    conversion(json!([queue, workload]))
}

/// Replaces one value somewhere inside by one of another type or size.
fn mangle(value: &mut Value, random: &mut Rng) {
    let mut inner: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !inner.is_empty() && random.u8(..12) > 0 {
        // Prefer objects and lists, or little but the review's outer fields would be changed.
        let is_deep = |it: &Value| it.is_object() || it.is_array();
        if inner.iter().any(|it| is_deep(it)) && random.u8(..4) > 0 {
            inner.retain(|it| is_deep(it));
        }
        return mangle(inner.swap_remove(random.usize(..inner.len())), random);
    }
    let text = jumble(random, &["9", "e", "Ei", "-", "{", KUEUE]);
    let choices = [
        json!(null),
        json!(-1),
        json!(i32::MAX),
        json!(u64::MAX),
        json!(1e300),
        json!(text),
        json!([]),
        json!({}),
        json!([value, value]),
    ];
    *value = choices[random.usize(..choices.len())].clone();
}

fn garbled(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..8)).min(bytes.len());
        let filler = jumble(random, &["\r\n", ":", " ", "[", "\"", "\\", "9", "Transfer-Encoding: chunked\r\n"]);
        bytes.splice(start..end, filler.bytes().chain(random.bool().then(|| random.u8(..))));
    }
    bytes
}

#[test]
fn the_webhook_and_the_metrics_server_outlast_bad_huge_and_slow_requests() -> Result<()> {
    let cluster = api_server("fuzz", &crds::under_test()?)?;
    let release = Release::install_with(&cluster, "berth-system", &[])?;
    let replica = release.start("berth-quota", &[])?;
    replica.process.confine(256 << 20, 200 * factor())?;
    let kind = "MutatingWebhookConfiguration";
    let stored = cluster
        .admin
        .handle(&objects::named("admissionregistration.k8s.io/v1", kind, "", "berth-system-quota"))
        .get()?;
    let bundle = STANDARD.decode(stored["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default())?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
    #[expect(deprecated, reason = "ring is what the webhook has")]
    let builder =
        ClientConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions()?;
    let tls = Arc::new(builder.with_root_certificates(roots).with_no_client_auth());
    let mut target = Target { replica, tls };

    for check in [bad_bodies, bad_http, huge, slow, idle] {
        let outcome = check(&target).and_then(|()| target.assert_serves());
        target.replica.process.ensure_running().and(outcome)?;
        ensure!(!target.replica.process.log()?.contains("panicked"), "{}", target.replica.process.log()?);
    }
    Ok(())
}

fn bad_bodies(target: &Target) -> Result<()> {
    for seed in rounds(1500) {
        let random = &mut Rng::with_seed(seed);
        let (path, mut review) = if random.bool() { ("/admit", admission()) } else { ("/convert", convertible()) };
        (0..random.usize(1..4)).for_each(|_| mangle(&mut review, random));
        let body =
            if seed % 4 == 0 { garbled(review.to_string().as_bytes(), random) } else { review.to_string().into() };
        let said = target.post(path, &body)?;
        ensure!(["HTTP/1.1 200", "HTTP/1.1 400"].iter().any(|it| said.starts_with(it)), "{said:?} for {review}");
    }
    Ok(())
}

fn bad_http(target: &Target) -> Result<()> {
    let addresses = [target.replica.metrics_address(), target.replica.webhook_address().unwrap_or_default()];
    for seed in rounds(600) {
        let random = &mut Rng::with_seed(seed);
        let request = garbled(b"GET /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}", random);
        let mut stream = TcpStream::connect(addresses[random.usize(..2)])?;
        // Ignore errors, since the server may close the connection before the request ends.
        let _ = stream.write_all(&request).and_then(|()| stream.shutdown(Shutdown::Write));
        answer(stream);
        let _ = target.webhook()?.write_all(&garbled((head("/admit", 2) + "{}").as_bytes(), random));
    }
    Ok(())
}

fn huge(target: &Target) -> Result<()> {
    let mut stream = target.webhook()?;
    stream.write_all(head("/admit", MAX_BODY + 1).as_bytes())?;
    assert!(answer(stream).starts_with("HTTP/1.1 413"));
    let mut stream = TcpStream::connect(target.replica.metrics_address())?;
    let _ = write!(stream, "GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(MAX_BODY));
    assert!(!answer(stream).contains("berth_leader"));

    // Each of these bodies takes far more memory once parsed than as text.
    let fill = json!(["FILL"]);
    let workload = |patch| conversion(json!([with(objects::workload("a", "b", "1"), patch)]));
    let places = [
        ("/convert", conversion(fill.clone())),
        ("/convert", workload(json!({"spec": {"podSets": fill}}))),
        ("/convert", workload(json!({"status": {"admission": {"podSetAssignments": fill}}}))),
        (
            "/admit",
            with(admission(), json!({"request": {"object": {"spec": {"template": {"spec": {"containers": fill}}}}}})),
        ),
    ];
    for (path, review) in places {
        for item in ["0", "{}", r#"{"":0}"#, "[[[[0]]]]", r#"{"kind":0,"topologyAssignment":{"levels":[]}}"#] {
            for count in [5000, 15_000, (MAX_BODY - 1000) / (item.len() + 1)] {
                let body = review.to_string().replace(r#""FILL""#, &vec![item; count].join(","));
                let said = target.post(path, body.as_bytes())?;
                ensure!(
                    ["HTTP/1.1 200", "HTTP/1.1 400"].iter().any(|it| said.starts_with(it)),
                    "{said:?} for {count} of {item} in {review}"
                );
            }
        }
    }
    let wide = json!({"individual": {"roots": vec!["a"; 5000]}});
    for level in [json!({"universal": "x".repeat(1 << 20)}), json!({"individual": {"prefix": "x".repeat(1 << 20)}})] {
        let given = json!({"topologyAssignment": {"slices": [{"valuesPerLevel": [wide, level]}]}});
        let review = workload(json!({"status": {"admission": {"podSetAssignments": [given]}}}));
        assert!(target.post("/convert", review.to_string().as_bytes())?.contains("more than 200000 values"));
    }
    assert!(target.post("/convert", "[".repeat(MAX_BODY).as_bytes())?.starts_with("HTTP/1.1 400"));
    Ok(())
}

/// Stalls more requests than either server accepts at once. Other requests must be served meanwhile, and each stalled
/// one must be closed.
fn slow(target: &Target) -> Result<()> {
    let mut stalled: Vec<Box<dyn Stream>> = Vec::new();
    for index in 0..560 {
        let mut stream = target.webhook()?;
        stream.write_all((head("/admit", if index % 2 == 0 { MAX_BODY } else { 100 }) + "{").as_bytes())?;
        stalled.push(Box::new(stream));
    }
    for _ in 0..150 {
        let mut stream = TcpStream::connect(target.replica.metrics_address())?;
        stream.write_all(b"GET /met")?;
        stalled.push(Box::new(stream));
    }
    target.assert_serves()?;
    assert!(stalled.into_iter().map(answer).all(|end| end.is_empty() || end.starts_with("HTTP/1.1 408")));
    Ok(())
}

/// Opens more idle connections than the webhook accepts. The oldest must be closed to make room for the newest.
fn idle(target: &Target) -> Result<()> {
    let greeted = |_| target.webhook().and_then(|mut stream| Ok(stream.flush().map(|()| stream)?));
    let mut streams = (0..520).map(greeted).collect::<Result<Vec<_>>>()?;
    let mut ask = |index| {
        let mut stream = streams.swap_remove(index);
        let _ = stream.write_all((head("/admit", 2) + "{}").as_bytes());
        answer(stream)
    };
    assert!(ask(519).starts_with("HTTP/1.1 400"));
    assert_eq!(ask(0), "");
    Ok(())
}
