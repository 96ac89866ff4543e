//! The `ssh` plugin, which mounts a shared key pair so that the pods can log in to each other.

use berth_core::json::append;
use serde_json::json;

use super::arguments::FlagType::{Integer, Text};
use super::arguments::{Arguments, Flags};
use super::plugin::Plugin;
use super::ssh_files::{KEY_FILES, KeyPair, SshFiles};
use crate::job_spec::ResolvedSpec;
use crate::names;
use crate::pod_draft::{Containers, PodDraft};

const ROOTS_DIRECTORY: &str = "/root/.ssh";
const DEFAULT_PORT: u16 = 22;

pub(super) const FLAGS: Flags =
    &[("ssh-key-file-path", Text), ("ssh-private-key", Text), ("ssh-public-key", Text), ("ssh-port", Integer)];

#[derive(Debug)]
struct Ssh {
    directory: String,
    given_keys: Option<KeyPair>,
    port: u16,
}

pub(super) fn read(arguments: &mut Arguments) -> Result<Box<dyn Plugin>, String> {
    let keys = KeyPair { private: arguments.text("ssh-private-key", ""), public: arguments.text("ssh-public-key", "") };
    let warning = match (keys.private.is_empty(), keys.public.is_empty()) {
        (true, false) => Some("--ssh-public-key is ignored without --ssh-private-key"),
        (false, true) => Some("--ssh-private-key is given without --ssh-public-key, so authorized_keys is empty"),
        _ => None,
    };
    arguments.warnings.extend(warning.map(str::to_owned));
    let port = arguments.port("ssh-port", DEFAULT_PORT).unwrap_or_else(|why| {
        arguments.warnings.push(format!("{why}, so {DEFAULT_PORT} is used"));
        DEFAULT_PORT
    });
    Ok(Box::new(Ssh {
        directory: arguments.text("ssh-key-file-path", ROOTS_DIRECTORY),
        given_keys: Some(keys).filter(|keys| !keys.private.is_empty()),
        port,
    }))
}

impl Plugin for Ssh {
    fn ssh_files(&self, job_spec: &ResolvedSpec) -> Option<SshFiles> {
        let mut config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned();
        for (task, full) in
            job_spec.tasks.iter().flat_map(|task| job_spec.hosts(task).into_iter().map(move |host| (task, host)))
        {
            let domain = task.subdomain.as_ref().unwrap_or(&job_spec.name);
            let short = full.strip_suffix(domain.as_str()).unwrap_or(&full).trim_end_matches('.');
            config += &format!("Host {short}\n  HostName {full}\n  Port {}\n", self.port);
        }
        Some(SshFiles { given_keys: self.given_keys.clone(), config })
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        // The files belong to root, so any other user needs them to be readable.
        let mode = if self.directory == ROOTS_DIRECTORY { 0o600 } else { 0o644 };
        let item = |file: &str| json!({"key": file, "path": format!(".ssh/{file}")});
        let sources = json!([
            {"secret": {"name": names::ssh_secret(&job_spec.name), "items": KEY_FILES.map(item)}},
            {"configMap": {"name": names::ssh_config_map(&job_spec.name), "items": [item("config")]}},
        ]);
        let volume = names::volume(&job_spec.name, "ssh");
        append(
            &mut pod.spec,
            "volumes",
            [json!({"name": volume, "projected": {"sources": sources, "defaultMode": mode}})],
        );
        pod.add_mount(Containers::WithInit, &json!({"name": volume, "mountPath": self.directory, "subPath": ".ssh"}));
    }
}
