//! The interface of a plugin, and the helpers that several plugins share.

use berth_api::meta::Kind;
use berth_core::json::{append, items};
use serde_json::{Value, json};

use super::ssh_files::SshFiles;
use crate::job_spec::ResolvedSpec;
use crate::names;
use crate::pod_draft::PodDraft;

/// One entry of a Job's `spec.plugins`, with its arguments parsed. Volcano's counterpart is `PluginInterface`.
pub(super) trait Plugin: std::fmt::Debug + Send + Sync {
    /// Checks that the plugin can work with this Job.
    fn validate(&self, _: &ResolvedSpec) -> Result<(), String> {
        Ok(())
    }

    /// The objects that must exist before the Job's pods are created, and are deleted when it stops.
    fn objects(&self, _: &ResolvedSpec, _namespace: &str) -> Vec<PluginObject> {
        Vec::new()
    }

    /// The SSH keys and configuration that the Job's pods mount, if this plugin gives them any.
    fn ssh_files(&self, _: &ResolvedSpec) -> Option<SshFiles> {
        None
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft);
}

/// An object that a plugin needs, such as a Service.
pub(crate) struct PluginObject {
    pub kind: Kind,
    pub name: String,
    /// The object's fields other than `apiVersion`, `kind` and `metadata`.
    pub body: Value,
}

/// Adds a named port to a container, unless the container already has that port number.
pub(super) fn open_port(container: &mut Value, name: &str, port: u16) {
    if !items(&container["ports"]).iter().any(|open| open["containerPort"] == port) {
        append(container, "ports", [json!({"name": name, "containerPort": port})]);
    }
}

/// The labels that select all pods of a Job.
pub(super) fn pod_selector(job_spec: &ResolvedSpec, namespace: &str) -> Value {
    json!({names::JOB_NAME: job_spec.name, names::JOB_NAMESPACE: namespace})
}
