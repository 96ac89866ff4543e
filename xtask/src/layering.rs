//! The crates that decide must not be able to reach a runtime, a socket or a Kubernetes client.

use crate::{Result, cargo};

const PURE_CRATES: [&str; 6] =
    ["berth-api", "berth-core", "berth-eviction-rules", "berth-job-rules", "berth-quota-rules", "berth-ttl-rules"];
const FORBIDDEN: [&str; 6] = ["berth-runtime", "futures", "hyper", "kube", "mio", "tokio"];

pub(crate) fn check() -> Result {
    for name in PURE_CRATES {
        let output =
            cargo().args(["tree", "--locked", "--edges=normal", "--prefix=none", "--package", name]).output()?;
        if !output.status.success() {
            return Err(format!("cargo tree failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        if let Some(found) = forbidden_in(&String::from_utf8(output.stdout)?) {
            return Err(format!("{name} depends on {found}, but must do no I/O").into());
        }
    }
    Ok(())
}

fn forbidden_in(tree: &str) -> Option<&str> {
    let is_of = |name: &str, family: &str| {
        name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    tree.lines()
        .filter_map(|line| line.split(' ').next())
        .find(|name| FORBIDDEN.iter().any(|family| is_of(name, family)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_family_of_crates_is_forbidden() {
        assert_eq!(forbidden_in("berth-core v0.1.0\nkube-client v5.3.0"), Some("kube-client"));
        assert_eq!(forbidden_in("berth-core v0.1.0\nhyperloglog v1.0.0"), None);
    }
}
