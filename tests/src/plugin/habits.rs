//! The conventions of kubectl that the plugin follows: selection, output, errors and completion.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use berth_testbed::objects::{self, true_condition, with};
use berth_testbed::{Faults, built, crds, program, wait_until};
use serde_json::json;

use super::{ask, each, plugin, run};
use crate::{api_server, assert_refused};

/// A child process that is killed when the test ends, even if it fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn it_selects_prints_and_fails_as_kubectl_does() -> Result<()> {
    let cluster = api_server("plugin-habits", &crds::under_test()?)?;
    let (admin, kubeconfig) = (&cluster.admin, cluster.kubeconfig());
    admin.create(&objects::namespace("team"))?;
    admin.create(&with(objects::job("team", "a", "1", "ready"), json!({"metadata": {"labels": {"app": "x"}}})))?;
    admin.create(&objects::job("default", "b", "1", "ready"))?;
    let set = admin.create(&objects::job_set("team", "c", 3600))?;
    let failed = with(true_condition("Failed", "Failed", 0), json!({"message": "\u{1b}[2J\u{9b}\r\u{7}"}));
    set.patch_status(json!({"conditions": [failed]}))?;

    for (arguments, expected) in [
        ("get", "b"),
        ("get -A", "b a c"),
        ("-n team get Jobs", "a"),
        ("get js,jobs.batch -n team", "a c"),
        ("get -A -l app=x", "a"),
        ("get job/b --context testbed", "b"),
        ("get -A --sort-by .metadata.name", "a b c"),
        ("get -A --state failed,succeeded", "c"),
        ("get --as bob --as-uid 7 --as-group staff --as-group system:masters --request-timeout 0", "b"),
    ] {
        let listing = ask(&kubeconfig, &arguments.split(' ').collect::<Vec<_>>())?;
        assert_eq!(each(&listing["items"], "name").join(" "), expected, "{arguments}");
    }
    for (arguments, words) in [
        ("get jbos", "\"jbos\" is not a kind"),
        ("get taskruns", "does not have taskruns.tekton.dev"),
        ("get job/none", "there is no job named \"none\" in namespace default"),
        ("get -l a=(", "not a label requirement"),
        ("tree job/a", "there is no Job default/a"),
        ("why job/a", "no Event about it"),
        ("why job/a,b", "expected a name"),
        ("get --context other", "other"),
        ("get --as bob", "forbidden"),
        ("get --as-group staff", "need --as"),
        ("get --sort-by .nmae", "no row has the field .nmae"),
        ("get -o jsonpath={.items", "not closed"),
        ("why js/c -n team -o name", "use -o jsonpath"),
        ("get --kubeconfig /none", "no usable kubeconfig"),
    ] {
        assert_refused(run(&kubeconfig, &arguments.split(' ').collect::<Vec<_>>(), ""), words);
    }
    for (command, format) in
        ["why", "tree", "get"].into_iter().flat_map(|it| ["table", "wide", "json", "yaml"].map(|format| (it, format)))
    {
        let text = run(&kubeconfig, &[command, "js/c", "-n", "team", "-o", format], "")?;
        assert!(text.chars().all(|it| it == '\n' || !it.is_control()), "{text:?}");
    }
    assert_eq!(ask(&kubeconfig, &["tree", "js/c", "-n", "team"])?["message"], failed["message"]);

    let print = |arguments: &str| run(&kubeconfig, &arguments.split(' ').collect::<Vec<_>>(), "");
    for format in ["name", r#"jsonpath={range .items[*]}{.kind}{"\t"}{.metadata.name}{"\n"}{end}"#] {
        let arguments = ["get", "jobs,jobsets", "-n", "team", "-o", format];
        assert_eq!(run(&kubeconfig, &arguments, "")?, cluster.run("kubectl", &arguments)?);
    }
    assert!(print("get --no-headers")?.starts_with("job/b "));
    assert!(print("version -o jsonpath={.kubernetes}")?.starts_with("v1."));
    assert!(print("version --as bob")?.contains("Controllers    unknown"));

    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let unread = plugin(&kubeconfig, &["get", "-A"])?.stdout(writer).output()?;
    // Whether it reports progress depends on how fast the server answers. It must say nothing else.
    let is_progress = |line: &str| {
        let count = line.strip_prefix("Reading: ").and_then(|rest| rest.strip_suffix(" objects so far"));
        count.is_some_and(|count| count.parse::<usize>().is_ok())
    };
    assert!(unread.status.success() && str::from_utf8(&unread.stderr)?.lines().all(is_progress), "{unread:?}");

    for (no_color, has_colour) in [("", true), ("1", false)] {
        let (mut terminal, screen) = berth_testbed::terminal()?;
        plugin(&kubeconfig, &["get"])?.env("NO_COLOR", no_color).env("TERM", "xterm").stdout(screen).status()?;
        let mut shown = [0; 4];
        terminal.read_exact(&mut shown)?;
        assert_eq!(&shown, if has_colour { b"\x1b[1m" } else { b"NAME" });
    }

    let mut watch = Running(plugin(&kubeconfig, &["get", "js", "-n", "team", "-w"])?.spawn()?);
    let mut lines = BufReader::new(watch.0.stdout.take().context("no output")?).lines();
    let mut next = || {
        Ok::<_, anyhow::Error>(
            lines.next().context("it has ended")??.split_whitespace().take(2).collect::<Vec<_>>().join(" "),
        )
    };
    assert_eq!([next()?, next()?], ["NAME PHASE", "jobset/c Finished"]);
    admin.create(&objects::job_set("team", "d", 0))?;
    assert_eq!(next()?, "jobset/d Unknown");
    set.delete()?;
    assert_eq!(next()?, "jobset/c Deleted");

    let (slow, proxy) = cluster.kubeconfig_behind_proxy(Faults { hold_reads: Some("jobsets"), ..Faults::default() })?;
    let mut waiting = Running(plugin(&slow, &["why", "js/d", "-n", "team"])?.spawn()?);
    let mut told = BufReader::new(waiting.0.stderr.take().context("no output")?).lines();
    assert!(told.next().context("it has ended")??.starts_with("Reading: "));
    assert_refused(run(&slow, &["get", "js", "-n", "team", "--request-timeout=2s"], ""), "no answer within 2s");
    proxy.set(Faults::default());
    assert!(waiting.0.wait()?.success());
    Ok(())
}

#[test]
fn kubectl_completes_it() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempfile::tempdir()?;
    let script = directory.path().join("kubectl_complete-berth");
    std::fs::write(&script, run("nowhere".as_ref(), &["completion"], "")?)?;
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755))?;
    let path = std::env::join_paths([directory.path().to_owned(), built("")?, built("programs")?])?;
    for (words, expected) in [("w", "why"), ("why vc", "vcjob"), ("plan --off", "--offline"), ("get -o y", "yaml")] {
        // Another test's child may still hold the script open, and then it cannot be run.
        wait_until(words, || {
            let mut kubectl = Command::new(program("kubectl")?);
            let output = kubectl.env("PATH", &path).args(["__complete", "berth"]).args(words.split(' ')).output()?;
            Ok(String::from_utf8(output.stdout)? == format!("{expected}\n:4\n"))
        })?;
    }
    Ok(())
}
