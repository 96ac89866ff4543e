//! The HTTPS server for admission and conversion webhooks, which runs on every replica.

mod ca_bundle;
mod certificate_manager;
mod keyring;
mod server;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use berth_api::Name;
use berth_api::meta::Kind;
use berth_core::tls::TlsOptions;
use bytes::Bytes;
use futures::future::BoxFuture;

use self::certificate_manager::{CertificateManager, WatchTasks};
use crate::direct::Client;
use crate::flags::{BindAddress, parse_address, parse_name};
use crate::server::{Readiness, bind};
use crate::setup::Setup;
use crate::tls::CertificateResolver;

#[derive(Clone, Debug, clap::Args)]
pub struct WebhookFlags {
    /// Where to serve the webhook [default: it is not served]
    #[arg(long, value_name = "[HOST]:PORT", value_parser = parse_address)]
    webhook_bind_address: Option<BindAddress>,

    /// Name of the webhook configurations, and of the Secret that stores the webhook's certificate [default: the
    /// program's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name, requires = "webhook_bind_address")]
    webhook_name: Option<Name>,

    /// Directory with a tls.crt and tls.key to serve, and optionally a ca.crt [default: a self-signed certificate]
    #[arg(long, value_name = "DIRECTORY", requires = "webhook_bind_address")]
    webhook_cert_dir: Option<PathBuf>,
}

/// The handler of a webhook's requests.
pub trait Webhook: Send + Sync + 'static {
    /// Answers one request with JSON, or with an error that says what is wrong with its body. `None` if the path is not
    /// served.
    fn answer(&self, path: &str, body: Bytes) -> Option<BoxFuture<'_, Result<String, String>>>;

    /// Keeps up what the webhook configurations of this name must say beyond their `caBundle`. It never ends.
    fn maintain<'a>(&'a self, client: &'a Client, configuration: &'a str) -> BoxFuture<'a, ()>;
}

/// A webhook that has been configured but not yet started.
pub(crate) struct PlannedWebhook {
    /// The name of its configurations and of its Service.
    pub name: String,
    pub resolver: Arc<CertificateResolver>,
    address: BindAddress,
    tls: TlsOptions,
    webhook: Arc<dyn Webhook>,
    certificate_manager: CertificateManager,
    watches: WatchTasks,
    maintenance: BoxFuture<'static, ()>,
}

impl PlannedWebhook {
    /// Prepares the webhook that `flags` ask for, or returns `None` if they give no address.
    pub(crate) fn new<M>(
        setup: &Setup<M>,
        flags: &WebhookFlags,
        converted: &[Kind],
        webhook: impl Webhook,
    ) -> anyhow::Result<Option<Self>> {
        let Some(address) = flags.webhook_bind_address.clone() else { return Ok(None) };
        let name = flags.webhook_name.as_deref().unwrap_or(setup.background_client.program);
        let (certificate_manager, watches) =
            CertificateManager::new(setup, name, converted, flags.webhook_cert_dir.clone())?;
        let (webhook, client, name) = (Arc::new(webhook), setup.background_client.clone(), name.to_owned());
        let (maintainer, configuration) = (webhook.clone(), name.clone());
        let maintenance = Box::pin(async move { maintainer.maintain(&client, &configuration).await });
        let resolver = CertificateResolver::new("the webhook");
        Ok(Some(Self {
            name,
            resolver,
            address,
            tls: setup.tls.clone(),
            webhook,
            certificate_manager,
            watches,
            maintenance,
        }))
    }

    /// Binds the webhook's port, and returns the tasks that serve it.
    pub(crate) async fn start(self, readiness: Arc<Readiness>) -> anyhow::Result<[BoxFuture<'static, ()>; 3]> {
        let Self { resolver, address, tls, webhook, certificate_manager, watches, maintenance, .. } = self;
        let listener = (bind(&address).await)
            .with_context(|| format!("cannot serve the webhook on {}:{}", address.host, address.port))?;
        tracing::info!(webhook = %listener.local_addr()?, "serving the webhook");
        let acceptor = resolver.clone().acceptor(&tls)?;
        Ok([
            Box::pin(server::serve(listener, acceptor, webhook)),
            Box::pin(certificate_manager.run(watches, resolver, readiness)),
            maintenance,
        ])
    }
}
