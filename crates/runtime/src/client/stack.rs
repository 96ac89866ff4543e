//! The HTTP client for one API server: TCP, a proxy, TLS, credentials and decompression.
//!
//! It is put together from kube's parts, because kube's own builder takes no client certificate from outside and gives
//! a SOCKS proxy no password.

use std::time::Instant;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::net::TcpStream;
use tokio_rustls::rustls::ClientConfig;
use tower::util::{BoxCloneSyncService, BoxService};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_http::decompression::{DecompressionBody, DecompressionLayer};

use super::credentials::Credentials;
use super::proxy;

type HttpClient = BoxService<Request<Body>, Response<DecompressionBody<Incoming>>, BoxError>;
/// A service that opens a stream to the API server, directly or through a proxy.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// Builds the client. It never repeats a request, which might then be sent after the Lease is lost.
pub(super) fn build(config: &Config) -> Result<HttpClient> {
    let Credentials { tls, mut token, layer } = Credentials::load(config)?;
    let dialer = dialer(config.proxy_url.as_ref(), &tls)?;
    let mut connector = TimeoutConnector::new(with_tls(dialer, tls, config.tls_server_name.as_deref())?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let client = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(layer)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
    Ok(BoxService::new(client.map_request(move |mut request: Request<Body>| {
        if let Some(token) = &mut token {
            token.authorize(request.headers_mut(), Instant::now());
        }
        request
    })))
}

fn dialer(proxy: Option<&Uri>, tls: &ClientConfig) -> Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    Ok(match proxy {
        None => Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)),
        Some(proxy) if proxy::is_socks(proxy) => {
            let mut socks = SocksV5::new(proxy.clone(), tcp);
            if let Some((user, password)) = proxy::login(proxy) {
                socks = socks.with_auth(user, password);
            }
            Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
        }
        Some(proxy) => {
            // As in kubectl, an HTTPS proxy's certificate is checked against the cluster's certificate authority.
            let mut tunnel = Tunnel::new(proxy.clone(), with_tls(tcp, tls.clone(), None)?);
            if let Some((user, password)) = proxy::login(proxy) {
                tunnel =
                    tunnel.with_auth(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).try_into()?);
            }
            Dialer::new(tunnel.map_err(BoxError::from))
        }
    })
}

/// Adds TLS to the connections to `https` URLs. `server_name` replaces the name that the certificate must have.
fn with_tls<C>(connector: C, tls: ClientConfig, server_name: Option<&str>) -> Result<HttpsConnector<C>> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = server_name {
        let name =
            name.to_owned().try_into().with_context(|| format!("tls-server-name {name:?} is not a host name"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(connector))
}
