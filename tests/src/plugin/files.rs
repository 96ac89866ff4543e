//! How `plan` reads and validates its files.

use std::path::Path;

use anyhow::Result;
use berth_testbed::{manifests, workspace};
use serde_json::json;

use super::run;
use crate::assert_refused;

fn plan(text: impl AsRef<[u8]>) -> Result<String> {
    run("nowhere".as_ref(), &["plan", "--offline", "-f", "-"], text)
}

fn example() -> Result<String> {
    let read = |name| std::fs::read_to_string(workspace().join("deploy/examples/quota").join(name));
    Ok(format!("{}---\n{}", read("queues.yaml")?, read("job.yaml")?))
}

#[test]
fn a_file_gives_the_same_plan_however_it_was_saved() -> Result<()> {
    let (clean, file) = (example()?, tempfile::NamedTempFile::new()?);
    let expected = plan(&clean)?;
    assert!(expected.contains("Admit   team       job/train-5  ClusterQueue research gives it 2 cpu"), "{expected}");
    std::fs::write(&file, &clean)?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests(file.path())?});
    let forms = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# nothing\n---\n{}\n---\n", clean.replace("---", "---\n--- # next")).into(),
        clean.replace("cpu: \"2\"", "cpu: 2.0").replace("nominalQuota: 4", "nominalQuota: 4000m").into(),
        clean.replace("v1beta2", "v1beta1").into(),
        clean
            .replace("namespaceSelector: {}", "namespaceSelector: &all {}\n  preemption: {<<: *all}\n  cohortName:")
            .into(),
        list.to_string().into(),
        format!("{list:#}").replace("  ", "\t").into(),
    ];
    for form in forms {
        assert_eq!(plan(&form)?, expected, "{}", String::from_utf8_lossy(&form));
    }
    Ok(())
}

#[test]
fn directories_of_directories_are_read_on_request() -> Result<()> {
    let top = tempfile::tempdir()?;
    let inner = top.path().join("teams/research.yaml");
    std::fs::create_dir_all(&inner)?;
    std::fs::write(inner.join("all.yaml"), example()?)?;
    std::fs::write(inner.join("README.md"), "# Research")?;
    std::os::unix::fs::symlink(top.path(), inner.join("circle"))?;
    let arguments = ["plan", "--offline", "-f", &top.path().to_string_lossy(), "-R"];
    assert_eq!(run("nowhere".as_ref(), &arguments, "")?, plan(example()?)?);
    assert_refused(run("nowhere".as_ref(), &arguments[..4], ""), "give -R");
    Ok(())
}

#[test]
fn a_mistake_is_reported_with_its_file_document_and_field() -> Result<()> {
    let queue = "standard input, document 3 (ClusterQueue research): spec.";
    let job = "standard input, document 5 (Job train-): ";
    for (right, wrong, place, words) in [
        (
            "nominalQuota: 4",
            "nominalQuota: 1GB",
            queue,
            "resourceGroups[0].flavors[0].resources[0].nominalQuota: \"1GB\" is not a quantity",
        ),
        (
            "nominalQuota: 4",
            "nominalQuota: -4",
            queue,
            "resourceGroups[0].flavors[0].resources[0].nominalQuota: -4 is negative",
        ),
        (", nominalQuota: 4", "", queue, "resourceGroups[0].flavors[0].resources[0].nominalQuota: it is missing"),
        ("namespaceSelector", "namespaceSelecter", queue, "namespaceSelecter: there is no such field"),
        ("namespaceSelector: {}", "stopPolicy: hold", queue, "stopPolicy: \"hold\" is not one of"),
        ("cpu: \"2\"", "memory: 1GB", job, "spec.template.spec.containers[0].resources.requests.memory: \"1GB\""),
        ("requests:", "request:", job, "spec.template.spec.containers[0].resources.request: there is no such field"),
        ("Finished: 60", "Finished: soon", job, "spec.ttlSecondsAfterFinished: invalid type"),
        ("batch/v1", "batch/v2", job, "apiVersion and kind: berth reads batch/v1 Job"),
        ("kind: LocalQueue", "kind: LocalQeue", "document 4 (LocalQeue main): ", "kind: kueue.x-k8s.io/v1beta2 has no"),
        ("kind: LocalQueue", "", "standard input, document 4: ", "kind is missing"),
        ("[cpu]", "[cpu", "standard input, document 3: ", ""),
    ] {
        assert_refused(plan(example()?.replace(right, wrong)), &format!("{place}{words}"));
    }
    let policy =
        "{apiVersion: berth.dev/v1alpha1, kind: CleanupPolicy, metadata: {name: p}, spec: {afterFailed: 1day}}";
    assert_refused(plan(policy), "document 1 (CleanupPolicy p): spec.afterFailed: \"1day\" is not a duration");
    assert_refused(plan("# nothing\n"), "no objects");
    let lenient = ["plan", "--offline", "--validate=false", "-f", "-"];
    run("nowhere".as_ref(), &lenient, example()?.replace("restartPolicy", "fromALaterRelease")).map(drop)
}

#[test]
fn a_new_check_that_requests_nodes_is_taken_to_work() -> Result<()> {
    let [check, config] = berth_testbed::objects::provisioning_check("nodes", json!({}));
    let strategy = "namespaceSelector: {}\n  admissionChecksStrategy: {admissionChecks: [{name: nodes}]}";
    let queues_and_job = example()?.replace("namespaceSelector: {}", strategy);
    let shown = plan(format!("{check}\n---\n{config}\n---\n{queues_and_job}"))?;
    assert!(shown.lines().any(|line| line.starts_with("Reserve") && line.contains("job/train")), "{shown}");
    Ok(())
}

#[test]
fn a_mistake_in_a_built_in_type_is_reported_with_what_was_expected() {
    let job = |pod: &str| {
        plan(format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: j}}, spec: {{template: {pod}}}}}"))
    };
    for (pod, words) in [
        ("{spec: []}", "spec: invalid type: sequence, expected PodSpec"),
        ("{spec: {containers: {}}}", "spec.containers: invalid type: map, expected a sequence"),
        ("{spec: {containers: [null]}}", "spec.containers[0]: invalid type: null, expected Container"),
        ("{spec: {nodeSelector: a}}", "spec.nodeSelector: invalid type: string \"a\", expected a map"),
        ("{spec: {nodeSelector: {a.b/c: 1}}}", "spec.nodeSelector.a.b/c: invalid type: integer `1`, expected a string"),
        ("{spec: {hostPID: 1}}", "spec.hostPID: invalid type: integer `1`, expected a boolean"),
        ("{spec: {priority: 3000000000}}", "spec.priority: invalid value: integer `3000000000`, expected i32"),
        (
            "{spec: {activeDeadlineSeconds: 1.5}}",
            "spec.activeDeadlineSeconds: invalid type: floating point `1.5`, expected i64",
        ),
        ("{spec: {overhead: {cpu: true}}}", "spec.overhead.cpu: invalid type: boolean `true`, expected Quantity"),
        (
            "{spec: {containers: [{startupProbe: {tcpSocket: {port: []}}}]}}",
            "spec.containers[0].startupProbe.tcpSocket.port: invalid type: sequence, expected IntOrString",
        ),
        ("{metadata: {creationTimestamp: soon}}", "metadata.creationTimestamp: failed to parse"),
        ("{spec: {volumes: [{emptyDir: {size: null}}]}}", "spec.volumes[0].emptyDir.size: there is no such field"),
        ("{spec: {a: 1, b: 1}}", "spec.a: there is no such field"),
        ("{spec: {a: 1, hostname: 1}}", "spec.hostname: invalid type: integer `1`, expected a string"),
    ] {
        assert_refused(job(pod), &format!("document 1 (Job j): spec.template.{words}"));
    }
    let nulls = "{metadata: {creationTimestamp: null, managedFields: [{fieldsV1: {a: {}}}]}, spec: {affinity: null}}";
    assert_eq!(job(nulls).map(drop).map_err(|error| error.to_string()), Ok(()));
}

#[test]
fn a_mistake_is_found_in_each_kind_that_holds_a_built_in_type() {
    for (api_version, kind, body, path) in [
        ("v1", "LimitRange", "spec: {limits: [{typo: 1}]}", "spec.limits[0]"),
        ("node.k8s.io/v1", "RuntimeClass", "overhead: {typo: 1}", "overhead"),
        ("kueue.x-k8s.io/v1beta2", "Workload", "spec: {podSets: [{template: {typo: 1}}]}", "spec.podSets[0].template"),
        ("batch.volcano.sh/v1alpha1", "Job", "spec: {tasks: [{template: {typo: 1}}]}", "spec.tasks[0].template"),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            "spec: {replicatedJobs: [{template: {spec: {typo: 1}}}]}",
            "spec.replicatedJobs[0].template.spec",
        ),
    ] {
        let manifest = format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: x}}, {body}}}");
        assert_refused(plan(manifest), &format!("({kind} x): {path}.typo: there is no such field"));
    }
    let class = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: x}, value: high}";
    assert_refused(plan(class), "(PriorityClass x): value: invalid type: string \"high\", expected i32");
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: x, label: {}}}";
    assert_refused(plan(namespace), "(Namespace x): metadata.label: there is no such field");
}

#[test]
fn input_past_a_limit_is_refused() {
    let level = |depth: u32| format!("a{depth}: &a{depth} [{}]\n", vec![format!("*a{}", depth - 1); 9].join(","));
    assert_refused(plan("a0: &a0 x\n".to_owned() + &(1..30).map(level).collect::<String>()), "document 1");
    assert_refused(plan("[".repeat(100_000)), "document 1");
    assert_refused(plan((0..70).map(|depth| format!("{:depth$}a:\n", "")).collect::<String>()), "Depth");
    assert_refused(run("nowhere".as_ref(), &["plan", "--offline", "-f", "/dev/zero"], ""), "larger than 64 MiB");
}

#[test]
fn every_example_is_taken() -> Result<()> {
    let plan = |path: &Path, validates: bool| {
        let validate = format!("--validate={validates}");
        run("nowhere".as_ref(), &["plan", "--offline", &validate, "-f", &path.to_string_lossy()], "")
    };
    for name in ["frameworks", "quota", "ttl", "volcano"] {
        plan(&workspace().join("deploy/examples").join(name), true)?;
    }
    let projects = berth_testbed::upstream().map(|root| root.join("manifests").read_dir()).transpose()?;
    for project in projects.into_iter().flatten() {
        for file in project?.path().read_dir()? {
            let file = file?.path();
            // This example of Volcano's has `priorityClass` where it means `priorityClassName`.
            let has_a_mistake = file.ends_with("task-priority-elastic-job.yaml");
            if has_a_mistake {
                assert_refused(plan(&file, true), "spec.tasks[0].template.spec.priorityClass: there is no such field");
            }
            plan(&file, !has_a_mistake)?;
        }
    }
    Ok(())
}

#[test]
fn a_labelled_job_of_a_kind_that_the_configuration_leaves_out_would_be_denied() -> Result<()> {
    let config = tempfile::NamedTempFile::new()?;
    std::fs::write(&config, "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n")?;
    let job_set = berth_testbed::objects::queued_job_set("team", "train", 1, "1");
    let flags = ["plan", "--offline", "--config", &config.path().to_string_lossy(), "-f", "-"];
    let said = run("nowhere".as_ref(), &flags, format!("{}---\n{job_set}", example()?))?;
    assert!(said.contains("jobset/train  The webhook would deny it: integrations.frameworks"), "{said}");
    Ok(())
}

#[test]
fn the_example_of_simulate_prints_what_its_page_shows() -> Result<()> {
    let page = std::fs::read_to_string(workspace().join("docs/simulate.md"))?;
    let session = page.split("$ kubectl berth ").nth(1).and_then(|rest| rest.split("```").next()?.split_once('\n'));
    let (command, expected) = session.ok_or_else(|| anyhow::anyhow!("the page has no example"))?;
    let mut plugin = super::plugin(Path::new("no-cluster"), &command.split(' ').collect::<Vec<_>>())?;
    let output = plugin.current_dir(workspace().join("deploy/examples/simulate")).output()?;
    assert_eq!(String::from_utf8(output.stdout)?, expected, "{}", String::from_utf8(output.stderr)?);
    Ok(())
}
