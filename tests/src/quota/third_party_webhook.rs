//! An admission webhook that is not berth's, such as a policy engine's. It gives every request the same answer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::objects::{named, with};
use berth_testbed::{Client, Handle};
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Has the API server call a mutating webhook for the requests in `namespace` that match `rule`. Returns its
/// configuration, whose `name` decides its place among the others.
pub(crate) fn install(admin: &Client, name: &str, namespace: &str, rule: Value, response: Value) -> Result<Handle> {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let tls =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions()?;
    let tls = Arc::new(tls.with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key)?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let webhook = json!({
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}", listener.local_addr()?), "caBundle": STANDARD.encode(issued.cert.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [with(json!({"apiVersions": ["*"]}), rule)],
    });
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, response) = (tls.clone(), response.clone());
            std::thread::spawn(move || answer(stream, tls, response));
        }
    });
    let configuration = named("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "", name);
    admin.create(&with(configuration, json!({"webhooks": [webhook]})))
}

fn answer(stream: TcpStream, tls: Arc<ServerConfig>, mut response: Value) -> Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, stream));
    let mut length = 0;
    for line in stream.by_ref().lines() {
        match line?.to_lowercase().as_str() {
            "" => break,
            header => length = header.strip_prefix("content-length: ").map_or(Ok(length), str::parse)?,
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;
    response["uid"] = review["request"]["uid"].clone();
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    Ok(stream.get_mut().flush()?)
}
