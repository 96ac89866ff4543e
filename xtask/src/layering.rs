//! Checks which crates may depend on which.

use crate::{Result, cargo, workspace};

/// The crates that decide. They must not be able to reach a runtime, a socket or a Kubernetes client.
const PURE_CRATES: [&str; 13] = [
    "berth-admission",
    "berth-api",
    "berth-core",
    "berth-devices",
    "berth-eviction-rules",
    "berth-integrations",
    "berth-job-rules",
    "berth-ledger",
    "berth-provisioning",
    "berth-quota-rules",
    "berth-topology",
    "berth-ttl-rules",
    "berth-workload",
];
/// Each stands for a family of crates too, as `kube` does for `kube-client`.
const IO_CRATES: [&str; 6] = ["berth-runtime", "futures", "hyper", "kube", "mio", "tokio"];

/// Crates, each with those that it must not depend on, even indirectly.
const SEAMS: [(&str, &[&str]); 6] = [
    ("berth-job", &["berth-admission", "berth-devices", "berth-ledger", "berth-quota-rules"]),
    ("berth-integrations", &["berth-admission", "berth-ledger"]),
    ("berth-admission", &["berth-integrations", "berth-ledger"]),
    ("berth-ledger", &["berth-admission", "berth-integrations"]),
    ("berth-provisioning", &["berth-admission", "berth-integrations", "berth-ledger", "berth-topology"]),
    ("berth-topology", &["berth-admission", "berth-integrations", "berth-ledger"]),
];

pub(crate) fn check() -> Result {
    for name in PURE_CRATES {
        if let Some(found) = io_crate_in(&tree(&["--edges=normal", "--package", name])?) {
            return Err(format!("{name} depends on {found}, but must do no I/O").into());
        }
    }
    for (name, forbidden) in SEAMS {
        if let Some(found) = others_in(&tree(&["--edges=normal", "--package", name])?).find(|it| forbidden.contains(it))
        {
            return Err(format!("{name} depends on {found}, but must know nothing of it").into());
        }
    }
    for directory in std::fs::read_dir(workspace().join("bins"))? {
        let binary = directory?.file_name().to_string_lossy().into_owned();
        if let Some(user) = others_in(&tree(&["--workspace", "--invert", &binary])?).next() {
            return Err(format!("{user} depends on the binary {binary}. Move what they share into crates/").into());
        }
    }
    Ok(())
}

/// The output of `cargo tree`: one crate on each line, and first the one that was asked about.
fn tree(arguments: &[&str]) -> Result<String> {
    let output = cargo().args(["tree", "--locked", "--prefix=none"]).args(arguments).output()?;
    if !output.status.success() {
        return Err(format!("cargo tree failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn others_in(tree: &str) -> impl Iterator<Item = &str> {
    tree.lines().skip(1).filter_map(|line| line.split_whitespace().next())
}

fn io_crate_in(tree: &str) -> Option<&str> {
    let is_of = |name: &str, family: &str| {
        name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    others_in(tree).find(|name| IO_CRATES.iter().any(|family| is_of(name, family)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_family_of_crates_is_forbidden() {
        assert_eq!(io_crate_in("berth-core v0.1.0\nkube-client v5.3.0"), Some("kube-client"));
        assert_eq!(io_crate_in("berth-core v0.1.0\nhyperloglog v1.0.0"), None);
    }
}
