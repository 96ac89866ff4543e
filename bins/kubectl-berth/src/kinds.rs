//! The names of kinds on the command line and in the output.

use anyhow::{Context, Result, ensure};
use berth_api::batch::{CRON_JOB, JOB};
use berth_api::frameworks::{POD, VOLCANO_JOB};
use berth_api::karmada::BINDING_KINDS;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE};
use berth_api::meta::Kind;
use clap_complete::engine::CompletionCandidate;

use crate::snapshot::Snapshot;
use crate::{clean_up, work_kinds};

/// kubectl's short names, each with the `plural.group` that it stands for.
const SHORT_NAMES: [(&[&str], &str); 18] = [
    (&["cj"], "cronjobs.batch"),
    (&["cq"], "clusterqueues.kueue.x-k8s.io"),
    (&["lq", "queue", "queues"], "localqueues.kueue.x-k8s.io"),
    (&["vcjob", "vcjobs", "vj"], "jobs.batch.volcano.sh"),
    (&["js"], "jobsets.jobset.x-k8s.io"),
    (&["wl", "kwl"], "workloads.kueue.x-k8s.io"),
    (&["po"], "pods"),
    (&["deploy"], "deployments.apps"),
    (&["rs"], "replicasets.apps"),
    (&["sts"], "statefulsets.apps"),
    (&["lws"], "leaderworkersets.leaderworkerset.x-k8s.io"),
    (&["aw"], "appwrappers.workload.codeflare.dev"),
    (&["rb"], "resourcebindings.work.karmada.io"),
    (&["crb"], "clusterresourcebindings.work.karmada.io"),
    (&["wf"], "workflows.argoproj.io"),
    (&["sparkapp"], "sparkapplications.sparkoperator.k8s.io"),
    (&["pr", "prs"], "pipelineruns.tekton.dev"),
    (&["tr", "trs"], "taskruns.tekton.dev"),
];

/// The name that the plugin prints for a kind, which [`resolve`] also accepts.
pub(crate) fn label(kind: Kind) -> String {
    if kind == VOLCANO_JOB { "vcjob".into() } else { kind.name.to_lowercase() }
}

fn built_in() -> impl Iterator<Item = Kind> {
    work_kinds::built_in().chain(BINDING_KINDS).chain([CRON_JOB, CLUSTER_QUEUE, LOCAL_QUEUE])
}

/// Finds the kind that a user means. `text` is its name, plural or short name, in any case, and with or without its
/// version and group.
pub(crate) fn resolve(snapshot: &Snapshot, text: &str) -> Result<Kind> {
    let asked = text.to_lowercase();
    let asked = SHORT_NAMES.iter().find(|(names, _)| names.contains(&&*asked)).map_or(&*asked, |(_, full)| full);
    let (name, group) = asked.split_once('.').unwrap_or((asked, ""));
    let is_meant = |kind: &Kind| {
        (kind.plural == name || kind.name.eq_ignore_ascii_case(name))
            && ["", kind.group(), &format!("{}.{}", kind.version(), kind.group())].contains(&group)
    };
    let custom = clean_up::kinds_of_work(snapshot).into_iter().map(|(kind, _)| kind);
    let meant: Vec<_> = [JOB, POD].into_iter().chain(built_in()).chain(custom).filter(is_meant).collect();
    let first = meant.first().with_context(|| format!("{text:?} is not a kind of batch work that berth knows"))?;
    let served = meant.iter().find(|kind| snapshot.serves(kind));
    ensure!(served.is_some(), "this cluster does not have {}", first.definition_name());
    Ok(served.unwrap_or(first))
}

pub(crate) fn candidates() -> Vec<CompletionCandidate> {
    built_in().map(label).collect::<std::collections::BTreeSet<_>>().into_iter().map(CompletionCandidate::new).collect()
}
