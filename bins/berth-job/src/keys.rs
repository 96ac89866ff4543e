use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_job_rules::KeyPair;
use rsa::PrivateKey;
use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use rsa::traits::PublicKeyParts;

/// Takes a noticeable part of a second.
pub(crate) fn generate() -> anyhow::Result<KeyPair> {
    let key = PrivateKey::new(&mut getrandom::SysRng, 2048)?;
    // RFC 4253: strings with their length before them, and integers that are signed.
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
