//! The figures, filters and orders of `get`.

use berth_api::Verbatim;
use clap::Parser;

use super::{GetOptions, ListQuery, Listing};
use crate::files;
use crate::options::View;
use crate::snapshot::Snapshot;

const CLUSTER: &str = r#"
apiVersion: v1
kind: List
items:
  - {apiVersion: &kueue kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: main}, spec: {clusterQueue: research}}
  - &workload
    apiVersion: *kueue
    kind: Workload
    metadata: {name: waits, creationTimestamp: "2026-01-01T00:00:03Z"}
    spec: &spec
      queueName: main
      priority: 9
      podSets:
        - name: main
          count: 3
          template: &pod {spec: {containers: [{name: a, resources: {limits: {amd.com/gpu: 4, memory: 300Mi}}}]}}
  - <<: *workload
    metadata: {name: held, creationTimestamp: "2026-01-01T00:00:01Z", annotations: {berth.dev/hold: "true"}}
    spec: {<<: *spec, queueName: spare, priority: -1}
  - <<: *workload
    metadata: {name: runs, creationTimestamp: "2026-01-01T00:00:02Z"}
    spec: {<<: *spec, priority: 100}
    status:
      conditions: [{type: QuotaReserved, status: "True"}, {type: Admitted, status: "True"}]
      admission:
        clusterQueue: former
        podSetAssignments:
          - {name: main, count: 2, flavors: {amd.com/gpu: mi300, memory: any}, resourceUsage: {amd.com/gpu: 8, memory: 1Gi}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: unqueued}, spec: {template: *pod}}
"#;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: GetOptions,
}

fn listing(arguments: &str) -> Listing {
    let mut snapshot = Snapshot::default();
    for manifest in files::parse("test", CLUSTER.as_bytes(), false).unwrap() {
        snapshot.insert(manifest.kind, Verbatim::new(&manifest.object.to_string()).unwrap());
    }
    let Flags { options } = Flags::try_parse_from(["get"].into_iter().chain(arguments.split_whitespace())).unwrap();
    let mut listing = Listing::of(&snapshot, &ListQuery::default(), "2026-01-01T00:01:00Z".parse().unwrap());
    listing.items.retain(|row| options.filter.selects(row, &snapshot));
    options.sort_by.iter().for_each(|order| order.sort(&mut listing.items).unwrap());
    listing.add_waits(&snapshot, None);
    listing
}

#[test]
fn a_row_has_what_is_held_or_else_asked_for_and_the_stored_reason() {
    let table = listing("").page(false).render(false);
    let rows = table.lines().skip(1).map(|row| row.split_whitespace().skip(4).take(5).collect::<Vec<_>>().join(" "));
    let expected = ["4 - - - -", "12 - -1 unknown Held", "8 mi300 100 - -", "12 - 9 unknown Pending"];
    assert_eq!(rows.collect::<Vec<_>>(), expected, "{table}");
}

#[test]
fn rows_are_selected_and_sorted() {
    for (arguments, expected) in [
        ("--queue main", "runs waits"),
        ("-q main,spare --state queued", "held waits"),
        ("--cluster-queue research", "waits"),
        ("--clusterqueue former", "runs"),
        ("--state Held,running", "held runs"),
        ("--state finished", ""),
        ("--sort-by priority", "held waits runs unqueued"),
        ("--sort-by GPUS", "unqueued runs held waits"),
        ("--sort-by flavor", "runs unqueued held waits"),
        ("--sort-by age", "waits runs held unqueued"),
        ("--sort-by {.metadata.creationTimestamp}", "held runs waits unqueued"),
        ("--sort-by .resources.memory", "unqueued held waits runs"),
    ] {
        let names: Vec<_> = listing(arguments).items.into_iter().map(|row| row.identity.name).collect();
        assert_eq!(names.join(" "), expected, "{arguments}");
    }
}
