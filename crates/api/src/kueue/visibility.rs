//! `visibility.kueue.x-k8s.io`, whose two versions have the same fields.

use std::sync::Arc;

use serde::Serialize;

use crate::Name;

pub const GROUP: &str = "visibility.kueue.x-k8s.io";
pub const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
pub const SUBRESOURCE: &str = "pendingworkloads";
pub const SUMMARY_KIND: &str = "PendingWorkloadsSummary";

/// One item of a PendingWorkloadsSummary. Positions count from 0.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingWorkload {
    pub metadata: PendingMetadata,
    pub priority: i32,
    pub local_queue_name: Name,
    pub position_in_cluster_queue: usize,
    pub position_in_local_queue: usize,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingMetadata {
    pub name: Arc<str>,
    pub namespace: Name,
    pub creation_timestamp: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<PendingOwner>,
}

/// An owner reference, without its flags.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingOwner {
    pub api_version: Name,
    pub kind: Name,
    pub name: Arc<str>,
    pub uid: Arc<str>,
}
