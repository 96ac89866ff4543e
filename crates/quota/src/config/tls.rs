//! The section `tls` of the Configuration file.

use berth_core::tls::TlsOptions;

use super::error::ConfigError;
use super::section::Section;

/// The IANA numbers of the curves that berth's servers have: P-256, P-384 and X25519.
const CURVES: [u16; 3] = [23, 24, 29];

/// The cipher suites that Kubernetes has names for, after `TLS_`. berth has only the first six for TLS 1.2, and leaving
/// out one that is allowed does no harm.
const CIPHER_SUITES: [&str; 25] = [
    "ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "AES_128_GCM_SHA256",
    "AES_256_GCM_SHA384",
    "CHACHA20_POLY1305_SHA256",
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "ECDHE_ECDSA_WITH_RC4_128_SHA",
    "ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "ECDHE_RSA_WITH_RC4_128_SHA",
    "RSA_WITH_3DES_EDE_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA256",
    "RSA_WITH_AES_128_GCM_SHA256",
    "RSA_WITH_AES_256_CBC_SHA",
    "RSA_WITH_AES_256_GCM_SHA384",
    "RSA_WITH_RC4_128_SHA",
];

pub(super) fn read(section: &mut Section) -> Result<TlsOptions, ConfigError> {
    let listed: Vec<String> = section.take("cipherSuites")?.unwrap_or_default();
    let full_name = |name: &String| {
        let full = if name.ends_with("CHACHA20_POLY1305") { format!("{name}_SHA256") } else { name.clone() };
        let is_known = full.strip_prefix("TLS_").is_some_and(|rest| CIPHER_SUITES.contains(&rest));
        is_known.then_some(full).ok_or_else(|| section.invalid("cipherSuites", format!("{name:?} is no cipher suite")))
    };
    let suites = listed.iter().map(full_name).collect::<Result<Vec<_>, _>>()?;
    let tls12_suites = match section.take::<String>("minVersion")?.as_deref() {
        None | Some("" | "VersionTLS12") => (!suites.is_empty()).then_some(suites),
        Some("VersionTLS13") if suites.is_empty() => Some(Vec::new()),
        Some("VersionTLS13") => return Err(section.invalid("cipherSuites", "cannot be chosen for VersionTLS13")),
        Some(_) => return Err(section.invalid("minVersion", "must be VersionTLS12 or VersionTLS13")),
    };
    let curves = section.take::<Vec<u16>>("curvePreferences")?.filter(|listed| !listed.is_empty());
    if curves.as_ref().is_some_and(|listed| !listed.iter().any(|curve| CURVES.contains(curve))) {
        return Err(section.invalid("curvePreferences", format!("must allow one of berth's curves, {CURVES:?}")));
    }
    Ok(TlsOptions { tls12_suites, curves })
}
