//! Generates the key pair of the `ssh` plugin.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_job_rules::KeyPair;
use rsa::PrivateKey;
use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use rsa::traits::PublicKeyParts;

/// Generates an RSA key pair of 2048 bits. That takes a noticeable part of a second, so call it off the main thread.
pub(crate) fn generate() -> anyhow::Result<KeyPair> {
    let key = PrivateKey::new(&mut getrandom::SysRng, 2048)?;
    // The public key's format is RFC 4253's: each field has its length before it, and integers are signed.
    let mut public = Vec::new();
    for field in [&b"ssh-rsa"[..], &key.e_bytes(), &key.n_bytes()] {
        let sign = if field.first().is_some_and(|byte| *byte >= 0x80) { &[0][..] } else { &[] };
        public.extend([&u32::try_from(sign.len() + field.len())?.to_be_bytes(), sign, field].concat());
    }
    Ok(KeyPair {
        private: key.to_pkcs1_pem(LineEnding::LF)?.to_string(),
        public: format!("ssh-rsa {}\n", STANDARD.encode(public)),
    })
}
