//! Tests of the job engine's decisions, without a cluster. The black-box tests cover the binary.

#![cfg(test)]

mod cluster;
mod cooldowns;
mod deleted_pods;
mod faults;
mod kueue;
mod plugin_arguments;
mod pods;
mod policies;
mod restores;
mod ssh_secret;
mod stored;
mod validation;

use berth_core::write::{Change, Outcome};
use berth_job_rules::{Action, Engine, EnsureStep, Input, JobRecord, Request, Scheduler, Settings, SshSecret};
use berth_testbed::objects::{volcano_job, volcano_task as task, with};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What the engine has asked to create and to write for a Job.
#[derive(Default)]
struct Made {
    pods: Vec<Value>,
    auxiliary_objects: Vec<Value>,
    ssh_secret: Option<Box<SshSecret>>,
    group: Value,
    status: Value,
    stored_state: Value,
    warnings: Vec<String>,
}

fn job(spec: Value) -> Value {
    with(volcano_job("team", "run", spec), json!({"metadata": {"uid": "u1", "resourceVersion": "1", "generation": 1}}))
}

fn decoded<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn seen_job(job: &Value) -> Input {
    Input::Job(Box::new(JobRecord::read(Ok(decoded(job)))))
}

fn engine(scheduler: Scheduler) -> Engine {
    Engine::new(Settings { scheduler, gang_timeout: None })
}

/// Steps the engine on a Job that never changes, and answers every request as stored.
fn made_by(mut engine: Engine, job: &Value) -> Made {
    engine.receive(seen_job(job));
    let mut made = Made::default();
    for second in 0..4 {
        let now = NOW + jiff::SignedDuration::from_secs(second);
        for Action { request, handle, .. } in engine.step(now) {
            match request {
                Request::Create { kind, object, .. } if kind.name == "Pod" => made.pods.push(object),
                Request::Create { object, .. } => made.group = object,
                Request::EnsureAuxiliaryObjects { auxiliary_objects, ssh_secret, .. } => {
                    made.ssh_secret = ssh_secret;
                    made.auxiliary_objects.extend(auxiliary_objects.iter().map(|it| match it.ensure(None) {
                        Ok(EnsureStep::Create(object)) => object,
                        other => json!(format!("{other:?}")),
                    }));
                }
                Request::Write(write) => match write.change {
                    Change::MergeStatus(status) => made.status = status,
                    Change::Merge(patch) => {
                        let text = patch["metadata"]["annotations"]["berth.dev/job-state"].as_str();
                        made.stored_state = serde_json::from_str(text.unwrap_or("null")).unwrap();
                    }
                    _ => {}
                },
                _ => {}
            }
            engine.complete(handle, Outcome::Stored, None, now);
        }
    }
    made.warnings = engine.take_events().into_iter().map(|event| event.message).collect();
    made
}

fn made(spec: Value) -> Made {
    made_by(engine(Scheduler::Default), &job(spec))
}

fn with_pod_spec(task: Value, spec: Value) -> Value {
    with(task, json!({"template": {"spec": spec}}))
}
