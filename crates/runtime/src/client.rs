//! Loading of the kubeconfig, and construction of clients that count their requests.

use std::time::Duration;

use anyhow::Context;
use http::{Method, Request};
use kube::Config;
use kube::client::{Body, ClientBuilder};
use kube::config::{KubeConfigOptions, Kubeconfig};
use prometheus::IntCounterVec;
use tokio::runtime::Handle;
use tower::Service;

use crate::clock::ServerClock;
use crate::flags::ClusterFlags;
use crate::request::{Call, call_with_retries};
use crate::transport::{ReconnectSignal, Transport};

const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(10);

/// The API server's address and credentials, from which clients are made.
pub(crate) struct Connector {
    config: Config,
    /// The counter of requests, and the clock that their responses update.
    observer: Option<(IntCounterVec, ServerClock)>,
    reconnect_signal: ReconnectSignal,
}

impl Connector {
    pub(crate) async fn new(
        flags: &ClusterFlags,
        observer: Option<(IntCounterVec, ServerClock)>,
    ) -> anyhow::Result<Self> {
        Ok(Self { observer, ..Self::unobserved(load_config(flags).await?) })
    }

    /// A connector to the cluster that the pod runs in, whose requests are not counted.
    pub(crate) fn in_cluster() -> anyhow::Result<Self> {
        Ok(Self::unobserved(Config::incluster().context("cannot use the pod's service account")?))
    }

    /// A connector to the same server, whose requests are not counted, and whose timeouts replace no connections but
    /// its own.
    pub(crate) fn separate(&self) -> Self {
        Self::unobserved(self.config.clone())
    }

    fn unobserved(mut config: Config) -> Self {
        // Turn off kube's retries, which would repeat a write for minutes, long after the Lease is lost.
        config.default_retry = false;
        config.connect_timeout = Some(FIRST_CONTACT_TIMEOUT);
        Self { config, observer: None, reconnect_signal: ReconnectSignal::default() }
    }

    /// Makes a client for this thread, and checks that the API server answers.
    pub(crate) async fn connect(&self) -> anyhow::Result<Transport> {
        let client = self.client_on(&Handle::current())?;
        call_with_retries(&client, &Call::get("/version".into()), FIRST_CONTACT_TIMEOUT)
            .await
            .with_context(|| format!("cannot reach the API server at {}", self.config.cluster_url))?;
        Ok(client)
    }

    /// Makes a client for the given thread. Use it only there, because a connection is driven by the thread that opened
    /// it, whoever uses it next.
    pub(crate) fn client_on(&self, thread: &Handle) -> anyhow::Result<Transport> {
        let (thread, config, observer) = (thread.clone(), self.config.clone(), self.observer.clone());
        Transport::new(self.reconnect_signal.clone(), move || {
            let _entered = thread.enter();
            let builder = ClientBuilder::try_from(config.clone()).context("cannot use the kubeconfig")?;
            Ok(match &observer {
                Some((requests, clock)) => {
                    let observe = |inner| Instrumented { inner, requests: requests.clone(), clock: clock.clone() };
                    builder.with_layer(&tower::layer::layer_fn(observe)).build()
                }
                None => builder.build(),
            })
        })
    }
}

async fn load_config(flags: &ClusterFlags) -> anyhow::Result<Config> {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let kubeconfig = match &flags.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None if flags.context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => {
            return Config::incluster().context("cannot use the pod's service account");
        }
        None => Kubeconfig::read(),
    };
    let kubeconfig = kubeconfig.context("no usable kubeconfig; name one with --kubeconfig")?;
    let options = KubeConfigOptions { context: flags.context.clone(), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.context("cannot use the kubeconfig")
}

struct Instrumented<S> {
    inner: S,
    requests: IntCounterVec,
    clock: ServerClock,
}

impl<S, B> Service<Request<Body>> for Instrumented<S>
where
    S: Service<Request<Body>, Response = http::Response<B>>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = futures::future::BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut count = RequestCount { requests: self.requests.clone(), verb: verb(&request), code: None };
        let clock = self.clock.clone();
        let response = self.inner.call(request);
        Box::pin(async move {
            let response = response.await?;
            count.answered(response.status());
            clock.observe(response.headers());
            Ok(response)
        })
    }
}

/// A guard that counts one request when it is dropped, so that a request that times out is counted too.
struct RequestCount {
    requests: IntCounterVec,
    verb: &'static str,
    code: Option<http::StatusCode>,
}

impl RequestCount {
    fn answered(&mut self, code: http::StatusCode) {
        self.code = Some(code);
    }
}

impl Drop for RequestCount {
    fn drop(&mut self) {
        self.requests.with_label_values(&[self.verb, self.code.as_ref().map_or("none", |code| code.as_str())]).inc();
    }
}

/// The request's verb, as RBAC names it.
fn verb(request: &Request<Body>) -> &'static str {
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if query.contains("watch=true") => "watch",
        _ if query.contains("limit=") => "list",
        _ => "get",
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;
    use crate::{metrics_server, threads};

    #[test]
    fn the_second_client_is_answered_while_the_first_thread_is_busy() -> anyhow::Result<()> {
        threads::run(|background| async move {
            let listener = background.spawn(tokio::net::TcpListener::bind("127.0.0.1:0")).await??;
            let config = Config::new(format!("http://{}", listener.local_addr()?).parse()?);
            background.spawn(metrics_server::serve(listener, Arc::default(), None));
            let client = Connector::unobserved(config).client_on(&background)?;

            let (sender, answer) = mpsc::channel();
            background.spawn(async move {
                sender.send(call_with_retries(&client, &Call::get("/healthz".into()), FIRST_CONTACT_TIMEOUT).await)
            });
            // This blocks the first thread, as a long scheduling cycle does.
            assert_eq!(answer.recv()??, "ok\n");
            Ok(())
        })
    }
}
