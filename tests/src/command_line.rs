use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use berth_testbed::built;
use serde_json::json;

/// Runs a binary that is expected to refuse its input, and returns the one line that it prints.
pub(crate) fn refusal(binary: &str, flags: &[&str], variables: &[(&str, &str)]) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut command = Command::new(built(binary)?);
    let output = command.env_clear().env("HOME", home.path()).envs(variables.iter().copied()).args(flags).output()?;
    let said = String::from_utf8(output.stderr)?;
    assert!(matches!(output.status.code(), Some(1 | 2)), "{flags:?}: {}: {said}", output.status);
    assert!(said.lines().count() == 1 && said.starts_with(binary), "{flags:?}: {said}");
    Ok(said)
}

#[test]
fn a_bad_flag_gets_one_line_that_names_it() -> Result<()> {
    for (binary, flag, expected) in [
        ("berth-ttl", "--frobnicate", "--frobnicate"),
        ("berth-ttl", "--namespace=Not/Valid", "--namespace"),
        ("berth-ttl", "--ignore-kinds=RayJob", "such as jobs.batch"),
        ("berth-ttl", "--ignore-kinds=jobs", "such as jobs.batch"),
        ("berth-ttl", "--max-deletes-per-second=fast", "--max-deletes-per-second"),
        ("berth-eviction", "--assessment=fast", "safe, upstream"),
        ("berth-job", "--scheduler=yunikorn", "default, volcano"),
        ("berth-ttl", "--propagation-policy=orphan", "foreground, background"),
        ("berth-ttl", "--leader-elect-lease-duration=5s", "longer than --leader-elect-renew-deadline"),
        ("berth-ttl", "--kubeconfig=/no/such/file", "/no/such/file"),
        ("berth-eviction", "--graceful-eviction-timeout=10", "such as 500ms, 15s or 1h30m"),
        ("berth-eviction", "--graceful-eviction-timeout=-1s", "must not be negative"),
        ("berth-job", "--metrics-cert-dir=/certificates", "needs --metrics-secure"),
        ("berth-eviction", "--metrics-bind-address=8080", "such as :8080"),
    ] {
        let said = refusal(binary, &[flag], &[])?;
        assert!(said.contains(expected), "{flag}: {said}");
    }
    assert!(refusal("berth-ttl", &[], &[("BERTH_LOG_LEVEL", "loud")])?.contains("--log-level"));
    assert!(refusal("berth-ttl", &[], &[])?.contains("no usable kubeconfig"));
    Ok(())
}

#[test]
fn an_unreachable_server_gets_one_line_with_its_address() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let server = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let kubeconfig = json!({
        "clusters": [{"name": "down", "cluster": {"server": server}}],
        "contexts": [{"name": "down", "context": {"cluster": "down"}}],
        "current-context": "down",
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, kubeconfig.to_string())?;
    let said = refusal("berth-ttl", &[], &[("KUBECONFIG", &file.path().to_string_lossy())])?;
    assert!(said.contains(&format!("cannot reach the API server at {server}")), "{said}");
    Ok(())
}
