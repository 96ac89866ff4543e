//! The API server as a front proxy: it shows a client certificate, and names in headers the user for whom it calls.

use std::sync::Arc;

use anyhow::Context;
use berth_api::meta::Labels;
use berth_api::review::UserInfo;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use crate::tls::provider;

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
/// The place of the subject among the fields of an X.509 v3 certificate.
const SUBJECT_FIELD: usize = 5;
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ANONYMOUS: &str = "system:anonymous";

/// The `requestheader` settings of the ConfigMap `extension-apiserver-authentication`.
pub(super) struct FrontProxy {
    verifier: Arc<dyn ClientCertVerifier>,
    /// The common names that its certificate may have. If there are none, it may have any.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub(super) fn read(data: &Labels) -> anyhow::Result<Self> {
        let pem = data.get("requestheader-client-ca-file").context("it has no requestheader-client-ca-file")?;
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let list = |key: &str| -> anyhow::Result<Vec<String>> {
            let text = data.get(key).map(String::as_str).filter(|text| !text.is_empty()).unwrap_or("null");
            let list: Option<_> = serde_json::from_str(text).with_context(|| format!("its {key} is not a list"))?;
            Ok(list.unwrap_or_default())
        };
        Ok(Self {
            verifier: (WebPkiClientVerifier::builder_with_provider(authorities.into(), provider().into()).build())
                .context("its requestheader-client-ca-file has no usable certificate")?,
            allowed_names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }

    /// The user that the headers name, if the caller's certificate chain is the front proxy's.
    pub(super) fn user(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Option<UserInfo> {
        let (certificate, intermediates) = chain.split_first()?;
        self.verifier.verify_client_cert(certificate, intermediates, UnixTime::now()).ok()?;
        if !self.allowed_names.is_empty() && !self.allowed_names.contains(&common_name(certificate)?) {
            return None;
        }
        let values = |names: &[String]| -> Vec<String> {
            let all = names.iter().flat_map(|name| headers.get_all(name.as_str())).filter(|value| !value.is_empty());
            all.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect()
        };
        let mut user = UserInfo {
            username: values(&self.username_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values(&self.group_headers),
            ..UserInfo::default()
        };
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_ascii_lowercase()) {
            for (name, value) in headers {
                let Some(key) = name.as_str().strip_prefix(&prefix) else { continue };
                let values = user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default();
                values.push(String::from_utf8_lossy(value.as_bytes()).into_owned());
            }
        }
        // The API server gives no group to the user for whom it fetches OpenAPI documents.
        if user.username != ANONYMOUS && !user.groups.iter().any(|it| it == AUTHENTICATED || it == UNAUTHENTICATED) {
            user.groups.push(AUTHENTICATED.into());
        }
        Some(user)
    }
}

/// The common name of a verified certificate. As in Go, the last one counts.
fn common_name(certificate: &[u8]) -> Option<String> {
    let fields = |der: &[u8]| yasna::parse_ber(der, |all| all.collect_sequence_of(|field| field.read_der())).ok();
    let signed = fields(fields(certificate)?.first()?)?;
    let subject = yasna::parse_ber(signed.get(SUBJECT_FIELD)?, |subject| {
        subject.collect_sequence_of(|set| {
            set.collect_set_of(|pair| {
                pair.read_sequence(|it| Ok((it.next().read_oid()?, it.next().read_tagged_der()?)))
            })
        })
    });
    let (_, name) = subject.ok()?.into_iter().flatten().rfind(|(id, _)| *id.components() == COMMON_NAME)?;
    String::from_utf8(name.value().to_vec()).ok()
}

/// A check in the TLS handshake that only asks whether the caller has the key of the certificate that it shows, if any.
/// [`FrontProxy::user`] checks the certificate itself for each request, so that open connections follow a rotation too.
#[derive(Debug)]
pub(super) struct AnyCertificate(WebPkiSupportedAlgorithms);

impl AnyCertificate {
    pub(super) fn verifier() -> Arc<dyn ClientCertVerifier> {
        Arc::new(Self(provider().signature_verification_algorithms))
    }
}

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
