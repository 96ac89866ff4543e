//! A simulated Service: one loopback port in front of the replicas that are ready.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::client::text;

#[derive(Clone)]
pub(crate) struct Service {
    origin: String,
    endpoints: Arc<Mutex<VecDeque<String>>>,
}

/// One replica's membership in the Service, which ends when this is dropped.
pub(crate) struct Endpoint {
    service: Service,
    pub address: String,
}

impl Service {
    pub(crate) fn start() -> Result<Self> {
        let runtime = crate::runtime()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let service = Self { origin: format!("https://{}", listener.local_addr()?), endpoints: Arc::default() };
        let own = service.clone();
        runtime.spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                let mut endpoints = own.endpoints();
                let turn = endpoints.len().min(1);
                endpoints.rotate_left(turn);
                tokio::spawn(relay(caller, endpoints.clone()));
            }
        });
        Ok(service)
    }

    /// A webhook's `clientConfig` for `path`.
    pub(crate) fn client_config(&self, path: &str) -> Value {
        json!({"url": format!("{}{path}", self.origin)})
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    pub(crate) fn add(&self, address: String) -> Endpoint {
        self.endpoints().push_back(address.clone());
        Endpoint { service: self.clone(), address }
    }

    fn endpoints(&self) -> MutexGuard<'_, VecDeque<String>> {
        crate::lock(&self.endpoints)
    }
}

/// Makes a webhook configuration call `origin` in place of a Service. An entry for another of its ports stays.
pub(crate) fn point_at(origin: &str, configuration: &mut Value) {
    let webhooks = configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    for webhook in webhooks.filter(|it| it["clientConfig"]["service"]["port"].is_null()) {
        webhook["clientConfig"] =
            json!({"url": format!("{origin}{}", text(&webhook["clientConfig"]["service"]["path"]))});
    }
}

async fn relay(mut caller: TcpStream, endpoints: VecDeque<String>) -> std::io::Result<()> {
    for address in endpoints {
        if let Ok(mut replica) = TcpStream::connect(address).await {
            [&caller, &replica].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
            return tokio::io::copy_bidirectional(&mut caller, &mut replica).await.map(drop);
        }
    }
    Ok(())
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.service.endpoints().retain(|address| *address != self.address);
    }
}
