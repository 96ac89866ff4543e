//! An installed Helm chart, whose Deployments run as local processes.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_api::kueue::conversion;
use http::Method;
use serde_json::{Value, json};

use crate::client::{Client, text};
use crate::objects::{QUEUE_LABEL, with};
use crate::proxy::{Faults, Proxy};
use crate::replica::Replica;
use crate::service::{Service, point_at};
use crate::{Cluster, container, objects, program, wait_until, workspace};

pub struct Release<'a> {
    pub cluster: &'a Cluster,
    /// The namespace, which is also the name of the release.
    pub namespace: String,
    /// The chart's Deployments, which the API server has validated but not stored.
    pub deployments: Vec<Value>,
    /// The simulated Service in front of the webhook, if the chart has one.
    service: Option<Service>,
}

impl<'a> Release<'a> {
    /// Renders the chart's objects, with `--set` for each of `values`.
    pub fn render(namespace: &str, values: &[&str]) -> Result<Vec<Value>> {
        Self::render_with(namespace, &values.iter().flat_map(|value| ["--set", value]).collect::<Vec<_>>())
    }

    pub fn render_with(namespace: &str, flags: &[&str]) -> Result<Vec<Value>> {
        let mut helm = Command::new(program("helm")?);
        helm.args(["template", namespace, "--namespace", namespace]).arg(workspace().join("deploy/chart"));
        let output = helm.args(flags).output()?;
        ensure!(output.status.success(), "helm template failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_saphyr::from_multiple(std::str::from_utf8(&output.stdout)?)?)
    }

    /// Creates `namespace` and installs the chart there, without the webhook, which would affect the whole cluster.
    pub fn install(cluster: &'a Cluster, namespace: &str) -> Result<Self> {
        Self::install_with(cluster, namespace, &["quota.webhook.enabled=false", "job.enabled=true"])
    }

    pub fn install_with(cluster: &'a Cluster, namespace: &str, values: &[&str]) -> Result<Self> {
        cluster.admin.create(&objects::namespace(namespace))?;
        let no_crds = ["crds.berth=false", "crds.kueue=false", "crds.volcano=false", "aggregateRoles=false"];
        let mut objects = Self::render(namespace, &[&no_crds, values].concat())?;
        let service = objects.iter().any(|it| it["webhooks"].is_array()).then(Service::start).transpose()?;
        for object in &mut objects {
            cluster.admin.dry_run_create(object)?;
            if object["kind"] != "Deployment" && object["kind"] != "Service" {
                if let Some(service) = &service {
                    point_at(service.origin(), object);
                }
                cluster.admin.create(object)?;
            }
        }
        objects.retain(|object| object["kind"] == "Deployment");
        Ok(Self { cluster, namespace: namespace.to_owned(), deployments: objects, service })
    }

    /// Points the CRDs' conversion webhook at this release, instead of the Service that they name.
    pub fn serve_conversion(&self) -> Result<()> {
        let mut client_config = self.service.as_ref().context("there is no webhook")?.client_config(conversion::PATH);
        (client_config["service"], client_config["caBundle"]) = (Value::Null, Value::Null);
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
        for kind in conversion::KINDS {
            let definition = self.cluster.admin.handle(&objects::definition(&kind.definition_name()));
            definition.patch(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}))?;
        }
        Ok(())
    }

    /// Waits until both the mutating and the validating webhook answer the API server.
    pub fn await_webhook(&self, namespace: &str) -> Result<()> {
        let label = json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}});
        let job = with(objects::job(namespace, "probe", "1", "ready"), label.clone());
        let pod =
            with(with(objects::pod_template("1", "ready"), objects::named("v1", "Pod", namespace, "probe")), label);
        wait_until("the webhook to answer", || {
            let is_suspended = self.cluster.admin.dry_run_create(&job).is_ok_and(|job| job["spec"]["suspend"] == true);
            let is_reached = |error: anyhow::Error| !error.to_string().contains("failed calling");
            Ok(is_suspended && self.cluster.admin.dry_run_create(&pod).err().is_none_or(is_reached))
        })
    }

    /// Writes the Secrets and ConfigMaps that the pods mount to files, as a kubelet would.
    pub fn sync_volumes(&self) -> Result<()> {
        self.pods().try_for_each(|pod| container::sync_volumes(self.cluster, &self.namespace, pod))
    }

    fn pods(&self) -> impl Iterator<Item = &Value> {
        self.deployments.iter().map(|deployment| &deployment["spec"]["template"]["spec"])
    }

    /// Starts a binary as its Deployment would, with `flags` added, and waits until it is ready.
    pub fn start(&self, binary: &str, flags: &[&str]) -> Result<Replica<'a>> {
        Ok(self.launch(binary, flags, None)?.0)
    }

    pub fn start_behind_proxy(&self, binary: &str, flags: &[&str]) -> Result<(Replica<'a>, Proxy)> {
        self.start_with_faults(binary, flags, Faults::default())
    }

    pub fn start_with_faults(&self, binary: &str, flags: &[&str], faults: Faults) -> Result<(Replica<'a>, Proxy)> {
        let (replica, proxy) = self.launch(binary, flags, Some(faults))?;
        Ok((replica, proxy.context("there is no proxy")?))
    }

    fn launch(&self, binary: &str, flags: &[&str], faults: Option<Faults>) -> Result<(Replica<'a>, Option<Proxy>)> {
        let pod = self
            .pods()
            .find(|pod| pod["containers"][0]["command"][0] == binary)
            .context("the chart does not run it")?;
        let name = format!("{}-{binary}-{:04x}", self.namespace, fastrand::u16(..));

        let account = text(&pod["serviceAccountName"]);
        let mut kubeconfig = self.cluster.account_kubeconfig(&name, &self.namespace, account)?;
        let own = Client::connect(&kubeconfig)?;
        let has_token = pod["automountServiceAccountToken"] != false;
        let credential = if has_token { self.await_rights(&own)? } else { name.clone() };
        let proxy = faults.map(|faults| Proxy::start(own, faults)).transpose()?;
        if let Some(proxy) = &proxy {
            kubeconfig = self.cluster.kubeconfig_for(&name, Some(&proxy.url), &self.namespace, "")?;
        }

        let mut command = container::command(self.cluster, &self.namespace, pod)?;
        command.envs(has_token.then_some(("KUBECONFIG", kubeconfig))).args(flags);
        let process = self.cluster.spawn(&name, command)?;
        Ok((Replica::start(self.cluster, process, credential, self.service.clone())?, proxy))
    }

    /// Waits until the new RoleBinding and ClusterRoleBinding have taken effect. Returns the credential ID of the
    /// client's token.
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
