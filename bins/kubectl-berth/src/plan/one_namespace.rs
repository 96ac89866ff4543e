//! The plan of a caller who may read only one namespace. The jobs are turned into Workloads here, and berth-quota says what
//! would become of those.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_api::batch::CRON_JOB;
use berth_api::frameworks::{TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Scope};
use berth_api::{Name, Verbatim};
use berth_quota_rules::tenant::Verdict;
use berth_quota_rules::{Forecast, Simulation};
use berth_runtime::Source;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::forecast::{submit_all, waits};
use super::overlay::{asks_for_quota, is_gated_kind};
use super::{Base, Overlay, Plan, PlannedChange};
use crate::files::Manifest;
use crate::job_names::JobNames;
use crate::reader::{ClusterReader, within};
use crate::snapshot::Snapshot;
use crate::workload_index::WorkloadIndex;
use crate::{admission, clean_up, nodes, tenant};

const ACTIONS: [&str; 4] = ["Admit", "Reserve", "Preempt", "Evict"];

/// Plans the jobs among `manifests`. `policies` are the CleanupPolicies that have been applied already.
pub(super) async fn plan(
    reader: &mut ClusterReader,
    manifests: Vec<Manifest>,
    policies: Vec<Name>,
    now: Timestamp,
) -> Result<Plan> {
    let failed = admission::failed_essential_list(&reader.snapshot).or(nodes::failed_list(&reader.snapshot));
    let failure =
        failed.map(|it| format!("cannot list {}: {}", it.kind.definition_name(), it.cause)).unwrap_or_default();
    let (jobs, namespace) = jobs_of_one_namespace(manifests, reader).context(failure.clone())?;
    let settings = tenant::load_submission(reader, &namespace).await.context(failure)?;
    load_namespace(reader, &namespace, &jobs).await?;

    let snapshot = &mut reader.snapshot;
    let texts: BTreeMap<_, _> = snapshot.all().map(|(kind, it)| ((kind, it.metadata.key()), it.text.clone())).collect();
    let overlay = Overlay { policies, ..Overlay::apply(snapshot, jobs, Base::Cluster, &namespace, now)? };
    let is_edited =
        |(kind, it): &(Kind, &Verbatim)| texts.get(&(*kind, it.metadata.key())).is_some_and(|old| *old != it.text);
    let edited: Vec<_> = snapshot.all().filter(is_edited).collect();
    let (mut simulation, submissions) = submit_all(snapshot, &overlay, settings, now)?;

    let (mut asked, removed) = edits(&edited, snapshot, &simulation);
    let mut changes = Vec::new();
    for submission in submissions {
        let mut new = simulation.workloads_of(submission.kind, &submission.object);
        new.retain(|it| submission.refusal.is_none() && !simulation.has_quota(it));
        if new.is_empty() {
            changes.extend(waits(submission, &mut simulation, &mut BTreeSet::new()));
        }
        asked.extend(new);
    }
    let mut seen = BTreeSet::new();
    asked.retain(|workload| seen.insert(workload.clone()));
    let workloads: Vec<_> = asked.iter().filter_map(|key| simulation.workload(key)).map(in_question).collect();
    let answer = tenant::plan(&reader.client, &namespace, &workloads, &removed).await?;

    let mut verdicts = answer.verdicts;
    verdicts.sort_by_cached_key(|verdict| asked.iter().position(|key| *key.name == *verdict.workload));
    for Verdict { workload, action, reason, placements } in verdicts {
        let key = Key::new(&namespace, &workload);
        let Some(workload) = simulation.workload(&key).or(snapshot.get(WORKLOAD, &key)).cloned() else { continue };
        let action = ACTIONS.into_iter().find(|it| *it == action).unwrap_or("Wait");
        let (reason, message) = (reason.reason, reason.message);
        changes.push(PlannedChange::from(Forecast { workload, action, reason, message, placements }));
    }
    // Messages name the job of a Workload that the snapshot has.
    asked.iter().filter_map(|key| simulation.workload(key)).for_each(|it| snapshot.insert(WORKLOAD, it.clone()));
    for PlannedChange { message, .. } in &mut changes {
        *message = JobNames { snapshot, namespace: &namespace }.in_message(message);
    }
    let plan = Plan::with_deletions(changes, snapshot, &overlay, now);
    Ok(Plan { preempted_in_other_namespaces: answer.preempted_in_other_namespaces, ..plan })
}

/// The manifests that can ask for quota, and their namespace. The others are left out with a warning.
fn jobs_of_one_namespace(manifests: Vec<Manifest>, reader: &mut ClusterReader) -> Result<(Vec<Manifest>, Name)> {
    let is_cron_job = |kind: Kind| (kind.api_version, kind.name) == (CRON_JOB.api_version, CRON_JOB.name);
    let (jobs, others): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|it| asks_for_quota(it.kind) || is_cron_job(it.kind));
    let left_out =
        |it: &Manifest| format!("{}: left out, since a plan within one namespace takes only jobs", it.origin);
    reader.snapshot.extra_warnings.extend(others.iter().map(left_out));
    let namespace_of =
        |it: &Manifest| it.object["metadata"]["namespace"].as_str().map_or(reader.namespace.clone(), Name::from);
    let mut namespaces: BTreeSet<_> = jobs.iter().map(namespace_of).collect();
    ensure!(namespaces.len() <= 1, "without that right, plan the jobs of one namespace at a time");
    Ok((jobs, namespaces.pop_first().context("without that right, only jobs can be planned")?))
}

/// Lists in the namespace what could not be listed across the cluster.
async fn load_namespace(reader: &mut ClusterReader, namespace: &Name, jobs: &[Manifest]) -> Result<()> {
    let work = clean_up::kinds_of_work(&reader.snapshot).into_iter().map(|(kind, _)| Source::all(kind));
    let gated = jobs.iter().map(|it| it.kind).filter(|kind| is_gated_kind(kind)).map(Source::all);
    let all = admission::sources().chain(work).chain(gated).filter(|it| it.kind.scope == Scope::Namespaced);
    let by_selector: BTreeMap<_, _> = all.map(|it| ((it.kind, it.label_selector.clone()), it)).collect();
    let own = |it: &Source| Source { label_selector: it.label_selector.clone(), ..within(it.kind, namespace) };
    reader.snapshot.failed_lists.retain(|failed| by_selector.values().all(|it| it.kind != failed.kind));
    reader.snapshot.excuse_failures_across_the_cluster();
    reader.load(by_selector.values().map(own)).await;
    reader.require(WORKLOAD)?;
    if jobs.iter().any(|it| it.kind == TRAIN_JOB) {
        TRAINING_RUNTIMES.into_iter().try_for_each(|kind| reader.require(kind))?;
    }
    Ok(())
}

/// The Workloads to which edits of stored jobs give another spec, and the names of those that they replace.
fn edits(edited: &[(Kind, &Verbatim)], snapshot: &Snapshot, simulation: &Simulation) -> (Vec<Key>, Vec<Name>) {
    let (index, mut changed, mut removed) = (WorkloadIndex::of(snapshot), Vec::new(), Vec::new());
    let spec = |workload: Option<&Verbatim>| Some(workload?.read::<Value>().ok()?["spec"].take());
    for (kind, object) in edited {
        let differs =
            |key: &Key| *kind == WORKLOAD || spec(simulation.workload(key)) != spec(snapshot.get(WORKLOAD, key));
        changed.extend(simulation.workloads_of(kind, object).into_iter().filter(differs));
        let is_replaced = |old: &&Verbatim| {
            simulation.workload(&old.metadata.key()).is_none_or(|it| it.metadata.uid != old.metadata.uid)
        };
        removed.extend(index.own(object).into_iter().filter(is_replaced).map(|it| Name::from(&*it.metadata.name)));
    }
    (changed, removed)
}

/// The parts of a Workload that the tenant API reads.
fn in_question(workload: &Verbatim) -> Value {
    let spec = workload.read::<Value>().unwrap_or_default()["spec"].take();
    json!({"metadata": {"name": workload.metadata.name, "annotations": workload.metadata.annotations}, "spec": spec})
}
