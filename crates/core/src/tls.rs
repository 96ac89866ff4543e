//! What a program's servers may agree on in a TLS handshake.

/// Limits on what the TLS library would allow by itself. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsOptions {
    /// The IANA names of the cipher suites that TLS 1.2 may use. With an empty list only TLS 1.3 is left.
    pub tls12_suites: Option<Vec<String>>,
    /// The IANA numbers of the curves that the key exchange may use.
    pub curves: Option<Vec<u16>>,
}
