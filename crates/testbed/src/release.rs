//! The Helm chart, installed. Its Deployments are played by local processes.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::client::{Client, collection_of, text};
use crate::proxy::Proxy;
use crate::replica::Replica;
use crate::{Cluster, built, objects, program, wait_until, workspace};

pub struct Release<'a> {
    pub cluster: &'a Cluster,
    /// Also the name of the release.
    pub namespace: String,
    deployments: Vec<Value>,
}

impl<'a> Release<'a> {
    /// The chart's objects, with `--set` for each of `values`.
    pub fn render(namespace: &str, values: &[&str]) -> Result<Vec<Value>> {
        let mut helm = Command::new(program("helm")?);
        helm.args(["template", namespace, "--namespace", namespace]).arg(workspace().join("deploy/chart"));
        let output = helm.args(values.iter().flat_map(|value| ["--set", value])).output()?;
        ensure!(output.status.success(), "helm template failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_saphyr::from_multiple(std::str::from_utf8(&output.stdout)?)?)
    }

    /// Creates `namespace` and installs the chart there.
    pub fn install(cluster: &'a Cluster, namespace: &str) -> Result<Self> {
        cluster.admin.create(&objects::namespace(namespace))?;
        let (deployments, rest): (Vec<_>, _) =
            Self::render(namespace, &[])?.into_iter().partition(|object| object["kind"] == "Deployment");
        for object in &rest {
            cluster.admin.create(object)?;
        }
        for deployment in &deployments {
            let path = format!("{}?dryRun=All&fieldValidation=Strict", collection_of(deployment));
            cluster.admin.call(Method::POST, &path, deployment)?;
        }
        Ok(Self { cluster, namespace: namespace.to_owned(), deployments })
    }

    /// Starts a binary as its Deployment would, with `flags` added, and waits until it is ready.
    pub fn start(&self, binary: &str, flags: &[&str]) -> Result<Replica<'a>> {
        Ok(self.launch(binary, flags, false)?.0)
    }

    pub fn start_behind_proxy(&self, binary: &str, flags: &[&str]) -> Result<(Replica<'a>, Proxy)> {
        let (replica, proxy) = self.launch(binary, flags, true)?;
        Ok((replica, proxy.context("there is no proxy")?))
    }

    fn launch(&self, binary: &str, flags: &[&str], proxied: bool) -> Result<(Replica<'a>, Option<Proxy>)> {
        let mut pods = self.deployments.iter().map(|deployment| &deployment["spec"]["template"]["spec"]);
        let pod = pods.find(|pod| pod["containers"][0]["command"][0] == binary).context("the chart does not run it")?;
        let name = format!("{}-{binary}-{:04x}", self.namespace, fastrand::u16(..));

        let path =
            format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", self.namespace, text(&pod["serviceAccountName"]));
        let granted =
            self.cluster.admin.call(Method::POST, &path, &json!({"spec": {"expirationSeconds": 30 * 86_400}}))?;
        let token = text(&granted["status"]["token"]);
        let mut kubeconfig = self.cluster.kubeconfig_for(&name, None, &self.namespace, token)?;
        let own = Client::connect(&kubeconfig)?;
        let credential = self.await_rights(&own)?;
        let proxy = proxied.then(|| Proxy::start(own)).transpose()?;
        if let Some(proxy) = &proxy {
            kubeconfig = self.cluster.kubeconfig_for(&name, Some(&proxy.url), &self.namespace, "")?;
        }

        let mut command = Command::new(built(binary)?);
        command.env_clear().args(pod["containers"][0]["args"].as_array().into_iter().flatten().map(text));
        command.arg("--metrics-bind-address=127.0.0.1:0").arg("--kubeconfig").arg(kubeconfig).args(flags);
        Ok((Replica::await_ready(self.cluster, self.cluster.spawn(&name, &mut command)?, credential)?, proxy))
    }

    /// Waits until the authorizer has seen both new bindings, and returns the ID of the client's token.
    fn await_rights(&self, own: &Client) -> Result<String> {
        for (group, resource) in [("", "events"), ("coordination.k8s.io", "leases")] {
            let asked = json!({"namespace": self.namespace, "verb": "create", "group": group, "resource": resource});
            let review = json!({"spec": {"resourceAttributes": asked}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?dryRun=All";
            wait_until("RBAC to take effect", || {
                Ok(own.call(Method::POST, path, &review)?["status"]["allowed"] == true)
            })?;
        }
        let review = own.call(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}))?;
        let id = review["status"]["userInfo"]["extra"]["authentication.kubernetes.io/credential-id"][0].as_str();
        Ok(id.context("the token has no ID")?.to_owned())
    }
}
