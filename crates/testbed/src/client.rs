//! A blocking client that speaks plain JSON, so that tests share no wire type with the code they test.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Method, Request, StatusCode, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{runtime, wait_for};

#[derive(Clone)]
pub struct Client(pub(crate) kube::Client);

impl Client {
    pub(crate) fn connect(kubeconfig: &Path) -> Result<Self> {
        runtime()?.block_on(async {
            let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            config.default_retry = false;
            config.disable_compression = true;
            Ok(Self(config.try_into()?))
        })
    }

    /// A client for a webhook at `address`, whose certificate must be signed by one of `authorities`, in PEM.
    pub fn trusting(address: &str, authorities: &str) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        let cluster =
            json!({"server": format!("https://{address}"), "certificate-authority-data": STANDARD.encode(authorities)});
        let kubeconfig = json!({
            "clusters": [{"name": "webhook", "cluster": cluster}],
            "contexts": [{"name": "webhook", "context": {"cluster": "webhook"}}],
            "current-context": "webhook",
        });
        std::fs::write(&file, kubeconfig.to_string())?;
        Self::connect(file.path())
    }

    pub(crate) async fn exchange(&self, method: Method, path: &str, body: &Value) -> Result<(StatusCode, Value)> {
        let content_type = match method {
            Method::PATCH if path.contains("force=true") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        let (head, body) = self.0.send(request.body(body.into())?).await?.into_parts();
        let body = body.collect_bytes().await?;
        Ok((head.status, serde_json::from_slice(&body).unwrap_or_else(|_| json!(String::from_utf8_lossy(&body)))))
    }

    /// Sends a request, and fails unless the server reports success.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let (status, answer) = runtime()?.block_on(self.exchange(method.clone(), path, body))?;
        ensure!(status.is_success(), "{method} {path}: {status}: {}", answer.get("message").unwrap_or(&answer));
        Ok(answer)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &Value::Null)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, body)
    }

    pub fn create(&self, object: &Value) -> Result<Handle> {
        Ok(self.handle(&self.create_and_read(object)?))
    }

    /// Creates an object, and returns it as it was first stored.
    pub fn create_and_read(&self, object: &Value) -> Result<Value> {
        self.post(&format!("{}?fieldValidation=Strict", collection_of(object)), object)
    }

    /// Creates an object with `dryRun=All`, and returns it as it would be stored.
    pub fn dry_run_create(&self, object: &Value) -> Result<Value> {
        self.call(Method::POST, &format!("{}?dryRun=All&fieldValidation=Strict", collection_of(object)), object)
    }

    /// Applies an object server-side, forcing conflicts.
    pub fn apply(&self, manager: &str, object: &Value) -> Result<Value> {
        self.call(Method::PATCH, &format!("{}?fieldManager={manager}&force=true", self.handle(object).path), object)
    }

    /// A handle to the object with the API version, kind, namespace and name of `like`, whether or not it exists.
    pub fn handle(&self, like: &Value) -> Handle {
        Handle { client: self.clone(), path: format!("{}/{}", collection_of(like), text(&like["metadata"]["name"])) }
    }

    /// The latest resourceVersion of the whole cluster.
    pub fn latest_version(&self) -> Result<u64> {
        let list = wait_for("a list", || Ok(self.call(Method::GET, "/api/v1/nodes", &Value::Null).ok()))?;
        Ok(text(&list["metadata"]["resourceVersion"]).parse()?)
    }

    /// Lists a kind. An empty `namespace` stands for all.
    pub fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut list = self.call(Method::GET, &collection(api_version, kind, namespace), &Value::Null)?;
        let mut items: Vec<Value> = serde_json::from_value(list["items"].take())?;
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (json!(api_version), json!(kind));
        }
        Ok(items)
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn collection_of(object: &Value) -> String {
    collection(text(&object["apiVersion"]), text(&object["kind"]), text(&object["metadata"]["namespace"]))
}

fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{}", plural(kind))
}

pub(crate) fn plural(kind: &str) -> String {
    match kind.to_lowercase() {
        kind if kind.ends_with('s') => kind + "es",
        kind if kind.ends_with('y') => format!("{}ies", kind.trim_end_matches('y')),
        kind => kind + "s",
    }
}

/// A handle to one object, by name.
#[derive(Clone)]
pub struct Handle {
    client: Client,
    path: String,
}

impl Handle {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn find(&self) -> Result<Option<Value>> {
        let (status, answer) = runtime()?.block_on(self.client.exchange(Method::GET, &self.path, &Value::Null))?;
        ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "GET {}: {status}: {answer}", self.path);
        Ok(status.is_success().then_some(answer))
    }

    pub fn get(&self) -> Result<Value> {
        self.find()?.with_context(|| format!("{} does not exist", self.path))
    }

    pub fn patch(&self, patch: Value) -> Result<Value> {
        self.client.call(Method::PATCH, &self.path, &patch)
    }

    pub fn patch_status(&self, status: Value) -> Result<Value> {
        self.client.call(Method::PATCH, &format!("{}/status", self.path), &json!({"status": status}))
    }

    /// Patches the status, on condition that the object is still at the given version.
    pub fn patch_status_of(&self, version: &Value, status: Value) -> Result<Value> {
        let patch = json!({"metadata": {"resourceVersion": version["metadata"]["resourceVersion"]}, "status": status});
        self.client.call(Method::PATCH, &format!("{}/status", self.path), &patch)
    }

    /// Applies the status server-side and with force, as another controller would.
    pub fn apply_status(&self, manager: &str, status: Value) -> Result<Value> {
        let stored = self.get()?;
        let body = json!({"apiVersion": stored["apiVersion"], "kind": stored["kind"], "status": status});
        self.client.call(Method::PATCH, &format!("{}/status?fieldManager={manager}&force=true", self.path), &body)
    }

    pub fn delete(&self) -> Result<()> {
        self.client.call(Method::DELETE, &self.path, &json!({"propagationPolicy": "Background"})).map(drop)
    }

    pub fn delete_in_foreground(&self) -> Result<()> {
        self.client.call(Method::DELETE, &self.path, &json!({"propagationPolicy": "Foreground"})).map(drop)
    }

    /// Waits for the object to exist and satisfy `holds`, and returns it.
    pub fn wait(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{}: {what}", self.path), || Ok(self.find()?.filter(&holds))).with_context(|| self.describe())
    }

    pub fn wait_gone(&self) -> Result<()> {
        crate::wait_until(&format!("{} to go", self.path), || Ok(self.find()?.is_none()))
            .with_context(|| self.describe())
    }

    /// Waits for an Event about the object with this name, and returns it.
    pub fn wait_event(&self, reason: &str) -> Result<Value> {
        wait_for(&format!("an Event {reason} on {}", self.path), || Ok(self.events(reason)?.pop()))
    }

    pub fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let namespace = self.path.split_once("/namespaces/").and_then(|(_, rest)| rest.split('/').next());
        let mut events = self.client.list("v1", "Event", namespace.unwrap_or("default"))?;
        events.retain(|event| event["reason"] == reason && event["involvedObject"]["name"] == self.name());
        events.retain(|event| event["involvedObject"]["namespace"].as_str() == namespace);
        Ok(events)
    }

    fn describe(&self) -> String {
        let mut object = self.get().unwrap_or_default();
        object["metadata"]["managedFields"].take();
        format!("it is now {object}")
    }
}
