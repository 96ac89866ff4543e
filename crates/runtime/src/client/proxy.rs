//! The choice of a proxy for the API server, by the rules of Go's `httpproxy`, which kubectl follows.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use http::uri::Scheme;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

/// The proxy that the environment names for `server`, if any.
pub(super) fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| environment(name).filter(|value| !value.is_empty()))
    };
    let (name, default_port) = match server.scheme() == Some(&Scheme::HTTPS) {
        true => ("HTTPS_PROXY", 443),
        false => ("HTTP_PROXY", 80),
    };
    let (host, port) = (server.host().unwrap_or_default(), server.port_u16().unwrap_or(default_port));
    let is_local = host == "localhost" || address(host).is_some_and(|address| address.is_loopback());
    let no_proxy = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_local || no_proxy.split(',').any(|entry| exempts(entry.trim(), &host.to_lowercase(), port)) {
        return Ok(None);
    }
    variable(name).map(|url| parse(name, &url)).transpose()
}

/// Whether one entry of `NO_PROXY` covers a host and port. A malformed entry covers nothing.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| address(entry).is_none()) {
        Some((name, only_port)) if only_port.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    match (address(name), address(host)) {
        (None, None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        },
        (exempt, address) => exempt == address,
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Parses a proxy's URL, which is HTTP if it has no scheme. The error names only `source`, since the URL may hold a
/// password.
pub(super) fn parse(source: &str, text: &str) -> Result<Uri> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let is_usable =
        |url: &Uri| (is_socks(url) || matches!(url.scheme_str(), Some("http" | "https"))) && has_valid_address(url);
    let url = (format!("{}://{rest}", scheme.to_lowercase()).parse().ok().filter(is_usable))
        .with_context(|| format!("{source} is not an http, https or socks5 URL"))?;
    match url.authority().filter(|_| is_socks(&url) && url.port().is_none()) {
        Some(authority) => Ok(format!("socks5://{authority}:1080").parse()?),
        None => Ok(url),
    }
}

/// Whether a URL has a host, and a valid port if any. `Uri` takes an invalid port for none.
pub(super) fn has_valid_address(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    !host.is_empty() && (url.port().is_some() || host_and_port(url) == host)
}

pub(super) fn is_socks(proxy: &Uri) -> bool {
    matches!(proxy.scheme_str(), Some("socks5" | "socks5h"))
}

/// A URL's host and port, without its user and password.
pub(super) fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// The user and password in a proxy's URL.
pub(super) fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        choose(&server.parse().unwrap(), environment).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn the_servers_scheme_picks_the_variable_and_upper_case_wins() {
        let both = [("https_proxy", "lower:1"), ("HTTPS_PROXY", "upper:1")];
        assert_eq!(chosen("https://api", &both).unwrap(), "http://upper:1/");
        assert_eq!(chosen("https://api", &[both[0], ("HTTPS_PROXY", "")]).unwrap(), "http://lower:1/");
        assert_eq!(chosen("https://api", &[both[0], ("no_proxy", "api")]), None);
        assert_eq!(chosen("http://api", &both), None);
        assert_eq!(chosen("https://api", &[("HTTP_PROXY", "plain:1"), ("ALL_PROXY", "all:1")]), None);
        assert_eq!(chosen("http://api", &[("http_proxy", "socks5h://plain")]).unwrap(), "socks5://plain:1080/");
    }

    #[test]
    fn loopback_and_what_no_proxy_covers_are_reached_directly() {
        for (host, no_proxy, is_direct) in [
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]:6443", "", true),
            ("10.96.0.1", "", false),
            ("10.96.0.1", "localhost,, 10.96.0.0/12 ,", true),
            ("10.96.0.1", "10.96.5.5/12", true),
            ("10.96.0.1", "10.0.0.0/16,10.*,.1,10.96.0.1/99,<local>", false),
            ("10.96.0.1", "10.96.0.1:443", true),
            ("10.96.0.1:6443", "10.96.0.1:443", false),
            ("[fd00::1]", "fd00::/8", true),
            ("[fd00::1]", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("API.corp.example", "Corp.Example", true),
            ("corp.example", "corp.example", true),
            ("notcorp.example", "corp.example", false),
            ("api.corp.example", ".corp.example", true),
            ("api.corp.example", "*.corp.example:443", true),
            ("corp.example", ".corp.example,*.corp.example", false),
            ("corp.example.", ",", false),
            ("corp.example", "other,*", true),
        ] {
            let proxy = chosen(&format!("https://{host}"), &[("HTTPS_PROXY", "proxy:1"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{host} with {no_proxy:?}");
        }
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let proxy = parse("proxy-url", "http://me:p%40ss@proxy:3128").unwrap();
        assert_eq!((login(&proxy), host_and_port(&proxy)), (Some(("me".into(), "p@ss".into())), "proxy:3128"));
        let error = parse("HTTPS_PROXY", "ftp://me:secret@proxy").unwrap_err();
        assert_eq!(format!("{error:#}"), "HTTPS_PROXY is not an http, https or socks5 URL");
    }
}
