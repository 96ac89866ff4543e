use std::process::Command;

use anyhow::{Result, ensure};
use berth_core::quantity::Quantity;
use berth_core::write::Outcome;
use berth_core::{duration, selector};
use berth_job_rules::{Engine, Input, JobRecord, Request, Scheduler, Settings};
use berth_testbed::objects::{volcano_job, volcano_task};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{factor, jumble, rounds};

const CONFINED: &str = "FUZZ_IS_CONFINED";
const NUMBERS: [&str; 12] =
    ["0", "1", "7", "000", "1024", "65536", "9223372036854775807", "18446744073709551616", ".", ".5", "-", "+"];

/// Runs the calling test again in a process with capped resources, and there tries many inputs. `try_one` returns
/// whether its input was accepted.
fn fuzz(usual_rounds: u64, try_one: impl Fn(&mut Rng) -> bool) -> Result<()> {
    if std::env::var_os(CONFINED).is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let output = Command::new(std::env::current_exe()?).env(CONFINED, "1").args(["--exact", &test]).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success() && said.contains(" 1 passed"), "{}: {said}", output.status);
        return Ok(());
    }
    berth_testbed::confine(None, 64 << 20, 60 * factor())?;
    let accepted = rounds(usual_rounds).filter(|seed| try_one(&mut Rng::with_seed(*seed))).count() as u64;
    let all = rounds(usual_rounds).end;
    ensure!(accepted > all / 100 && all - accepted > all / 100, "{accepted} of {all} are accepted, which tests little");
    Ok(())
}

#[test]
fn quantities() -> Result<()> {
    let pieces = [&NUMBERS[..], &["n", "m", "k", "E", "Ki", "Ei", "e", "e-", "e18", "i", " "]].concat();
    fuzz(100_000, |random| {
        let text = jumble(random, &pieces);
        let check = |quantity: Quantity| {
            assert_eq!(quantity.to_string().parse(), Ok(quantity), "{text:?}");
            assert_eq!(quantity.units().signum(), quantity.milli().signum(), "{text:?}");
            let more = quantity.saturating_mul(u32::MAX).saturating_add(quantity);
            assert_eq!(more.to_string().starts_with('-'), quantity.is_negative(), "{text:?}");
        };
        text.parse().map(check).is_ok()
    })
}

#[test]
fn durations() -> Result<()> {
    let pieces = [&NUMBERS[..], &["ns", "\u{b5}s", "ms", "s", "m", "h", "d", "w", "1h", "30s"]].concat();
    fuzz(100_000, |random| {
        let text = jumble(random, &pieces);
        let with_days = duration::parse_with_days(&text);
        if let Ok(parsed) = duration::parse(&text) {
            assert_eq!(with_days, Ok(parsed), "{text:?}");
            assert_eq!(duration::parse(&format!("{}ns", parsed.as_nanos())), Ok(parsed), "{text:?}");
        }
        with_days.inspect(|parsed| assert!(!parsed.is_negative(), "{text:?}")).is_ok()
    })
}

#[test]
fn selectors() -> Result<()> {
    let pieces = ["a", "b.c/d", "=", "==", "!=", "!", " in ", " notin ", "(", ")", "(x,y)", ",", " "];
    fuzz(50_000, |random| {
        let text = jumble(random, &pieces);
        selector::parse(&text).map(|parsed| assert_eq!(selector::validate(&parsed), Ok(()), "{text:?}")).is_ok()
    })
}

#[test]
fn plugin_arguments() -> Result<()> {
    let plugins = [
        ("env", &["verbose"][..]),
        ("svc", &["publish-not-ready-addresses", "disable-network-policy"]),
        ("ssh", &["ssh-private-key", "ssh-public-key", "ssh-key-file-path", "ssh-port"]),
        ("pytorch", &["master", "worker", "port", "wait-master-enabled", "wait-master-timeout", "wait-master-image"]),
        ("tensorflow", &["ps", "worker", "chief", "port"]),
        ("hcclrank", &["master", "worker"]),
        ("mpi", &["master", "worker", "port"]),
        ("ray", &["head", "worker", "port", "headContainer", "dashboardPort"]),
    ];
    let values = [&NUMBERS[..], &["true", "master", "worker", "head", "=", "/", "..", "$(x)", "'", "\n"]].concat();
    fuzz(4000, |random| {
        let (plugin, flags) = plugins[random.usize(..plugins.len())];
        let argument = |random: &mut Rng| {
            let (flag, value) = (flags[random.usize(..flags.len())], jumble(random, &values));
            [format!("--{flag}={value}"), format!("-{flag}"), value][random.usize(..5) % 3].clone()
        };
        let arguments: Vec<_> = (0..random.usize(..4)).map(|_| argument(random)).collect();
        let tasks = ["master", "worker", "head"].map(|name| volcano_task(name, 1));
        let (pods, warnings) =
            run(&volcano_job("team", "run", json!({"tasks": tasks, "plugins": {plugin: arguments}})));
        assert!(
            [(3, 0), (3, 1), (0, 1)].contains(&(pods, warnings)),
            "{plugin} {arguments:?}: {pods} pods, {warnings} warnings"
        );
        warnings == 0
    })
}

/// How many pods and warnings a new Job gets.
fn run(job: &Value) -> (usize, usize) {
    let (mut engine, mut pods) = (Engine::new(Settings { scheduler: Scheduler::Default, gang_timeout: None }), 0);
    engine.receive(Input::Job(Box::new(JobRecord::read(Ok(serde_json::from_str(&job.to_string()).unwrap())))));
    for _ in 0..3 {
        for action in engine.step(jiff::Timestamp::UNIX_EPOCH) {
            pods += usize::from(matches!(action.request, Request::Create { .. }));
            engine.complete(action.handle, Outcome::Stored, None, jiff::Timestamp::UNIX_EPOCH);
        }
    }
    (pods, engine.take_events().len())
}
