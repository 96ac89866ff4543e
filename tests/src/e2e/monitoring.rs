//! Checks the dashboard and the alerts: on a real Prometheus that scrapes the controllers, and on made-up series.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_testbed::objects::{self, KUEUE, is_true, named, now, with, with_spec};
use berth_testbed::{Client, Prometheus, http_get, manifests, program, wait_for, wait_until, workspace};
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
/// The names of the two teams. Each has a namespace, a LocalQueue and a ClusterQueue of its name.
const VISION: &str = "vision";
const SPEECH: &str = "speech";

/// Creates queues and work of its own, none of which needs a pod to run. All four controllers must run, with two replicas
/// each and a ledger interval of a few seconds, and Karmada's CRDs must be installed.
pub(super) fn check(prometheus: &Prometheus, admin: &Client) -> Result<()> {
    let replicas = wait_for("every replica to be scraped", || {
        Ok(Some(prometheus.query("count by (instance) (berth_build_info)")?).filter(|all| all.len() == 8))
    })?;
    share_gpus(admin)?;
    leave_something_of_everything(admin)?;

    let (dashboard, rules) = (Dashboard::read()?, rules()?);
    every_query_gives_series(prometheus, &dashboard)?;
    panels_show_how_gpus_are_shared(prometheus, &dashboard)?;
    rules_name_metrics_that_exist(prometheus, &rules)?;
    for replica in &replicas {
        promtool(&["check", "metrics"], &http_get(text(&replica["metric"]["instance"]), "/metrics")?.1)?;
    }
    series_go_with_their_queues(prometheus, admin)?;

    promtool(&["test", "rules", "tests/data/alerts.yaml"], "")?;
    promtool(&["test", "rules", "/dev/stdin"], &dashboard.promtool_tests()?.to_string())
}

#[test]
fn panels_have_their_own_ids_and_titles_and_do_not_overlap() -> Result<()> {
    let dashboard = Dashboard::read()?;
    let (mut ids, mut titles, mut cells) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for panel in dashboard.panels() {
        let title = text(&panel["title"]);
        assert!(ids.insert(panel["id"].as_u64().context("no id")?) && titles.insert(title), "{title} is there twice");
        let number = |name: &str| panel["gridPos"][name].as_u64().with_context(|| format!("{title} has no {name}"));
        let (left, top, width, height) = (number("x")?, number("y")?, number("w")?, number("h")?);
        assert!(width * height > 0 && left + width <= 24, "{title} is not on the grid");
        for cell in (left..left + width).flat_map(|column| (top..top + height).map(move |row| (column, row))) {
            assert!(cells.insert(cell), "{title} overlaps another panel");
        }
        assert_eq!(panel["type"] == "row", items(&panel["targets"]).next().is_none(), "{title}");
    }
    assert_eq!(dashboard.panels().nth(1).map(|panel| text(&panel["title"])), Some("GPUs in use"));
    Ok(())
}

#[test]
fn every_alert_has_a_test_and_a_runbook() -> Result<()> {
    let read = |path| std::fs::read_to_string(workspace().join(path));
    let (tests, runbooks, rules) = (read("tests/data/alerts.yaml")?, read("docs/alerts.md")?, rules()?);
    let alerts: Vec<_> = rules.iter().filter(|rule| rule["alert"].is_string()).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        let name = text(&alert["alert"]);
        assert!(tests.contains(name) && runbooks.contains(&format!("## {name}\n")), "{name} lacks a test or a runbook");
        assert_eq!(alert["annotations"]["runbook"], format!("docs/alerts.md#{}", name.to_lowercase()));
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn promtool(arguments: &[&str], input: &str) -> Result<()> {
    let mut command = Command::new(program("promtool")?);
    let mut child = command.current_dir(workspace()).args(arguments).stdin(Stdio::piped()).spawn()?;
    child.stdin.take().context("no input")?.write_all(input.as_bytes())?;
    ensure!(child.wait()?.success(), "promtool {arguments:?} failed");
    Ok(())
}

/// The alerting and recording rules of every group.
fn rules() -> Result<Vec<Value>> {
    let file = manifests(&workspace().join("deploy/chart/monitoring/alerts.yaml"))?.remove(0);
    Ok(items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect())
}

/// The values that a user has chosen for the dashboard's variables. A variable that is not named has its default.
type Choices<'a> = &'a [(&'a str, &'a str)];

struct Dashboard(Value);

impl Dashboard {
    fn read() -> Result<Self> {
        Ok(Self(serde_json::from_slice(&std::fs::read(workspace().join("deploy/chart/monitoring/dashboard.json"))?)?))
    }

    fn panels(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["panels"])
    }

    fn variables(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["templating"]["list"]).filter(|variable| variable["type"] != "datasource")
    }

    /// An expression with its variables replaced, as Grafana sends it.
    fn substitute(&self, expression: &str, choices: Choices) -> Result<String> {
        let mut expression = expression.to_owned();
        for variable in self.variables() {
            let name = text(&variable["name"]);
            let default = variable["allValue"].as_str().unwrap_or(text(&variable["current"]["value"]));
            let value = choices.iter().find(|(chosen, _)| *chosen == name).map_or(default, |(_, value)| value);
            expression = expression.replace(&format!("${name}"), value);
        }
        ensure!(!expression.replace("$1", "").contains('$'), "{expression} has an unknown variable");
        Ok(expression)
    }

    /// The queries of the panel with this title.
    fn targets(&self, title: &str) -> Result<impl Iterator<Item = &Value> + use<'_>> {
        let panel = self.panels().find(|panel| panel["title"] == title);
        Ok(items(&panel.with_context(|| format!("no panel is titled {title}"))?["targets"]))
    }

    /// What a panel shows now: the value of each line, by its legend.
    fn lines(&self, prometheus: &Prometheus, title: &str, choices: Choices) -> Result<BTreeMap<String, f64>> {
        let mut lines = BTreeMap::new();
        for target in self.targets(title)? {
            for series in prometheus.query(&self.substitute(text(&target["expr"]), choices)?)? {
                let mut legend = text(&target["legendFormat"]).to_owned();
                for (label, value) in series["metric"].as_object().into_iter().flatten() {
                    legend = legend.replace(&["{{", label, "}}"].concat(), text(value));
                }
                ensure!(!legend.contains("{{") && !lines.contains_key(&legend), "{title} has a bad line {legend}");
                lines.insert(legend, text(&series["value"][1]).parse()?);
            }
        }
        Ok(lines)
    }

    /// The tests of `tests/data/dashboard.yaml`, with each panel's title replaced by its first query.
    fn promtool_tests(&self) -> Result<Value> {
        let mut file = manifests(&workspace().join("tests/data/dashboard.yaml"))?.remove(0);
        for test in file["tests"].as_array_mut().context("no tests")? {
            for case in test["promql_expr_test"].as_array_mut().context("no cases")? {
                let target = self.targets(text(&case["expr"]))?.next().context("no query")?;
                case["expr"] = json!(self.substitute(text(&target["expr"]), &[])?);
            }
        }
        Ok(file)
    }
}

/// Makes two teams in one cohort, which hold and wait for these GPUs once it returns:
///
/// | Team | Quota | Holds | Waits for |
/// |---|---|---|---|
/// | vision | 4 a100, 2 h100 | 6 a100 | 5 of either flavor |
/// | speech | 4 a100, 2 h100 | 2 h100, by preempting a Workload of its own | 1 h100 |
fn share_gpus(admin: &Client) -> Result<()> {
    for flavor in ["a100", "h100"] {
        admin.create(&objects::flavor(flavor, json!({"nodeLabels": {"gpu": flavor}})))?;
    }
    for team in [VISION, SPEECH] {
        let flavor = |name, quota, limit| json!({"name": name, "resources": [{"name": GPU, "nominalQuota": quota, "borrowingLimit": limit}]});
        let spec = json!({
            "cohortName": "gpus",
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor("a100", "4", "3"), flavor("h100", "2", "0")]}],
        });
        admin.create(&objects::namespace(team))?;
        admin.create(&with_spec(KUEUE, "ClusterQueue", "", team, spec))?;
        admin.create(&objects::local_queue(team, team, team))?;
    }
    let submit = |team, name, gpus: u32, node_selector: Value, priority: i32| {
        let resources = json!({"requests": {GPU: "1"}, "limits": {GPU: "1"}});
        let containers = json!([{"name": "main", "image": "trainer:1", "resources": resources}]);
        let pod = json!({"restartPolicy": "Never", "nodeSelector": node_selector, "containers": containers});
        let pod_sets = json!([{"name": "main", "count": gpus, "template": {"spec": pod}}]);
        let spec = json!({"queueName": team, "priority": priority, "podSets": pod_sets});
        admin.create(&with_spec(KUEUE, "Workload", team, name, spec))
    };
    let is_admitted = |workload: &Value| is_true(workload, "Admitted");
    submit(VISION, "borrower", 6, json!({"gpu": "a100"}), 0)?.wait("its admission", is_admitted)?;
    let victim = submit(SPEECH, "victim", 2, json!({"gpu": "h100"}), 0)?;
    victim.wait("its admission", is_admitted)?;
    let preemptor = submit(SPEECH, "preemptor", 2, json!({"gpu": "h100"}), 10)?;
    victim.wait("its eviction", |workload| is_true(workload, "Evicted"))?;
    victim.delete()?;
    preemptor.wait("its admission", is_admitted)?;
    submit(VISION, "either", 5, json!({}), 0)?;
    submit(SPEECH, "particular", 1, json!({"gpu": "h100"}), 0).map(drop)
}

/// Leaves an object in each other state that a metric counts, so that every metric has a series.
fn leave_something_of_everything(admin: &Client) -> Result<()> {
    admin.create(&with_spec("berth.dev/v1alpha1", "CleanupPolicy", "", "main", json!({"afterSucceeded": "1d"})))?;
    let budget = json!({"clusterQueue": VISION, "resource": GPU, "hours": 100, "period": "Month"});
    admin.create(&with_spec("berth.dev/v1alpha1", "Budget", "", VISION, budget))?;
    for (name, ttl) in [("deleted", "1s"), ("waiting", "1h"), ("held", "soon")] {
        // A Job that needs no completions succeeds at once, without a pod.
        let patch = json!({"metadata": {"annotations": {"berth.dev/ttl": ttl}}, "spec": {"completions": 0}});
        admin.create(&with(objects::job(VISION, name, "1", "succeed"), patch))?;
    }
    let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": {GPU: "1"}}});
    let unqueued = json!({"containers": [container], "nodeSelector": {"gpu": "none"}});
    wait_for("a pod outside quota", || {
        Ok(admin.create(&with_spec("v1", "Pod", VISION, "outside", unqueued.clone())).ok())
    })?;
    wait_for("the webhook", || Ok(admin.dry_run_create(&objects::queued_job(VISION, "reviewed", "1", "ready")).ok()))?;
    let expired = with(objects::eviction_task("b"), json!({"creationTimestamp": now(-700)}));
    admin.create(&objects::binding(VISION, "web", json!([objects::eviction_task("a"), expired]))).map(drop)
}

fn every_query_gives_series(prometheus: &Prometheus, dashboard: &Dashboard) -> Result<()> {
    for target in dashboard.panels().flat_map(|panel| items(&panel["targets"])) {
        let expression = dashboard.substitute(text(&target["expr"]), &[])?;
        wait_until(&expression, || Ok(!prometheus.query(&expression)?.is_empty()))?;
    }
    for variable in dashboard.variables().filter(|variable| variable["type"] == "query") {
        let query = text(&variable["query"]).strip_prefix("query_result").context("a variable has another query")?;
        let (name, expression) = (text(&variable["name"]), dashboard.substitute(query, &[])?);
        wait_until(&format!("the teams among the choices of {name}"), || {
            let choices = prometheus.query(&expression)?;
            Ok([VISION, SPEECH].iter().all(|team| choices.iter().any(|series| series["metric"][name] == *team)))
        })?;
    }
    Ok(())
}

fn panels_show_how_gpus_are_shared(prometheus: &Prometheus, dashboard: &Dashboard) -> Result<()> {
    let both: Choices = &[("cluster_queue", "(vision|speech)")];
    let one_queue: Choices = &[("cluster_queue", VISION)];
    let one_namespace: Choices = &[("namespace", SPEECH)];
    let expected = [
        ("GPUs in use", both, "in use=8"),
        ("GPUs in use", one_queue, "in use=6"),
        ("GPUs in use", &[("resource", "example.com/gpu")], ""),
        ("GPUs waiting", both, "waiting=6"),
        ("GPU quota", both, "quota=12"),
        ("GPUs borrowed", both, "borrowed=2"),
        ("Preempted in the last hour", both, "preempted=1"),
        ("Preempted in the last hour", one_queue, "preempted=0"),
        ("GPUs in use by ClusterQueue", both, "speech=2, speech quota=6, vision=6, vision quota=6"),
        ("GPUs waiting by ClusterQueue", both, "speech=1, vision=5"),
        ("GPUs borrowed by ClusterQueue", both, "speech=0, speech limit=3, vision=2, vision limit=3"),
        ("GPUs in use by flavor", both, "a100=6, a100 quota=8, h100=2, h100 quota=4"),
        ("GPUs waiting that could use each flavor", both, "a100=5, h100=6"),
        ("GPUs borrowed by flavor", both, "a100=2, h100=0"),
        ("GPUs in use by LocalQueue", one_queue, "vision/vision a100=6, vision/vision h100=0"),
        ("GPUs in use by LocalQueue", one_namespace, "speech/speech a100=0, speech/speech h100=2"),
        ("GPUs waiting by LocalQueue", both, "speech/speech=1, vision/vision=5"),
        ("GPUs waiting by LocalQueue", one_namespace, "speech/speech=1"),
        ("Preempted in the last hour by ClusterQueue", both, "speech=1"),
        ("Preempted in the last hour by LocalQueue", one_namespace, "speech/speech=1"),
        ("Preempted in the last hour by LocalQueue", one_queue, ""),
        ("Preempted in the last hour by preemptor", both, "speech InClusterQueue=1"),
        ("Leaders", both, "berth-eviction=1, berth-job=1, berth-quota=1, berth-ttl=1"),
    ];
    for (title, choices, expected) in expected {
        let mut shown = String::new();
        wait_until(&format!("{title} to show {expected}"), || {
            let lines = dashboard.lines(prometheus, title, choices)?;
            shown = lines.iter().map(|(legend, value)| format!("{legend}={value}")).collect::<Vec<_>>().join(", ");
            Ok(shown == expected)
        })
        .with_context(|| format!("it shows {shown}"))?;
    }

    // These depend on the time, so they need only be positive and less than the test can have taken.
    for (title, legend, limit) in [
        ("Longest wait", "longest wait", 3600.0),
        ("Longest wait by LocalQueue", "vision/vision", 3600.0),
        ("Wait for admission by ClusterQueue", "vision median", 3600.0),
        ("GPU-hours in the last day by namespace", VISION, 6.0),
    ] {
        wait_until(title, || {
            Ok(dashboard.lines(prometheus, title, both)?.get(legend).is_some_and(|it| 0.0 < *it && *it < limit))
        })?;
    }
    Ok(())
}

/// Checks that each rule parses, and that the controllers export every metric of theirs that it names.
fn rules_name_metrics_that_exist(prometheus: &Prometheus, rules: &[Value]) -> Result<()> {
    for expression in rules.iter().map(|rule| text(&rule["expr"])) {
        prometheus.query(expression)?;
        let words = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        for name in words.filter(|word| word.starts_with("berth_") || word.starts_with("kueue_")) {
            wait_until(name, || Ok(!prometheus.query(name)?.is_empty()))?;
        }
    }
    Ok(())
}

fn series_go_with_their_queues(prometheus: &Prometheus, admin: &Client) -> Result<()> {
    for (kind, namespace, name) in [
        ("Workload", SPEECH, "particular"),
        ("Workload", SPEECH, "preemptor"),
        ("LocalQueue", SPEECH, SPEECH),
        ("ClusterQueue", "", SPEECH),
    ] {
        admin.handle(&named(KUEUE, kind, namespace, name)).delete()?;
    }
    for label in ["cluster_queue", "preempting_cluster_queue", "name"] {
        let selector = format!(r#"{{__name__=~"kueue_.+|berth_quota_.+", {label}="{SPEECH}"}}"#);
        wait_until(&format!("{selector} to go"), || Ok(prometheus.query(&selector)?.is_empty()))?;
    }
    Ok(())
}
