//! The TLS configuration of berth's servers, with a certificate that can be replaced while they run.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_core::tls::TlsOptions;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;

/// How often a mounted certificate is read again, since nothing signals that its files have changed.
pub(crate) const FILE_INTERVAL: Duration = Duration::from_secs(5);

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what the Kubernetes client links")]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// The algorithms that `options` leave to a server. A version of TLS that has no cipher suite left is not served.
pub(crate) fn server_provider(TlsOptions { tls12_suites, curves }: &TlsOptions) -> CryptoProvider {
    let mut provider = provider();
    provider.cipher_suites.retain(|suite| {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| suite.suite().as_str() == Some(name));
        suite.tls13().is_some() || tls12_suites.as_ref().is_none_or(is_listed)
    });
    provider.kx_groups.retain(|group| curves.as_ref().is_none_or(|listed| listed.contains(&group.name().into())));
    provider
}

/// The certificate that is being served. Handshakes fail until one has been set.
#[derive(Debug)]
pub(crate) struct CertificateResolver {
    /// What the log calls the server.
    server: &'static str,
    key: RwLock<Option<Arc<CertifiedKey>>>,
}

/// A certificate to serve, with the certificate authorities that callers should trust.
pub(crate) struct Credentials {
    key: Arc<CertifiedKey>,
    /// The certificate authorities, in PEM. Empty if something else, such as cert-manager, sets the `caBundle`.
    pub authorities: String,
}

impl CertificateResolver {
    pub(crate) fn new(server: &'static str) -> Arc<Self> {
        Arc::new(Self { server, key: RwLock::default() })
    }

    /// A resolver with a certificate for `host` that lasts as long as the process.
    pub(crate) fn self_signed(server: &'static str, host: &str) -> anyhow::Result<Arc<Self>> {
        let (made, resolver) = (rcgen::generate_simple_self_signed([host.to_owned()])?, Self::new(server));
        let key = made.signing_key.serialize_pem();
        resolver.set_certificate(&Credentials::from_pem(&made.cert.pem(), &key, String::new())?);
        Ok(resolver)
    }

    pub(crate) fn acceptor(self: Arc<Self>, options: &TlsOptions) -> anyhow::Result<TlsAcceptor> {
        self.acceptor_for(options, WebPkiClientVerifier::no_client_auth())
    }

    /// An acceptor that asks callers for the certificates that `clients` wants.
    pub(crate) fn acceptor_for(
        self: Arc<Self>,
        options: &TlsOptions,
        clients: Arc<dyn ClientCertVerifier>,
    ) -> anyhow::Result<TlsAcceptor> {
        let builder = ServerConfig::builder_with_provider(server_provider(options).into())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_client_cert_verifier(clients).with_cert_resolver(self)).into())
    }

    pub(crate) fn set_certificate(&self, credentials: &Credentials) {
        let former = self.key.write().unwrap_or_else(PoisonError::into_inner).replace(credentials.key.clone());
        if former.is_none_or(|former| former.cert != credentials.key.cert) {
            tracing::info!("{} has a new certificate", self.server);
        }
    }
}

impl ResolvesServerCert for CertificateResolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.key.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Credentials {
    pub(crate) fn from_pem(chain: &str, key: &str, authorities: String) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!chain.is_empty(), "found no PEM certificate");
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("found no PEM private key")?;
        Ok(Self { key: CertifiedKey::from_der(chain, key, &provider())?.into(), authorities })
    }

    pub(crate) fn read(directory: &Path) -> anyhow::Result<Self> {
        let read = |name| std::fs::read_to_string(directory.join(name)).with_context(|| format!("cannot read {name}"));
        let all = || {
            let authorities = if directory.join("ca.crt").exists() { read("ca.crt")? } else { String::new() };
            Self::from_pem(&read("tls.crt")?, &read("tls.key")?, authorities)
        };
        all().with_context(|| format!("cannot use the certificate in {}", directory.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_keeps_the_listed_suites_and_curves_and_all_of_tls_13() {
        let suite = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
        let kept =
            server_provider(&TlsOptions { tls12_suites: Some(vec![suite.into()]), curves: Some(vec![4588, 24]) });
        let (newer, older): (Vec<_>, Vec<_>) = kept.cipher_suites.into_iter().partition(|it| it.tls13().is_some());
        assert_eq!((newer.len(), older.len(), older[0].suite().as_str()), (3, 1, Some(suite)));
        assert_eq!(Vec::from_iter(kept.kx_groups.iter().map(|it| u16::from(it.name()))), [24]);
        let only_newer = TlsOptions { tls12_suites: Some(Vec::new()), curves: None };
        assert_eq!(server_provider(&only_newer).cipher_suites.len(), 3);
        assert!(CertificateResolver::new("a server").acceptor(&only_newer).is_ok());
    }
}
