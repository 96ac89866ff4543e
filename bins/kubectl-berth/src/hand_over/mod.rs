//! Moves a cluster from Kueue to berth-quota, and back.
//!
//! Each step saves what it replaces in an annotation, in the same write, and is skipped if it is already done. So a run
//! can be repeated or reversed from wherever it stopped. A preflight goes through all steps first, so that none is
//! taken if a later one is bound to fail.

mod compatibility;
mod configurations;
mod patches;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_api::cluster::{
    ADMISSION_POLICY, ADMISSION_POLICY_BINDING, API_SERVICE, DEFINITION, DEPLOYMENT, MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
};
use berth_api::kueue::{WORKLOAD, conversion, visibility};
use berth_api::meta::Key;
use berth_runtime::Client;
use serde_json::{Value, json};

use self::configurations::Differences;
use self::steps::ClusterObject;
use crate::screen::print_line;

const BERTH: &str = "app.kubernetes.io/name=berth-quota";
const KUEUE: &str = "app.kubernetes.io/name=kueue,app.kubernetes.io/component=controller";
const UNCHANGED: &str = "nothing was changed";

#[derive(clap::Args)]
pub(crate) struct HandOverOptions {
    /// Print the steps, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// How long to wait for each Deployment to start or stop
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = berth_runtime::parse_duration)]
    timeout: Duration,
}

/// One run of `take-over` or `hand-back`.
pub(crate) struct HandOver {
    client: Client,
    mode: Mode,
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Real,
    /// Prints each step instead of taking it.
    DryRun,
    /// Works out each step without printing it, and asks the API server whether the user may take it.
    Preflight,
}

/// The Deployments and webhook configurations of berth-quota, or of Kueue.
struct Installation {
    deployments: Vec<ClusterObject>,
    webhooks: Vec<ClusterObject>,
}

impl Installation {
    /// Whether an APIService points at a Service that is named after one of its Deployments, as berth's are.
    fn serves(&self, api_service: &ClusterObject) -> bool {
        let service = &api_service.object["spec"]["service"];
        self.deployments.iter().any(|it| service["namespace"] == *it.key.namespace && service["name"] == *it.key.name)
    }
}

impl HandOver {
    pub(crate) async fn take_over(&self, force: bool) -> Result<()> {
        let could_check = self.check(force).await.context(UNCHANGED)?;
        if let Some(preflight) = self.preflight() {
            preflight.move_to_berth().await.context(UNCHANGED)?;
        }
        self.move_to_berth().await?;
        if self.is_dry_run() {
            return Ok(());
        }
        for kind in compatibility::converted_kinds_in_use() {
            let list = async || Ok(Some(self.client.list::<serde::de::IgnoredAny>(kind, "").await?.len()));
            let count = self.wait_for(&format!("reading {}", kind.plural), list).await?;
            print_line(&format!("{} can be read: {count}", kind.plural));
        }
        if !could_check {
            let settings =
                configurations::of_berth(&self.client, &self.installations().await?.0.deployments).await?.settings;
            compatibility::unsupported_uses(&self.client, &settings)
                .await?
                .iter()
                .for_each(|difference| print_line(&format!("warning: {difference}")));
        }
        print_line(
            "berth-quota will start admitting once Kueue's Lease is free. `kubectl berth hand-back` undoes all this.",
        );
        Ok(())
    }

    pub(crate) async fn hand_back(&self) -> Result<()> {
        // These only warn, since going back must be possible while berth-quota is down.
        let warnings = compatibility::hand_back_warnings(&self.client).await;
        for warning in warnings.unwrap_or_else(|error| vec![format!("running jobs cannot be checked: {error:#}")]) {
            print_line(&format!("warning: {warning}"));
        }
        if let Some(preflight) = self.preflight() {
            preflight.move_to_kueue().await.context(UNCHANGED)?;
        }
        self.move_to_kueue().await?;
        if !self.is_dry_run() {
            print_line("Kueue runs the queues again. berth-quota may now be uninstalled.");
        }
        Ok(())
    }

    async fn move_to_berth(&self) -> Result<()> {
        let (berth, kueue) = self.installations().await?;
        let definitions = self.kueue_definitions().await?;

        self.edit_all(&kueue.webhooks, "exempt berth's pods from", patches::exempt_berth).await?;
        self.protect_crds(&definitions).await?;
        self.start(&berth).await?;
        // The preflight has not started berth-quota, so its webhook may have no certificate yet.
        let client_config =
            if self.is_preflight() { json!({"url": ""}) } else { conversion_client(&self.installations().await?.0)? };
        // berth's webhook is already on, so new jobs can be created and are suspended throughout.
        self.edit_all(&kueue.webhooks, "turn off", patches::disable_webhooks).await?;
        self.remove_visibility_api(&berth).await?;
        // Kueue is stopped before conversion is redirected, because it keeps writing its own certificate into the CRDs.
        self.stop(&kueue).await?;
        let converted = definitions.iter().filter(|it| patches::is_converted(&it.object));
        self.edit_all(converted, "use berth's conversion webhook for", |it| {
            patches::redirect_conversion(it, &client_config)
        })
        .await
    }

    async fn move_to_kueue(&self) -> Result<()> {
        let (berth, kueue) = self.installations().await?;
        ensure!(!kueue.deployments.is_empty(), "no Deployment has the labels {KUEUE}; install Kueue first");
        let definitions = self.kueue_definitions().await?;

        let namespaces: Vec<_> = kueue.deployments.iter().map(|it| it.key.namespace.as_str()).collect();
        self.edit_all(&berth.webhooks, "exempt Kueue's pods from", |it| patches::exempt_kueue(it, &namespaces)).await?;
        // berth-quota is stopped first, so that the two never admit at once. Its webhook fails closed until Kueue's is
        // back.
        self.stop(&berth).await?;
        // berth-quota deletes its APIServices as it stops, but not if it has crashed. They would break discovery, and keep
        // Kueue's out.
        for service in self.find(API_SERVICE, "").await?.iter().filter(|it| berth.serves(it)) {
            self.delete(API_SERVICE, &service.key).await?;
        }
        self.edit_all(&definitions, "use Kueue's conversion webhook for", patches::restore_conversion).await?;
        self.start(&kueue).await?;
        self.edit_all(&berth.webhooks, "turn off", patches::disable_webhooks).await?;
        self.restore_visibility_api().await?;
        for kind in [ADMISSION_POLICY_BINDING, ADMISSION_POLICY] {
            self.delete(kind, &Key::new("", patches::CRD_PROTECTION_NAME)).await?;
        }
        Ok(())
    }

    /// The installations of berth-quota and of Kueue, in that order.
    async fn installations(&self) -> Result<(Installation, Installation)> {
        let (mut own, mut kueues) = (Vec::new(), Vec::new());
        for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS] {
            own.extend(self.find(kind, BERTH).await?);
            kueues.extend(
                self.find(kind, "").await?.into_iter().filter(|it| patches::is_kueue_webhook_configuration(&it.object)),
            );
        }
        Ok((
            Installation { deployments: self.find(DEPLOYMENT, BERTH).await?, webhooks: own },
            Installation { deployments: self.find(DEPLOYMENT, KUEUE).await?, webhooks: kueues },
        ))
    }

    async fn kueue_definitions(&self) -> Result<Vec<ClusterObject>> {
        let mut definitions = self.find(DEFINITION, "").await?;
        definitions.retain(|it| it.object["spec"]["group"] == WORKLOAD.group());
        ensure!(!definitions.is_empty(), "this cluster has none of Kueue's CRDs");
        Ok(definitions)
    }

    /// Fails if berth-quota would behave differently from Kueue, unless `force` is set. Returns whether Kueue's objects
    /// could be checked, which is false only with `force`.
    async fn check(&self, force: bool) -> Result<bool> {
        let (berth, kueue) = self.installations().await?;
        compatibility::require_version(&self.kueue_definitions().await?)?;
        mutating_webhook(&berth)?;
        let own = configurations::of_berth(&self.client, &berth.deployments).await?;
        let Differences { of_gates, remarks } = configurations::compare(&self.client, &own, &kueue.deployments)
            .await
            .unwrap_or_else(|error| Differences { of_gates: vec![format!("{error:#}")], remarks: Vec::new() });
        remarks.iter().for_each(|remark| print_line(&format!("note: {remark}")));
        let of_objects = match compatibility::unsupported_uses(&self.client, &own.settings).await {
            Ok(differences) => Some(differences),
            Err(error) if force => {
                print_line(&format!(
                    "warning: Kueue's objects cannot be read yet, and will be checked after the take-over: {error:#}"
                ));
                None
            }
            Err(error) => {
                return Err(
                    error.context("Kueue's objects cannot be checked (if Kueue is down, --force checks them last)")
                );
            }
        };
        let differences: Vec<_> = of_gates.iter().chain(of_objects.iter().flatten()).collect();
        differences.iter().for_each(|difference| print_line(&format!("warning: {difference}")));
        ensure!(differences.is_empty() || force, "see the warnings above; use --force to continue anyway");
        Ok(of_objects.is_some())
    }

    /// Keeps Kueue's CRDs from being deleted, which would delete their objects. The annotation is not enough, because
    /// `helm uninstall` reads it only from the chart, so an admission policy is added too.
    async fn protect_crds(&self, definitions: &[ClusterObject]) -> Result<()> {
        self.edit_all(definitions, "set helm.sh/resource-policy=keep on", patches::annotate_to_keep).await?;
        let [policy, binding] = patches::crd_protection();
        self.create(ADMISSION_POLICY, &policy).await?;
        self.create(ADMISSION_POLICY_BINDING, &binding).await
    }

    async fn start(&self, installation: &Installation) -> Result<()> {
        self.edit_all(&installation.deployments, "start", patches::start).await?;
        self.wait_until_all(&installation.deployments, "be available", patches::is_available).await?;
        self.edit_all(&installation.webhooks, "turn on", patches::enable_webhooks).await
    }

    async fn stop(&self, installation: &Installation) -> Result<()> {
        self.edit_all(&installation.deployments, "stop", patches::stop).await?;
        self.wait_until_all(&installation.deployments, "have no pods", patches::is_stopped).await
    }

    /// Deletes the APIServices of Kueue's visibility API, after saving them. An aggregated API that nobody serves
    /// breaks discovery, and with it the deletion of namespaces. berth-quota registers its own once Kueue has stopped.
    async fn remove_visibility_api(&self, berth: &Installation) -> Result<()> {
        let mut services = self.visibility_services().await?;
        services.retain(|it| !berth.serves(it));
        let objects: Vec<_> = services.iter().map(|it| &it.object).collect();
        let save = |definition: &Value| patches::save_api_services(definition, &objects);
        self.edit(DEFINITION, &workload_definition(), "save the visibility APIServices on", save).await?;
        for service in &services {
            self.delete(API_SERVICE, &service.key).await?;
        }
        Ok(())
    }

    async fn visibility_services(&self) -> Result<Vec<ClusterObject>> {
        let mut services = self.find(API_SERVICE, "").await?;
        services.retain(|it| it.object["spec"]["group"] == visibility::GROUP);
        Ok(services)
    }

    async fn restore_visibility_api(&self) -> Result<()> {
        let definition = self.client.get(DEFINITION, &workload_definition()).await?.unwrap_or_default();
        for service in patches::saved_api_services(&definition)? {
            self.create(API_SERVICE, &service).await?;
        }
        self.edit(
            DEFINITION,
            &workload_definition(),
            "clear the saved APIServices on",
            patches::clear_saved_api_services,
        )
        .await
    }
}

fn workload_definition() -> Key {
    Key::new("", &WORKLOAD.definition_name())
}

/// berth-quota's MutatingWebhookConfiguration, if it is installed.
fn mutating_webhook(berth: &Installation) -> Result<Option<&ClusterObject>> {
    let mut mutating = berth.webhooks.iter().filter(|it| it.kind == MUTATING_WEBHOOKS);
    match (mutating.next(), mutating.next()) {
        (Some(one), Some(other)) => bail!("berth-quota is installed twice, as {} and {}", one.key, other.key),
        (found, _) => Ok(found),
    }
}

/// The `clientConfig` by which a CRD reaches berth-quota's conversion webhook.
fn conversion_client(berth: &Installation) -> Result<Value> {
    let found = mutating_webhook(berth)?
        .context("berth-quota's webhook is not installed; install the chart, and run this again")?;
    let config = &found.object["webhooks"][0]["clientConfig"];
    ensure!(config["caBundle"].is_string(), "berth-quota's webhook has no certificate yet; wait until it is ready");
    let mut config = config.clone();
    match config["url"].as_str().and_then(|url| url.rsplit_once('/')) {
        Some((origin, _)) => config["url"] = json!(format!("{origin}{}", conversion::PATH)),
        None => config["service"]["path"] = json!(conversion::PATH),
    }
    Ok(config)
}
