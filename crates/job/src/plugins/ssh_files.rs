//! The files that the `ssh` plugin gives to a Job's pods.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_core::json::object;
use serde_json::Value;

pub(super) const KEY_FILES: [&str; 3] = ["id_rsa", "id_rsa.pub", "authorized_keys"];

/// An SSH key pair. Its `Debug` output hides the keys.
#[derive(Clone)]
pub struct KeyPair {
    /// The private key, in PEM.
    pub private: String,
    /// The public key, as a line of `authorized_keys`.
    pub public: String,
}

impl KeyPair {
    /// Adds the keys to a Secret's `data`.
    pub fn add_to(&self, secret: &mut Value) {
        let files = KEY_FILES.into_iter().zip([&self.private, &self.public, &self.public]);
        object(secret, &["data"]).extend(files.map(|(file, text)| (file.to_owned(), STANDARD.encode(text).into())));
    }
}

impl std::fmt::Debug for KeyPair {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "KeyPair")
    }
}

/// What the pods of a Job find in their SSH directory.
pub(crate) struct SshFiles {
    /// The keys in the plugin's arguments. Without them, a pair is generated.
    pub given_keys: Option<KeyPair>,
    /// The text of the file `config`, which lists the Job's hosts.
    pub config: String,
}
