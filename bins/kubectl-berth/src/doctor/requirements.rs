//! The kinds and RBAC verbs that each controller needs. A black-box test checks that the chart grants them.

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{EVENT, LIMIT_RANGE, NAMESPACE, PRIORITY_CLASS, RUNTIME_CLASS};
use berth_api::frameworks::POD;
use berth_api::karmada::{CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING};
use berth_api::kueue::*;
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::Kind;
use berth_api::node::NODE;
use berth_api::volcano::{COMMAND, VOLCANO_JOB};
use berth_integrations::JobKind;
use berth_integrations::registry::JOB_KINDS;

pub(super) const PROGRAMS: [&str; 4] = ["berth-quota", "berth-ttl", "berth-eviction", "berth-job"];

/// Kinds, with the verbs that are needed on them. The verb `status` stands for patching that subresource.
pub(super) type Requirements = &'static [(&'static [Kind], &'static str)];

/// What berth-quota needs in either mode, besides its rights to jobs.
const QUOTA_OBSERVING: Requirements = &[
    (&[WORKLOAD, CLUSTER_QUEUE, LOCAL_QUEUE, LIMIT_RANGE, RUNTIME_CLASS, NAMESPACE, POD], "list watch"),
    (&[USAGE_RECORD], "list watch create patch"),
    (&[BUDGET], "list watch status"),
    (&[EVENT], "create"),
];
/// What berth-quota also needs in order to admit.
const QUOTA_ADMITTING: Requirements = &[
    (&[WORKLOAD], "get create patch delete status"),
    (&[CLUSTER_QUEUE], "patch status"),
    (&[LOCAL_QUEUE], "status"),
    (&[COHORT], "list watch status"),
    (&[RESOURCE_FLAVOR, TOPOLOGY, ADMISSION_CHECK], "list watch patch"),
    (&[WORKLOAD_PRIORITY_CLASS, PRIORITY_CLASS, NODE], "list watch"),
];
/// What berth-ttl needs, besides deleting each kind of work that is not in its `--ignore-kinds`.
const TTL: Requirements =
    &[(&[CLEANUP_POLICY], "list watch status"), (&[USAGE_RECORD, NAMESPACE], "list watch"), (&[EVENT], "create")];
const EVICTION: Requirements =
    &[(&[RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING], "get list watch patch"), (&[EVENT], "create")];
const VOLCANO_JOBS: Requirements = &[
    (&[VOLCANO_JOB], "get list watch patch status"),
    (&[COMMAND], "list watch delete"),
    (&[POD], "get list watch create patch delete"),
    (&[WORKLOAD], "get list watch create patch delete status"),
    (&[EVENT], "create"),
];

pub(super) fn of(program: &str, observes: bool) -> impl Iterator<Item = (Kind, &'static str)> + use<> {
    let tables: &[Requirements] = match program {
        "berth-quota" if observes => &[QUOTA_OBSERVING],
        "berth-quota" => &[QUOTA_OBSERVING, QUOTA_ADMITTING],
        "berth-ttl" => &[TTL],
        "berth-eviction" => &[EVICTION],
        _ => &[VOLCANO_JOBS],
    };
    let listed =
        tables.iter().copied().flatten().flat_map(|(kinds, verbs)| kinds.iter().map(move |kind| (*kind, *verbs)));
    let job_kinds = if program == "berth-quota" { JOB_KINDS } else { &[] };
    listed.chain(job_kinds.iter().map(move |job_kind| (job_kind.kind, job_verbs(job_kind, observes))))
}

fn job_verbs(job_kind: &JobKind, observes: bool) -> &'static str {
    match (observes, job_kind.locks_template) {
        (true, _) => "list watch",
        (false, false) => "list watch get patch",
        (false, true) => "list watch get patch status",
    }
}

pub(super) fn all_kinds() -> impl Iterator<Item = Kind> {
    PROGRAMS.into_iter().flat_map(|program| of(program, false)).map(|(kind, _)| kind)
}

/// Whether `program` has nothing to do without this kind. Without any other kind it only does less.
pub(super) fn is_essential(program: &str, kind: Kind) -> bool {
    match program {
        "berth-quota" => [WORKLOAD, CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR].contains(&kind),
        "berth-job" => kind == VOLCANO_JOB,
        _ => false,
    }
}
