//! The `ssh` plugin, which mounts a shared key pair so that the pods can log in to each other.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::cluster::SECRET;
use berth_core::json::{append, object};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::plugin::{Plugin, PluginObject};
use crate::job_spec::ResolvedSpec;
use crate::names;
use crate::pod_draft::{Containers, PodDraft};

const ROOTS_DIRECTORY: &str = "/root/.ssh";
const FILES: [&str; 4] = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"];

/// An SSH key pair. Its `Debug` output hides the keys.
pub struct KeyPair {
    /// The private key, in PEM.
    pub private: String,
    /// The public key, as a line of `authorized_keys`.
    pub public: String,
}

impl KeyPair {
    /// Adds the keys to a Secret's `data`.
    pub fn add_to(&self, secret: &mut Value) {
        let files = FILES.into_iter().zip([&self.private, &self.public, &self.public]);
        object(secret, &["data"]).extend(files.map(|(file, text)| (file.to_owned(), STANDARD.encode(text).into())));
    }
}

impl std::fmt::Debug for KeyPair {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "KeyPair")
    }
}

#[derive(Debug)]
struct Ssh {
    directory: String,
    own_keys: Option<KeyPair>,
    port: u16,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    let keys = KeyPair { private: arguments.text("ssh-private-key", ""), public: arguments.text("ssh-public-key", "") };
    if keys.private.is_empty() != keys.public.is_empty() {
        return Err("--ssh-private-key and --ssh-public-key must be given together".into());
    }
    Ok(Box::new(Ssh {
        directory: arguments.text("ssh-key-file-path", ROOTS_DIRECTORY),
        own_keys: Some(keys).filter(|keys| !keys.private.is_empty()),
        port: arguments.port("ssh-port", 22)?,
    }))
}

impl Plugin for Ssh {
    fn objects(&self, job_spec: &ResolvedSpec, _: &str) -> Vec<PluginObject> {
        let mut config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned();
        for (task, full) in
            job_spec.tasks.iter().flat_map(|task| job_spec.hosts(task).into_iter().map(move |host| (task, host)))
        {
            let domain = task.subdomain.as_ref().unwrap_or(&job_spec.name);
            let short = full.strip_suffix(domain.as_str()).unwrap_or(&full).trim_end_matches('.');
            config += &format!("Host {short}\n  HostName {full}\n  Port {}\n", self.port);
        }
        let mut body = json!({"data": {"config": STANDARD.encode(config)}});
        if let Some(keys) = &self.own_keys {
            keys.add_to(&mut body);
        }
        vec![PluginObject {
            kind: SECRET,
            name: format!("{}-ssh", job_spec.name),
            body,
            needs_key_pair: self.own_keys.is_none(),
        }]
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        // The files belong to root, so any other user needs them to be readable.
        let mode = if self.directory == ROOTS_DIRECTORY { 0o600 } else { 0o644 };
        let items = FILES.map(|file| json!({"key": file, "path": format!(".ssh/{file}")}));
        let secret = json!({"secretName": format!("{}-ssh", job_spec.name), "items": items, "defaultMode": mode});
        let volume = names::volume(&job_spec.name, "ssh");
        append(&mut pod.spec, "volumes", [json!({"name": volume, "secret": secret})]);
        pod.add_mount(Containers::WithInit, &json!({"name": volume, "mountPath": self.directory, "subPath": ".ssh"}));
    }
}
