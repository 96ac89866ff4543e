//! Plugins read their arguments as Volcano's do, which is with Go's `flag` package and without failing.

use crate::pods::env;
use crate::*;

fn made_with(plugin: &str, arguments: &[&str]) -> Made {
    made(json!({"tasks": [task("master", 1), task("worker", 1)], "plugins": {plugin: arguments}}))
}

#[test]
fn a_bad_argument_gets_a_warning_and_the_job_runs() {
    for (plugin, arguments, cause) in [
        ("ssh", &["--no-root"][..], "plugin ssh: it has no flag --no-root, so that argument and all after it are"),
        ("env", &["--verbose=1"], "no flag --verbose"),
        ("hcclrank", &["-h"], "no flag --h"),
        ("mpi", &[""], "is not a flag"),
        ("svc", &["--disable-network-policy", "true"], "is not a flag"),
        ("svc", &["-disable-network-policy=yes"], "true or false"),
        ("pytorch", &["--wait-master-timeout=5m"], "must be a number"),
        ("ssh", &["--ssh-port"], "needs a value"),
        ("ssh", &["--ssh-port=70000"], "so 22 is used"),
        ("ssh", &["--ssh-private-key=hidden"], "authorized_keys is empty"),
        ("ssh", &["--ssh-public-key=hidden"], "is ignored without"),
        ("ssh", &["--private-key=hidden"], "no flag --private-key"),
    ] {
        let Made { pods, warnings, .. } = made_with(plugin, arguments);
        assert_eq!((pods.len(), warnings.len()), (2, 1), "{arguments:?}");
        assert!(warnings[0].contains(cause) && !warnings[0].contains("hidden"), "{warnings:?}");
    }
}

#[test]
fn no_root_changes_nothing() {
    assert_eq!(made_with("ssh", &["--no-root"]).pods, made_with("ssh", &[]).pods);
}

#[test]
fn the_flags_before_a_bad_argument_apply_and_those_after_it_do_not() {
    for (arguments, port) in [
        (&["--port=1", "--port", "2"][..], "2"),
        (&["--port=1", "--other", "--port=2"], "1"),
        (&["--other=1", "--port=2"], "23456"),
        (&["--", "--port=2"], "23456"),
        (&["---port=2"], "23456"),
        (&["--wait-master-enabled", "true", "--port=2"], "23456"),
        (&["--wait-master-timeout=-1", "--port=2"], "2"),
    ] {
        assert_eq!(env(&made_with("pytorch", arguments).pods[0], "MASTER_PORT"), port, "{arguments:?}");
    }
}

#[test]
fn numbers_are_gos() {
    let port =
        |text: &str| made_with("pytorch", &["--port", text]).pods.pop().map(|it| env(&it, "MASTER_PORT").clone());
    for text in ["80", "+80", "8_0", "0x50", "0X_50", "0120", "0o120", "0b1010000"] {
        assert_eq!(port(text), Some(json!("80")), "{text}");
    }
    for text in ["", "-80", "++80", "080", "_80", "80_", "8__0", "0x", "0x+50", " 80", "8e1"] {
        assert_eq!(port(text), None, "{text}");
    }
}
