//! The commands of the getting-started, how-to and topology pages, run as a reader would paste them into one shell.
//!
//! Every `sh` block is run. If a `text` block follows it, that is what it must print. A `shell` block is not run, since
//! it makes a cluster or needs a tool that the testbed lacks.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_testbed::objects::{self, KUEUE, is_true};
use berth_testbed::{Client, Cluster, Trial, manifests, wait_until, workspace};
use serde_json::Value;

const TEAMS: [&str; 5] = ["vision", "speech", "ranking", "search", "robotics"];
/// What stands for a number of hours when outputs are compared.
const HOURS: &str = "<hours>";

#[test]
fn the_guides_do_what_they_say() -> Result<()> {
    let cluster = Cluster::start("guides")?;
    let trial = Trial::install(&cluster)?;
    let mut replicas = trial.start_controllers()?;
    let (admin, mut shell) = (&cluster.admin, Shell::start(&cluster, &trial)?);
    let (mut getting_started, mut how_to) = (Page::read("getting-started.md")?, Page::read("how-to.md")?);

    getting_started.run_through("Borrow idle GPUs", &mut shell)?;
    await_pods(admin, "vision", "ablation", 4, "h100")?;
    await_pods(admin, "ranking", "sweep", 12, "a100")?;
    getting_started.run_through("Take lent GPUs back", &mut shell)?;
    await_pods(admin, "speech", "transcribe", 4, "h100")?;
    await_pods(admin, "vision", "ablation", 0, "")?;
    getting_started.run_through("Let urgent work go first", &mut shell)?;
    await_pods(admin, "vision", "release", 4, "h100")?;
    await_pods(admin, "vision", "pretrain", 0, "")?;
    getting_started.run_through("Free some GPUs", &mut shell)?;
    await_pods(admin, "vision", "pretrain", 4, "a100")?;
    await_pods(admin, "vision", "ablation", 4, "a100")?;
    getting_started.run_through("Adapt it to real work", &mut shell)?;
    admin.create(&objects::queued_job("search", "needs-cpu", "1", "ready"))?;
    await_pods(admin, "search", "needs-cpu", 1, "")?;

    how_to.run_through("Move a running job", &mut shell)?;
    await_pods(admin, "speech", "transcribe", 4, "h100")?;
    how_to.run_through("Back up with kubectl", &mut shell)?;

    // Leave the cluster as a new installation would find it, with the teams' namespaces and nothing else.
    getting_started.run_through("Remove what you made", &mut shell)?;
    for kind in ["ClusterQueue", "ResourceFlavor", "WorkloadPriorityClass", "LocalQueue", "Workload"] {
        assert!(admin.list(KUEUE, kind, "")?.is_empty(), "a {kind} is left");
    }
    replicas.iter_mut().flatten().try_for_each(|replica| replica.process.terminate().map(drop))?;
    cluster.run("kubectl", &["delete", "usagerecords", "--all"])?;
    TEAMS.iter().try_for_each(|team| admin.create(&objects::namespace(team)).map(drop))?;
    let _replicas = trial.start_controllers()?;
    let ledger = admin.handle(&objects::named("berth.dev/v1alpha1", "UsageRecord", "", "ledger"));
    wait_until("the new ledger", || Ok(ledger.find()?.is_some()))?;

    how_to.run_through("Restore with kubectl", &mut shell)?;
    shell.run("add_team vision 6 0").context("the restored queues cannot be applied again")?;
    let saved = manifests(&shell.directory.join("berth-usage.yaml"))?;
    let saved = saved.first().and_then(|list| list["items"].as_array()).context("the backup is no list")?;
    assert!(saved.iter().any(|record| record["spec"]["usage"][0].is_object()), "the backup has no usage");
    for record in saved {
        assert_eq!(admin.handle(record).get()?["spec"]["usage"], record["spec"]["usage"]);
    }
    ledger.wait("the lost time to be marked", |ledger| ledger["spec"]["estimated"][0].is_object())?;
    assert!(getting_started.steps.is_empty() && how_to.steps.is_empty(), "a section is not run");

    // This comes last, since its usage would show in the reports of the other pages.
    Page::read("topology.md")?.run_through("Place a gang on one rack", &mut shell)
}

#[test]
fn outputs_may_differ_only_in_what_varies() {
    let shown = "vision/job-tune-e136d:  4 gpu, priority 100, 3s ago at 2026-01-01T10:00:00Z";
    let is_same = |old, new| comparable(shown) == comparable(&shown.replace(old, new));
    assert!([("e136d", "0a1b2"), ("3s", "1m5s"), ("2026", "2027"), ("  ", " ")].iter().all(|it| is_same(it.0, it.1)));
    assert!([("tune", "train"), ("4", "8"), ("100", "10"), ("gpu", "cpu")].iter().all(|it| !is_same(it.0, it.1)));
}

/// Waits until a Job has exactly `count` pods, all of them ready and on nodes whose name has `gpu` in it.
fn await_pods(admin: &Client, namespace: &str, job: &str, count: usize, gpu: &str) -> Result<()> {
    let is_placed =
        |pod: &Value| is_true(pod, "Ready") && pod["spec"]["nodeName"].as_str().is_some_and(|node| node.contains(gpu));
    wait_until(&format!("{count} pods of {job}"), || {
        let mut pods = admin.list("v1", "Pod", namespace)?;
        pods.retain(|pod| pod["metadata"]["ownerReferences"][0]["name"] == job);
        Ok(pods.len() == count && pods.iter().all(is_placed))
    })
}

/// One `sh` block of a page.
struct Step {
    heading: String,
    commands: String,
    /// The `text` block that follows it.
    output: Option<String>,
}

/// The steps of a page that have yet to be run.
struct Page {
    steps: VecDeque<Step>,
}

impl Page {
    fn read(name: &str) -> Result<Self> {
        let page = fs::read_to_string(workspace().join("docs").join(name))?;
        let (mut steps, mut heading) = (VecDeque::new(), "");
        let mut lines = page.lines();
        while let Some(line) = lines.next() {
            if line.starts_with('#') {
                heading = line.trim_start_matches(['#', ' ']);
            }
            let Some(language) = line.strip_prefix("```") else { continue };
            let block = lines.by_ref().take_while(|line| *line != "```").collect::<Vec<_>>().join("\n");
            match language {
                "sh" => steps.push_back(Step { heading: heading.to_owned(), commands: block, output: None }),
                "text" => {
                    let step = steps.back_mut().filter(|step| step.heading == heading && step.output.is_none());
                    let step = step.with_context(|| format!("no command prints this:\n{block}"))?;
                    step.output = Some(block);
                }
                _ => ensure!(["shell", "yaml", "promql"].contains(&language), "{name} has a block in {language:?}"),
            }
        }
        Ok(Self { steps })
    }

    /// Runs the steps up to the last one under this heading.
    fn run_through(&mut self, heading: &str, shell: &mut Shell) -> Result<()> {
        let last = self.steps.iter().rposition(|step| step.heading == heading).context("no such heading")?;
        self.steps.drain(..=last).try_for_each(|step| {
            match &step.output {
                None => shell.run(&step.commands),
                Some(output) => shell.await_output(&step.commands, output),
            }
            .with_context(|| format!("under {:?}:\n{}", step.heading, step.commands))
        })
    }
}

/// A shell that keeps its functions and variables from one block to the next, and ends when a command fails.
struct Shell {
    child: Child,
    replies: BufReader<ChildStdout>,
    directory: PathBuf,
}

impl Shell {
    fn start(cluster: &Cluster, trial: &Trial) -> Result<Self> {
        let directory = cluster.scratch().join("home");
        fs::create_dir(&directory)?;
        let mut command = Command::new("sh");
        command.arg("-e").current_dir(&directory).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env("HOME", &directory).env("KUBECONFIG", cluster.kubeconfig());
        let mut child = command.env("PATH", format!("{}:/usr/bin:/bin", trial.commands.display())).spawn()?;
        let replies = BufReader::new(child.stdout.take().context("the shell has no output")?);
        Ok(Self { child, replies, directory })
    }

    /// Runs commands that must all succeed.
    fn run(&mut self, commands: &str) -> Result<()> {
        self.output_of(commands, ". ./commands").map(drop)
    }

    /// Runs commands until they print `expected`, which may be an error. They change nothing, and a reader gives the
    /// controllers more time than this test does.
    fn await_output(&mut self, commands: &str, expected: &str) -> Result<()> {
        let mut printed = String::new();
        let waited = wait_until("the output that the page shows", || {
            printed = self.output_of(commands, "{ (. ./commands) || true; }")?;
            Ok(comparable(&printed) == comparable(expected))
        });
        waited.with_context(|| format!("the page shows:\n{expected}\n\nbut it prints:\n{printed}"))
    }

    fn output_of(&mut self, commands: &str, invocation: &str) -> Result<String> {
        fs::write(self.directory.join("commands"), format!("{commands}\n"))?;
        let input = self.child.stdin.as_mut().context("the shell has no input")?;
        writeln!(input, "{invocation} </dev/null >output 2>&1; echo")?;
        let has_ended = self.replies.read_line(&mut String::new())? == 0;
        let output = fs::read_to_string(self.directory.join("output"))?;
        ensure!(!has_ended, "a command failed:\n{output}");
        // The plugin reports its progress whenever the server is slow.
        let is_progress = |line: &&str| line.starts_with("Reading: ") && line.ends_with(" objects so far\n");
        Ok(output.split_inclusive('\n').filter(|line| !is_progress(line)).collect())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // `wait` closes the shell's input first, which ends it.
        let _ = self.child.wait();
    }
}

/// The words of each line of an output, with placeholders for what varies from run to run.
fn comparable(output: &str) -> Vec<Vec<&str>> {
    let words = |line| {
        let words = str::split(line, [' ', ',', '(', ')']).filter(|word| !word.is_empty());
        let mut words: Vec<_> = words.map(masked).collect();
        // A row of usage ends with a chart that has one bar for each day of the month so far.
        if words.contains(&HOURS) {
            words.pop();
        }
        words
    };
    output.trim().lines().map(words).collect()
}

fn masked(word: &str) -> &str {
    let bare = word.trim_end_matches([':', '.']);
    let has_digits_and = |others: &str| {
        bare.contains(|it: char| it.is_ascii_digit())
            && bare.chars().all(|it| it.is_ascii_digit() || others.contains(it))
    };
    match bare.rsplit_once('-') {
        Some((workload, hash)) if workload.contains("job-") && hash.len() == 5 => workload,
        Some(_) if bare.len() == 36 && has_digits_and("abcdef-") => "<uid>",
        Some(_) if has_digits_and("-T:Z") => "<time>",
        None if bare.ends_with(['m', 's']) && has_digits_and("ms") => "<age>",
        None if bare.contains('.') && has_digits_and(".") => HOURS,
        _ => word,
    }
}
