//! The credentials of a kubeconfig's user, in the forms that a connection and a request need.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use http::{HeaderMap, HeaderValue, header};
use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{ClientConfig, Error, InconsistentKeys};

use super::kubeconfig::{certificates, read_pem};
use crate::files::read_text;

/// How often a token file is read again. The kubelet replaces a pod's token long before it expires.
const TOKEN_FILE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Credentials {
    /// The TLS settings, with the client certificate if there is one.
    pub tls: ClientConfig,
    pub token: Option<Token>,
    /// kube's layer for a password, an `auth-provider`, or the token of an `exec` command.
    pub layer: Option<AuthLayer>,
}

impl Credentials {
    pub(super) fn load(config: &Config) -> Result<Self> {
        let (token, certificate) = (Token::load(&config.auth_info)?, client_certificate(&config.auth_info)?);
        // kube gets only the credentials that are left to it. As in kubectl, a command runs only if there are no others.
        let mut rest = config.clone();
        rest.auth_info = match token {
            Some(_) => AuthInfo::default(),
            None => AuthInfo {
                username: config.auth_info.username.clone(),
                password: config.auth_info.password.clone(),
                auth_provider: config.auth_info.auth_provider.clone(),
                exec: config.auth_info.exec.clone().filter(|_| certificate.is_none()),
                ..AuthInfo::default()
            },
        };
        let layer = rest.auth_layer().with_context(|| describe_failure(&rest.auth_info))?;
        if layer.is_some() {
            // The command gave a token, so kube need not run it again to look for a certificate.
            rest.auth_info = AuthInfo::default();
        }
        let mut tls = rest.rustls_client_config()?;
        if let Some(certificate) = certificate {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        }
        Ok(Self { tls, token, layer })
    }
}

fn describe_failure(user: &AuthInfo) -> String {
    let Some(exec) = &user.exec else { return "cannot get credentials from the auth-provider".into() };
    let hint = exec.install_hint.as_ref().map(|hint| format!(" ({})", hint.trim())).unwrap_or_default();
    format!("cannot get credentials from the command {:?}{hint}", exec.command.as_deref().unwrap_or_default())
}

/// Why the API server may have answered 401 to this user.
pub(super) fn explain_unauthorized(user: &AuthInfo) -> &'static str {
    if user.token.is_some() || user.token_file.is_some() || user.auth_provider.is_some() {
        "the token has expired, or is not valid for this cluster"
    } else if user.client_certificate_data.is_some() || user.client_certificate.is_some() {
        "the client certificate has expired, or was not issued by this cluster"
    } else if user.exec.is_some() {
        "those from the kubeconfig's exec command have expired, or are not valid for this cluster"
    } else {
        "the kubeconfig's context has no token or client certificate to send"
    }
}

/// Loads the client certificate. rustls would refuse one of X.509 version 1, which `openssl x509 -req` makes and
/// Kubernetes accepts, because it cannot parse it to compare it with the key. So only a proven mismatch is an error.
fn client_certificate(user: &AuthInfo) -> Result<Option<CertifiedKey>> {
    let chain =
        read_pem("client-certificate", user.client_certificate_data.as_deref(), user.client_certificate.as_deref())?;
    let Some(chain) = chain else { return Ok(None) };
    let key = read_pem(
        "client-key",
        user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
        user.client_key.as_deref(),
    )?
    .context("the client-certificate has no client-key")?;
    let key =
        PrivateKeyDer::from_pem_slice(&key).map_err(|_| anyhow!("the client-key is not an unencrypted PEM key"))?;
    let key = (crate::tls::provider().key_provider.load_private_key(key))
        .map_err(|_| anyhow!("the client-key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519"))?;
    let certificate = CertifiedKey::new(certificates("client-certificate", &chain)?, key);
    if certificate.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
        bail!("the client-key does not belong to the client-certificate");
    }
    Ok(Some(certificate))
}

/// A bearer token from `token` or `tokenFile`. kube cannot send one that ends in a newline, as most files do.
pub(super) struct Token {
    header: HeaderValue,
    /// The token's file, and when it was last read.
    file: Option<(PathBuf, Instant)>,
}

impl Token {
    fn load(user: &AuthInfo) -> Result<Option<Self>> {
        Ok(match (user.token_file.as_deref().map(Path::new), &user.token) {
            (Some(path), _) => Some(Self { header: read_token(path)?, file: Some((path.into(), Instant::now())) }),
            (None, Some(token)) => Some(Self { header: bearer_header(token.expose_secret())?, file: None }),
            (None, None) => None,
        })
    }

    /// Adds the token to a request's headers. While its file cannot be read, the last token is sent.
    pub(super) fn authorize(&mut self, headers: &mut HeaderMap, now: Instant) {
        if let Some((path, read_at)) = &mut self.file
            && now.duration_since(*read_at) >= TOKEN_FILE_INTERVAL
        {
            *read_at = now;
            match read_token(path) {
                Ok(header) => self.header = header,
                Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the former token"),
            }
        }
        headers.insert(header::AUTHORIZATION, self.header.clone());
    }
}

fn read_token(path: &Path) -> Result<HeaderValue> {
    (read_text(path).and_then(|token| bearer_header(&token)))
        .with_context(|| format!("cannot use the token file {}", path.display()))
}

fn bearer_header(token: &str) -> Result<HeaderValue> {
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok().filter(|_| !token.trim().is_empty());
    let mut header = header.context("the token is empty, or has a line break or control character in it")?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use tokio_rustls::rustls::SignatureScheme;

    use super::*;

    #[test]
    fn a_client_certificate_of_version_1_is_presented() -> Result<()> {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
        let made = rcgen::generate_simple_self_signed([])?;
        let mut der = made.cert.der().to_vec();
        let version = der.windows(5).position(|bytes| bytes == VERSION_3).context("no version")?;
        der[version + 4] = 0;
        let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(&der));

        let mut config = Config::new("https://localhost".parse()?);
        config.root_cert = Some(vec![made.cert.der().to_vec()]);
        config.auth_info.client_certificate_data = Some(STANDARD.encode(pem));
        config.auth_info.client_key_data = Some(STANDARD.encode(made.signing_key.serialize_pem()).into());
        let resolver = Credentials::load(&config)?.tls.client_auth_cert_resolver;
        let presented = resolver.resolve(&[], &[SignatureScheme::ECDSA_NISTP256_SHA256]).context("no certificate")?;
        assert_eq!(presented.cert, [der.into()]);
        Ok(())
    }

    #[test]
    fn a_token_file_is_read_again_and_its_last_token_outlives_it() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, "first\n")?;
        let user = AuthInfo { token_file: Some(file.path().display().to_string()), ..AuthInfo::default() };
        let (mut token, start) = (Token::load(&user)?.context("no token")?, Instant::now());
        let mut sent_after = |intervals: u32| {
            let mut headers = HeaderMap::new();
            token.authorize(&mut headers, start + TOKEN_FILE_INTERVAL * intervals);
            headers[header::AUTHORIZATION].clone()
        };
        std::fs::write(&file, "second\r\n")?;
        assert_eq!([sent_after(0), sent_after(1)], ["Bearer first", "Bearer second"]);
        file.close()?;
        assert_eq!(sent_after(2), "Bearer second");
        Ok(())
    }
}
