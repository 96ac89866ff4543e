use serde_json::{Value, json};

use super::*;
use crate::options::View;

const LOG: &str = "\
submit,run,limit,nvidia.com/gpu,pods
0,100,100,1,3
10,50,60,2,2
20,500,600,1,1
30,20,40,1,1
";

/// A ClusterQueue of 4 GPUs, with no LocalQueue.
fn queues(patch: &Value) -> Queues {
    let flavors = json!([{"name": "all", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}]);
    let spec = json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": flavors}]});
    let object = |kind, name| json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}});
    let queue =
        [json!({"spec": spec}), patch.clone()].iter().fold(object("ClusterQueue", "gpus"), berth_core::write::merged);
    let text = format!("{queue}\n---\n{}", object("ResourceFlavor", "all"));
    Queues::of(files::parse("queues", text.as_bytes(), true).unwrap(), &"team".into()).unwrap()
}

fn backfill() -> Value {
    json!({"metadata": {"annotations": {"berth.dev/backfill": "true"}}})
}

fn strict() -> Value {
    json!({"spec": {"queueingStrategy": "StrictFIFO"}})
}

fn replayed(log: &[u8], format: LogFormat, queue: &Value) -> Result<ReplayReport, String> {
    let sizes = Grouping { resource: "nvidia.com/gpu".into(), size_classes: vec![4], by_local_queue: false };
    let log = parse_log(&[("log".into(), log.into())], format);
    let report = log.and_then(|log| replay(&log.jobs, &mut queues(queue), Settings::default(), None, &sizes));
    report.map_err(|error| format!("{error:#}"))
}

/// The longest wait of the small jobs, and that of the large one.
fn longest_waits(log: &[u8], format: LogFormat, queue: &Value) -> Vec<i64> {
    replayed(log, format, queue).unwrap().waits[1..].iter().map(|row| row.longest_wait_seconds).collect()
}

#[test]
fn each_policy_gives_its_own_waits() {
    // The long job of one GPU keeps the large one waiting, unless it is kept back. The short one fits in between.
    assert_eq!(longest_waits(LOG.as_bytes(), LogFormat::Csv, &json!({})), [70, 510]);
    assert_eq!(longest_waits(LOG.as_bytes(), LogFormat::Csv, &strict()), [130, 90]);
    let report = json!(replayed(LOG.as_bytes(), LogFormat::Csv, &backfill()).unwrap());
    let (all, quota) = (&report["waits"][0], &report["quota"][0]);
    assert_eq!(
        [&all["meanWaitSeconds"], &all["medianWaitSeconds"], &report["spanSeconds"]],
        [&json!(55.0), &json!(0), &json!(650)]
    );
    assert_eq!(all["meanBoundedSlowdown"], (1.0 + 1.0 + 140.0 / 50.0 + 630.0 / 500.0) / 4.0);
    assert_eq!([&quota["nominal"], &quota["meanUsed"]], [4.0, 1020.0 / 650.0]);
}

#[test]
fn a_log_means_the_same_in_every_format_and_as_spreadsheets_save_it() {
    let swf =
        |(submit, run, limit, size)| format!("1 {submit} -1 {run} -1 -1 -1 {size} {limit} -1 1 1 1 -1 -1 -1 -1 -1\n");
    let jobs = [(0, 100, 100, 3), (10, 50, 60, 4), (20, 500, 600, 1), (30, 20, 40, 1)];
    let time = |second| jiff::Timestamp::from_second(second).unwrap().to_string();
    let saved = jobs.map(|(submit, run, limit, size)| {
        let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": size}}});
        let sets = json!([{"template": {"spec": {"containers": [container]}}}]);
        let conditions = [("Admitted", 900), ("Finished", 900 + run)]
            .map(|(it, at)| json!({"type": it, "status": "True", "lastTransitionTime": time(at)}));
        json!({
            "metadata": {"namespace": "team", "name": format!("w{submit}"), "creationTimestamp": time(submit)},
            "spec": {"queueName": "gpus", "maximumExecutionTimeSeconds": limit, "podSets": sets},
            "status": {"conditions": conditions},
        })
    });
    let twice = [saved.clone(), saved].concat();
    let in_utf16: Vec<u8> =
        format!("\u{feff}{}", LOG.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_units = "\u{feff}Jobs of May;;\r\n\r\nName;Submit; Run ;Limit;NVIDIA.com/gpu;Queue\r\n\
        d;2026-05-01T02:00:30+02:00;20s;40;1;\r\n;;;;;\r\n\"a;b\";2026-05-01 00:00:00;1m40s;0-00:01:40;3;team/gpus\r\n\
        b;2026-05-01T00:00:10Z;5.0E+01;00:01:00;4;gpus\r\nc;2026-05-01T00:00:20;500;10m;1;\r\n";
    for (log, format) in [
        (format!("; A comment\n\n{}{}", jobs.map(swf).concat(), swf((5, 0, 9, 4))).into_bytes(), LogFormat::Swf),
        (
            json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadList", "items": twice}).to_string().into(),
            LogFormat::Workloads,
        ),
        (in_utf16, LogFormat::Csv),
        (with_units.into(), LogFormat::Csv),
    ] {
        let [found, expected] = [(&log[..], format), (LOG.as_bytes(), LogFormat::Csv)]
            .map(|(log, format)| json!(replayed(log, format, &backfill()).unwrap()));
        assert_eq!(found, expected, "{}", String::from_utf8_lossy(&log));
    }
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (row, error) in [
        ("40,soon,,1,1", r#"run is "soon", which is not a length of time"#),
        ("01/02/2026,5,,1,1", r#"submit is "01/02/2026", which is not a number of seconds, or a time"#),
        ("40,-5,,1,1", r#"run is "-5""#),
        ("40,5,0,1,1", r#"limit is "0", which is not above 0"#),
        ("40,5,,many,1", r#"nvidia.com/gpu is "many", which is not a quantity"#),
        ("40,5,,1,0", r#"pods is "0""#),
        ("40,5,,1,1.5", r#"pods is "1.5""#),
        ("40,5,,0.5,1", r#"nvidia.com/gpu is "0.5", which is not a whole number"#),
        ("2026-05-04T08:00:00Z,5,,1,1", "submit must be a number in every row, or a date"),
        ("40,,,1,1", "run is empty"),
        ("40,5,,,1", "it requests no resource"),
        ("40,5,9", "it has 3 cells, and there are 5 headings"),
        ("40,1,500,,1,1", "it has 6 cells"),
    ] {
        for line_end in ["\n", "\r\n"] {
            let log = format!("{LOG}\n{row}\n").replace('\n', line_end);
            let found = replayed(log.as_bytes(), LogFormat::Csv, &json!({})).err().unwrap();
            assert!(found.starts_with(&format!("log, line 7: {error}")), "{found}");
        }
    }
    let error = |log: &str, format| replayed(log.as_bytes(), format, &json!({})).err().unwrap();
    assert_eq!(error("; x\n1 2 3\n", LogFormat::Swf), "log, line 2: it has 3 fields, and the format has 18");
    assert_eq!(
        error("submit,run,cpu,queue\n0,1,1,other", LogFormat::Csv),
        r#"log, line 2: the files have no queue "other", only team/gpus"#
    );
    assert_eq!(error("start,run,cpu\n", LogFormat::Csv), "log has no row of headings with the columns submit and run");
}

#[test]
fn preemptions_time_limits_and_jobs_that_never_start_are_reported() {
    let log = "submit,run,limit,priority,nvidia.com/gpu\n0,100,120,0,4\n30,10,,9,1\n200,5,,0,5\n210,5,,0,1\n";
    let queue =
        json!({"spec": {"queueingStrategy": "StrictFIFO", "preemption": {"withinClusterQueue": "LowerPriority"}}});
    let report = json!(replayed(log.as_bytes(), LogFormat::Csv, &queue).unwrap());
    let all = &report["waits"][0];
    let figures = ["jobs", "preemptions", "lostSeconds", "timedOut", "longestWaitSeconds"].map(|name| &all[name]);
    assert_eq!(figures, [2, 1, 30, 1, 10]);
    let left = &report["neverFinished"];
    assert_eq!([&left[0]["reason"], &left[1]["reason"]], ["BehindInQueue", "NeverFits"]);
    assert!(
        left[0]["message"].as_str().unwrap().ends_with("StrictFIFO, and the job at log, line 4 comes first"),
        "{left}"
    );
}

#[test]
fn two_sets_of_files_are_shown_side_by_side() {
    let run = |name: &str, queue| Run {
        files: vec![name.into()],
        report: replayed(LOG.as_bytes(), LogFormat::Csv, &queue).unwrap(),
    };
    let outcome =
        Outcome { jobs: 4, size_resource: "gpu".into(), runs: vec![run("now", json!({})), run("new", backfill())] };
    let text = outcome.page(false).render(false);
    let large = text.lines().find(|line| line.contains("4 or more")).unwrap();
    assert!(text.starts_with("4 jobs in 9m → 10m, on now → new\n") && large.contains(" 1  8m30s → 1m30s"), "{text}");
}

#[test]
fn lists_of_several_days_are_one_log_whose_waits_can_be_told_by_local_queue() {
    let list = |names: &[&str]| {
        let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": 4}}});
        let evicted =
            json!({"type": "Evicted", "status": "True", "reason": "DeactivatedDueToMaximumExecutionTimeExceeded"});
        let sets = json!([{"template": {"spec": {"containers": [container]}}}]);
        let stopped = |name: &&str| {
            json!({
                "metadata": {"namespace": "team", "name": name, "creationTimestamp": "2026-05-04T08:00:00Z"},
                "spec": {"queueName": name, "active": false, "maximumExecutionTimeSeconds": 60, "podSets": sets},
                "status": {"conditions": [evicted]},
            })
        };
        let items: Value = names.iter().map(stopped).collect();
        let list = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadList", "items": items});
        (String::new(), list.to_string().into_bytes())
    };
    let log = parse_log(&[list(&["gpus"]), list(&["gpus", "more"])], LogFormat::Workloads).unwrap();
    let (mut queues, more) = (queues(&json!({})), json!({"namespace": "team", "name": "more"}));
    let more = berth_api::Verbatim::new(&json!({"metadata": more, "spec": {"clusterQueue": "gpus"}}).to_string());
    queues.snapshot.insert(berth_api::kueue::LOCAL_QUEUE, more.unwrap());
    let grouping = Grouping { resource: "nvidia.com/gpu".into(), size_classes: Vec::new(), by_local_queue: true };
    let report = replay(&log.jobs, &mut queues, Settings::default(), None, &grouping).unwrap();
    let rows = report.waits.iter().map(|row| (row.local_queue.as_deref(), row.longest_wait_seconds, row.timed_out));
    assert_eq!(rows.collect::<Vec<_>>(), [(None, 60, 2), (Some("team/gpus"), 0, 1), (Some("team/more"), 60, 1)]);
}
