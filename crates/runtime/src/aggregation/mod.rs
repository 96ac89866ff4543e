//! An aggregated API server for read-only subresources, which runs on every replica. It stands in for the parts of
//! `k8s.io/apiserver` that such a server needs: delegated authentication and authorization, and discovery.

mod api;
mod delegation;
mod discovery;
mod front_proxy;
mod registration;
mod server;
mod status;

use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use tokio_rustls::TlsAcceptor;

pub use self::api::{AggregatedApi, ApiGroup, SubresourceRequest};
use self::delegation::Delegation;
use self::registration::Registrar;
use self::server::Server;
pub use self::status::StatusError;
use crate::flags::BindAddress;
use crate::server::bind;
use crate::setup::Setup;
use crate::tls::CertificateResolver;

/// An aggregated API that has been configured but not yet started.
pub(crate) struct PlannedApi {
    address: BindAddress,
    server: Arc<Server>,
    acceptor: TlsAcceptor,
    registrar: Option<Registrar>,
}

impl PlannedApi {
    /// Prepares the server. It shares the webhook's certificate and Service. Without a webhook it signs a certificate
    /// of its own, and is not registered.
    pub(crate) fn new<M>(setup: &Setup<M>, address: BindAddress, api: impl AggregatedApi) -> anyhow::Result<Self> {
        let client = &setup.background_client;
        let (resolver, registrar) = match &setup.plan.webhook {
            Some(webhook) => {
                let registrar = Registrar::new(client.clone(), api.group(), &webhook.name, setup.plan.role.subscribe());
                (webhook.resolver.clone(), Some(registrar))
            }
            None => (CertificateResolver::self_signed("the aggregated API", client.program)?, None),
        };
        let server = Arc::new(Server { api: Box::new(api), delegation: Delegation::new(client.clone()) });
        let acceptor = resolver.acceptor_for(&setup.tls, front_proxy::AnyCertificate::verifier())?;
        Ok(Self { address, server, acceptor, registrar })
    }

    /// Binds the port, and returns the tasks that serve and register the API.
    pub(crate) async fn start(self) -> anyhow::Result<Vec<BoxFuture<'static, ()>>> {
        let Self { address, server, acceptor, registrar } = self;
        let group = server.api.group().name;
        let listener = (bind(&address).await)
            .with_context(|| format!("cannot serve {group} on {}:{}", address.host, address.port))?;
        tracing::info!(aggregated_api = %listener.local_addr()?, is_registered = registrar.is_some(), "serving {group}");
        let mut tasks: Vec<BoxFuture<'static, ()>> = vec![Box::pin(server.clone().serve(listener, acceptor))];
        tasks.push(Box::pin(async move { server.delegation.follow_front_proxy().await }));
        if let Some(registrar) = registrar {
            tasks.push(Box::pin(registrar.run()));
        }
        Ok(tasks)
    }
}
