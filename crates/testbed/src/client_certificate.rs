//! Client certificates, such as the one that the API server shows to an aggregated API.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};

/// A certificate with its key and its authority, in PEM.
pub struct ClientCertificate {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl ClientCertificate {
    /// Makes a new authority, and has it sign a certificate with this common name.
    pub fn issue(name: &str) -> Result<Self> {
        let (mut authority, mut client) = (CertificateParams::default(), CertificateParams::default());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        client.distinguished_name.push(DnType::CommonName, name);
        client.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let (issuer, key) = (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
        Ok(Self {
            authority: issuer.pem(),
            certificate: client.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}
