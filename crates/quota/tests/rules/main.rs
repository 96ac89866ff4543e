//! The engine's decisions, with the time passed in and the objects in memory.

#![forbid(unsafe_code)]
#![cfg(test)]

mod accounting;
mod admission_fair_sharing;
mod ancestors;
mod app_wrapper;
mod audit;
mod backfill;
mod budgets;
mod configuration;
mod conformance;
mod device_selectors;
mod devices;
mod elastic;
mod faults;
mod framework_cases;
mod hand_over;
mod hold;
mod jobs;
mod kubeflow;
mod ledger;
mod life;
mod metrics;
mod multikueue_worker;
mod outside;
mod own_spec;
mod pod_groups;
mod pod_webhook;
mod pods;
mod priority;
mod provisioning;
mod queues;
mod ray;
mod reasons;
mod retention;
mod serving_sets;
mod serving_webhook;
mod sharing;
mod simulation;
mod single_pods;
mod spark;
mod stored_decisions;
mod submission_warnings;
mod tenant;
mod topology;
mod topology_failures;
mod topology_jobs;
mod train_job;
mod transformations;
mod ungater;
mod visibility;
mod webhook;
mod workload_object;
mod world;
