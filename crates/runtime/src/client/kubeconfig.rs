//! The choice of a server, a proxy and a user, from a kubeconfig or the pod's service account.

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use http::uri::Scheme;
use kube::Config;
use kube::config::{AuthInfo, Cluster};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::kubeconfig_files::KubeconfigFiles;
use super::proxy;
use crate::flags::ClusterFlags;

/// Loads the file of `--kubeconfig`, or else those of `KUBECONFIG`, the pod's service account or `~/.kube/config`.
pub(super) fn load(flags: &ClusterFlags) -> Result<Config> {
    let context = flags.context.as_deref().filter(|name| !name.is_empty());
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
    let paths = match &flags.kubeconfig {
        Some(path) => vec![path.clone()],
        None if !listed.is_empty() => listed,
        None if context.is_none() && is_in_pod => return in_cluster(),
        None => vec![std::env::home_dir().unwrap_or_default().join(".kube/config")],
    };
    let files = KubeconfigFiles::read(&paths).context("no usable kubeconfig; name one with --kubeconfig")?;
    resolve(&files, context).context("cannot use the kubeconfig")
}

/// Loads the pod's service account.
pub(super) fn in_cluster() -> Result<Config> {
    let mut config = Config::incluster().context("cannot use the pod's service account")?;
    config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    Ok(config)
}

fn resolve(files: &KubeconfigFiles, context: Option<&str>) -> Result<Config> {
    let name = context.or(files.current_context()).context("it has no current-context; name one with --context")?;
    let context = files.context(name)?.with_context(|| format!("it has no context {name:?}"))?;
    let cluster = (files.cluster(&context.cluster)?)
        .with_context(|| format!("it has no cluster {:?}, which context {name:?} names", context.cluster))?;
    let mut user = files.user(&context.user.unwrap_or_default())?.unwrap_or_default();

    let authorities = read_pem(
        "certificate-authority",
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    )?;
    let accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    let expects_tls = authorities.is_some() || accept_invalid_certs;
    let mut config = Config::new(server_url(cluster.server.as_deref().unwrap_or_default(), expects_tls)?);
    if config.cluster_url.scheme() != Some(&Scheme::HTTPS) {
        user = without_credentials(user);
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        let certificate_authority_data = authorities.as_ref().map(|pem| STANDARD.encode(pem));
        let cluster = Cluster { certificate_authority_data, certificate_authority: None, ..cluster.clone() };
        exec.cluster = Some((&cluster).try_into()?);
    }
    config.proxy_url = match cluster.proxy_url {
        Some(url) => Some(proxy::parse("proxy-url", &url)?),
        None => proxy::from_environment(&config.cluster_url)?,
    };
    config.root_cert = (authorities.map(|pem| certificates("certificate-authority", &pem)).transpose()?)
        .map(|all| all.iter().map(|certificate| certificate.to_vec()).collect());
    config.accept_invalid_certs = accept_invalid_certs;
    config.tls_server_name = cluster.tls_server_name;
    config.disable_compression = cluster.disable_compression == Some(true);
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.auth_info = user;
    Ok(config)
}

/// Parses a cluster's `server`. Without a scheme, it is HTTPS if the cluster has TLS settings, and otherwise HTTP.
fn server_url(server: &str, expects_tls: bool) -> Result<Uri> {
    ensure!(!server.is_empty(), "its cluster has no server");
    let scheme = match (server.contains("://"), expects_tls) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let is_usable = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && proxy::has_valid_address(url);
    (format!("{scheme}{server}").parse().ok().filter(is_usable))
        .with_context(|| format!("server {server:?} is not an address such as https://host:6443"))
}

/// The user for a server without TLS, to which kubectl sends no credentials.
fn without_credentials(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..AuthInfo::default() }
}

/// Reads the PEM text that is given in base64 as `<field>-data`, or else in the file that `field` names.
pub(super) fn read_pem(field: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>> {
    let data: String = data.unwrap_or_default().split_whitespace().collect();
    if !data.is_empty() {
        return STANDARD.decode(data).map(Some).map_err(|_| anyhow!("{field}-data is not base64"));
    }
    let read = |path| std::fs::read(path).with_context(|| format!("cannot read the {field} {path}"));
    path.map(read).transpose()
}

pub(super) fn certificates(field: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty()).with_context(|| format!("the {field} is not a PEM certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_an_http_or_https_address() {
        for (server, expects_tls, expected) in [
            ("10.0.0.1:6443", true, Some("https://10.0.0.1:6443/")),
            ("[::1]:6443", true, Some("https://[::1]:6443/")),
            ("localhost:8001", false, Some("http://localhost:8001/")),
            ("https://rancher.example/k8s/clusters/c-1", false, Some("https://rancher.example/k8s/clusters/c-1")),
            ("tcp://api.example:6443", true, None),
            ("https://api.example:64430000", true, None),
            ("https://:6443", true, None),
            ("/api", true, None),
            ("", true, None),
        ] {
            assert_eq!(server_url(server, expects_tls).ok().map(|url| url.to_string()).as_deref(), expected);
        }
    }

    #[test]
    fn no_credentials_go_to_a_server_without_tls() -> Result<()> {
        for (server, has_token) in [("https://localhost", true), ("http://localhost", false), ("localhost", false)] {
            let kubeconfig = serde_json::json!({
                "clusters": [{"name": "a", "cluster": {"server": server}}],
                "users": [{"name": "a", "user": {"token": "secret", "as": "alice"}}],
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            });
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, kubeconfig.to_string())?;
            let user = resolve(&KubeconfigFiles::read(&[file.path().into()])?, Some("a"))?.auth_info;
            assert_eq!((user.token.is_some(), user.impersonate.as_deref()), (has_token, Some("alice")), "{server}");
        }
        Ok(())
    }
}
