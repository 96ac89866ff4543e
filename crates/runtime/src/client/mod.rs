//! The making of clients for the API server, from a kubeconfig or the pod's service account.

mod credentials;
mod instrumented;
mod kubeconfig;
mod kubeconfig_files;
mod proxy;
mod stack;

use std::time::Duration;

use anyhow::Context;
use http::StatusCode;
use kube::Config;
use prometheus::IntCounterVec;
use tokio::runtime::Handle;

use self::instrumented::Instrumented;
use crate::clock::ServerClock;
use crate::flags::{ClientFlags, ClusterFlags};
use crate::request::{ApiError, Call, call_with_retries};
use crate::transport::{ReconnectSignal, Transport};

const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(10);

/// The API server's address and credentials, from which clients are made.
pub(crate) struct Connector {
    config: Config,
    /// The counter of requests, and the clock that their responses update.
    observer: Option<(IntCounterVec, ServerClock)>,
    reconnect_signal: ReconnectSignal,
    request_timeout: Option<Duration>,
}

impl Connector {
    pub(crate) fn new(flags: &ClusterFlags, observer: Option<(IntCounterVec, ServerClock)>) -> anyhow::Result<Self> {
        Ok(Self { observer, ..Self::unobserved(kubeconfig::load(flags)?) })
    }

    /// A connector for a person. Each flag of impersonation replaces its own field of the kubeconfig's user.
    pub(crate) fn for_person(flags: &ClientFlags) -> anyhow::Result<Self> {
        let mut config = kubeconfig::load(&flags.cluster)?;
        let (user, given) = (&mut config.auth_info, |flag: &Option<String>| flag.clone().filter(|it| !it.is_empty()));
        user.impersonate = given(&flags.as_user).or(user.impersonate.take());
        user.impersonate_uid = given(&flags.as_uid).or(user.impersonate_uid.take());
        if !flags.as_group.is_empty() {
            user.impersonate_groups = Some(flags.as_group.clone());
        }
        let needs_user = given(&flags.as_uid).is_some() || !flags.as_group.is_empty();
        anyhow::ensure!(user.impersonate.is_some() || !needs_user, "--as-group and --as-uid need --as");
        let mut connector = Self { request_timeout: flags.request_timeout, ..Self::unobserved(config) };
        // The request's own limit covers connecting.
        connector.config.connect_timeout.take_if(|_| flags.request_timeout.is_some());
        Ok(connector)
    }

    /// A connector to the cluster that the pod runs in, whose requests are not counted.
    pub(crate) fn in_cluster() -> anyhow::Result<Self> {
        Ok(Self::unobserved(kubeconfig::in_cluster()?))
    }

    /// A connector to the same server, whose requests are not counted, and whose timeouts replace no connections but
    /// its own.
    pub(crate) fn separate(&self) -> Self {
        Self::unobserved(self.config.clone())
    }

    fn unobserved(mut config: Config) -> Self {
        config.connect_timeout = Some(FIRST_CONTACT_TIMEOUT);
        Self { config, observer: None, reconnect_signal: ReconnectSignal::default(), request_timeout: None }
    }

    /// Makes a client for this thread, and checks that the API server answers.
    pub(crate) async fn connect(&self) -> anyhow::Result<Transport> {
        let client = self.client_on(&Handle::current())?;
        let answer = call_with_retries(&client, &Call::get("/version".into()), FIRST_CONTACT_TIMEOUT).await;
        answer.map(|_| client).map_err(|error| anyhow::Error::msg(self.explain(&error)))
    }

    /// Says why the first request failed.
    fn explain(&self, error: &ApiError) -> String {
        let mut server = format!("the API server at {}", self.config.cluster_url);
        if let Some(proxy) = &self.config.proxy_url {
            server += &format!(" through the proxy {}", proxy::host_and_port(proxy));
        }
        match error {
            _ if error.is(StatusCode::UNAUTHORIZED) => {
                let cause = credentials::explain_unauthorized(&self.config.auth_info);
                format!("{server} does not accept the credentials (401 Unauthorized): {cause}")
            }
            ApiError::Status { code: StatusCode::BAD_REQUEST, .. }
                if self.config.cluster_url.scheme_str() == Some("http") =>
            {
                format!("{server} answered 400 Bad Request; if it serves TLS, its address must begin with https://")
            }
            ApiError::Status { .. } => format!("{server} answered {error}"),
            // Only the message tells a failure of TLS from other failures to connect.
            ApiError::NoAnswer(why) if why.contains("invalid peer certificate") => {
                format!(
                    "cannot verify the certificate of {server}; check certificate-authority and tls-server-name: {why}"
                )
            }
            ApiError::NoAnswer(why) if why.contains("received fatal alert") => {
                format!("{server} refused the TLS handshake; check the client certificate and its key: {why}")
            }
            ApiError::NoAnswer(_) | ApiError::NotSent(_) => format!("cannot reach {server}: {error}"),
        }
    }

    /// Makes a client for the given thread. Use it only there, because a connection is driven by the thread that opened
    /// it, whoever uses it next.
    pub(crate) fn client_on(&self, thread: &Handle) -> anyhow::Result<Transport> {
        let (thread, config, observer) = (thread.clone(), self.config.clone(), self.observer.clone());
        let mut transport = Transport::new(self.reconnect_signal.clone(), move || {
            let _entered = thread.enter();
            let inner = stack::build(&config).context("cannot use the credentials or TLS settings")?;
            let namespace = &config.default_namespace;
            Ok(match observer.clone() {
                Some((requests, clock)) => kube::Client::new(Instrumented { inner, requests, clock }, namespace),
                None => kube::Client::new(inner, namespace),
            })
        })?;
        transport.request_timeout = self.request_timeout;
        Ok(transport)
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
