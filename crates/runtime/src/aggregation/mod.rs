//! An aggregated API server for groups that store nothing, which runs on every replica. It stands in for the parts of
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
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_rustls::TlsAcceptor;

pub use self::api::{AggregatedApi, ApiGroup, Endpoint, ResourceRequest, Verb};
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
    registrars: Vec<Registrar>,
}

impl PlannedApi {
    /// Prepares the server. It shares the webhook's certificate and Service. Without a webhook it signs a certificate
    /// of its own, and is not registered.
    pub(crate) fn new<M>(
        setup: &Setup<M>,
        address: BindAddress,
        apis: Vec<Box<dyn AggregatedApi>>,
    ) -> anyhow::Result<Self> {
        let client = &setup.background_client;
        let server = Arc::new(Server::new(apis, Delegation::new(client.clone())));
        let (resolver, registrars) = match &setup.plan.webhook {
            Some(webhook) => {
                let registrar = |it| Registrar::new(client.clone(), it, &webhook.name, setup.plan.role.subscribe());
                (webhook.resolver.clone(), server.groups().into_iter().map(registrar).collect())
            }
            None => (CertificateResolver::self_signed("the aggregated API", client.program)?, Vec::new()),
        };
        let acceptor = resolver.acceptor_for(&setup.tls, front_proxy::AnyCertificate::verifier())?;
        Ok(Self { address, server, acceptor, registrars })
    }

    /// Binds the port, and returns the tasks that serve and register the groups.
    pub(crate) async fn start(self) -> anyhow::Result<Vec<BoxFuture<'static, ()>>> {
        let Self { address, server, acceptor, registrars } = self;
        let groups = server.groups().iter().map(|group| group.name).collect::<Vec<_>>().join(" and ");
        let listener = (bind(&address).await)
            .with_context(|| format!("cannot serve {groups} on {}:{}", address.host, address.port))?;
        let is_registered = !registrars.is_empty();
        tracing::info!(aggregated_api = %listener.local_addr()?, is_registered, "serving {groups}");
        let mut tasks: Vec<BoxFuture<'static, ()>> = vec![Box::pin(server.clone().serve(listener, acceptor))];
        tasks.push(Box::pin(async move { server.delegation.follow_front_proxy().await }));
        tasks.extend(registrars.into_iter().map(|registrar| registrar.run().boxed()));
        Ok(tasks)
    }
}
