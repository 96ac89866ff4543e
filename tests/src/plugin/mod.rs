//! The kubectl plugin, beside the controllers and without them.

mod dashboard;
mod dashboard_scene;
mod doctor;
mod files;
mod habits;
mod kinds;
mod predictions;
pub(crate) mod tenant;
mod topology;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use berth_testbed::objects::{named, with};
use berth_testbed::{Cluster, built, wait_until};
use serde_json::{Value, json};

fn plugin(kubeconfig: &Path, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(built("kubectl-berth")?);
    command.env("KUBECONFIG", kubeconfig).args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Runs the plugin and returns its standard output. If it fails, the error is its standard error.
fn run(kubeconfig: &Path, arguments: &[&str], input: impl AsRef<[u8]>) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, input)?;
    let output = plugin(kubeconfig, arguments)?.stdin(file.reopen()?).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8(output.stderr)?);
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs the plugin with `-o json`, and parses the output.
pub(crate) fn ask(kubeconfig: &Path, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&run(kubeconfig, &[arguments, &["-o", "json"]].concat(), "")?)?)
}

/// One field of each member of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().map(|member| member[field].as_str().unwrap_or("-")).collect()
}

/// The kubeconfig of someone who may only list `resources`: in `namespace`, or everywhere if that is empty.
fn viewer(cluster: &Cluster, name: &str, namespace: &str, resources: &[&str]) -> Result<std::path::PathBuf> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let (version, role) = (format!("{RBAC}/v1"), if namespace.is_empty() { "ClusterRole" } else { "Role" });
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}]});
    let subject = json!({"kind": "ServiceAccount", "namespace": "default", "name": name});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": role, "name": name}, "subjects": [subject]});
    cluster.admin.create(&named("v1", "ServiceAccount", "default", name))?;
    cluster.admin.create(&with(named(&version, role, namespace, name), rules))?;
    cluster.admin.create(&with(named(&version, &format!("{role}Binding"), namespace, name), binding))?;
    let kubeconfig = cluster.account_kubeconfig(name, "default", name)?;
    let place = if namespace.is_empty() { "default" } else { namespace };
    wait_until("RBAC to take effect", || Ok(ask(&kubeconfig, &["get", "jobs", "-n", place]).is_ok()))?;
    Ok(kubeconfig)
}
