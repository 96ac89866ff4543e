//! The Secret with a Job's SSH keys, which berth-job may create but not read, change or delete.
//!
//! Every other verb on Secrets reveals their content, and RBAC cannot limit one to the Secrets of Jobs. So a dry run of
//! the creation stands in for a read, and the garbage collector deletes the Secret with its Job.
//!
//! A dry run does not tell whose Secret has the name. A ConfigMap that the Job owns records that: it is written after a
//! dry run has found the name free, and before the Secret is created. The ConfigMap also holds the list of hosts, which
//! changes when the Job is scaled. It stays for as long as the Secret does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::cluster::{CONFIG_MAP, SECRET};
use berth_core::after;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::auxiliary::AuxiliaryObject;
use crate::job_pods::JobPods;
use crate::plugins::{KeyPair, SshFiles};
use crate::pod_record::PodPhase;
use crate::waiting::CreationError;
use crate::{names, status};

/// The key in the ConfigMap that says which keys the Secret holds: `generated`, or a digest of those that were given.
const KEYS_FIELD: &str = "keys";
/// How long a pod may stay Pending on its node before the Secret is looked for again.
const FIRST_RECHECK: SignedDuration = SignedDuration::from_secs(30);

/// The Secret that a Job with the `ssh` plugin needs, and the ConfigMap that goes with it.
#[derive(Debug)]
pub struct SshSecret {
    pub config_map: AuxiliaryObject,
    pub secret: AuxiliaryObject,
    /// The keys in the plugin's arguments. Without them, the caller generates a pair.
    pub given_keys: Option<KeyPair>,
    /// The value that the ConfigMap should have under `KEYS_FIELD`.
    keys_id: String,
    config: String,
    /// Whether the Job shows that its Secret has been created. For a Job that another controller began, which has no
    /// ConfigMap, this is the only record.
    was_created: bool,
    /// Whether a pod has still to mount the Secret.
    is_awaited: bool,
}

/// The answer to a dry run of the Secret's creation.
#[derive(Debug)]
pub enum SecretDryRun {
    Accepted,
    AlreadyExists,
    /// It was forbidden, with this message. A full ResourceQuota forbids it even if the Secret exists.
    Forbidden(String),
}

impl SshSecret {
    /// The Secret of a Job, if the Job has the `ssh` plugin.
    pub(crate) fn of(job_pods: &JobPods) -> Option<Self> {
        let job = job_pods.job;
        let SshFiles { given_keys, config } = job.plugins.ssh_files(&job.spec)?;
        let keys_id = given_keys.as_ref().map_or("generated".into(), |it| names::suffix(&[&it.private, &it.public]));
        let body = json!({"data": {"config": config, KEYS_FIELD: keys_id}});
        // The status may lag behind the first pods. Unless the Job has been edited, those had the plugin too.
        let has_pods_with_keys = job.metadata.generation == 1 && !job_pods.all.is_empty();
        Some(Self {
            config_map: AuxiliaryObject::new(job, CONFIG_MAP, &names::ssh_config_map(&job.spec.name), Some(body)),
            secret: AuxiliaryObject::new(job, SECRET, &names::ssh_secret(&job.spec.name), None),
            given_keys,
            keys_id,
            config,
            was_created: status::lists_ssh_plugin(&job.status) || has_pods_with_keys,
            is_awaited: job_pods.missing_replicas(&job.stored_state).next().is_some()
                || pending_on_node_since(job_pods).is_some(),
        })
    }

    /// The Secret to create, without its keys. It has the first list of hosts too, since Volcano's Secret has.
    pub fn manifest(&self) -> Value {
        self.secret.manifest(&json!({"data": {"config": STANDARD.encode(&self.config)}}))
    }

    /// Whether a Secret of this name is the Job's own, with the keys that it asks for.
    fn is_recorded(&self, config_map: Option<&Value>) -> bool {
        config_map.map_or(self.was_created, |config_map| config_map["data"][KEYS_FIELD] == self.keys_id)
    }

    /// Whether to look for the Secret, given the Job's stored ConfigMap. A Job whose pods all run needs no request.
    pub fn needs_dry_run(&self, config_map: Option<&Value>) -> bool {
        self.is_awaited || !self.was_created || !self.is_recorded(config_map)
    }

    /// Whether the Secret must be created, given the Job's stored ConfigMap and the answer to a dry run.
    pub fn must_create(&self, config_map: Option<&Value>, dry_run: SecretDryRun) -> Result<bool, CreationError> {
        match dry_run {
            SecretDryRun::Accepted => Ok(true),
            SecretDryRun::AlreadyExists if self.is_recorded(config_map) => Ok(false),
            SecretDryRun::AlreadyExists => Err(self.secret.error(match config_map {
                Some(_) => "it holds other keys than the Job asks for, and berth-job cannot change it. Delete it",
                None => "one of that name exists, and was not created for this Job. Delete it, or rename the Job",
            })),
            SecretDryRun::Forbidden(_) if self.was_created && self.is_recorded(config_map) => Ok(false),
            SecretDryRun::Forbidden(message) => Err(self.secret.error(&message)),
        }
    }
}

/// When to look again for a Secret that was last looked for at `checked_at`, if ever.
///
/// The Secret cannot be watched, and if it is deleted, a new pod stays Pending on its node until it is back. Each wait
/// is as long as the pod has been Pending, so that a pod which is stuck for another reason costs few requests.
pub(crate) fn next_check(job_pods: &JobPods, checked_at: Timestamp) -> Option<Timestamp> {
    let since = job_pods.job.plugins.has_ssh().then(|| pending_on_node_since(job_pods)).flatten()?;
    let start = checked_at.max(since);
    Some(after(start, start.duration_since(since).max(FIRST_RECHECK)))
}

/// The earliest time at which a pod that is still Pending was given its node.
fn pending_on_node_since(job_pods: &JobPods) -> Option<Timestamp> {
    let pending = job_pods.live(&job_pods.job.stored_state).filter(|pod| pod.phase == PodPhase::Pending);
    pending.filter_map(|pod| pod.scheduled_at).min()
}
