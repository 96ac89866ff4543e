//! A Job's auxiliary objects: the claims, Services, ConfigMaps and NetworkPolicies that its pods need.
//!
//! They are not watched. Each is read from the API server just before it is created, updated or deleted. The
//! Secret of the `ssh` plugin is never read, and so is left to `ssh_secret`.

use berth_api::cluster::CLAIM;
use berth_api::meta::{Key, Kind, MetadataOnly};
use berth_api::volcano::{VOLCANO_JOB, VolumeSpec};
use berth_core::json::object;
use berth_core::ownership::{ControllerRef, controller_reference};
use berth_core::write::{Change, Propagation, Write, merge_patch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::job_record::Job;
use crate::names;
use crate::plugins::PluginObject;
use crate::waiting::{CreationError, WaitReason, Waiting};

/// An object that must exist before a Job's pods are created.
#[derive(Clone, Debug)]
pub struct AuxiliaryObject {
    pub kind: Kind,
    pub key: Key,
    /// The object's fields other than `apiVersion`, `kind` and `metadata`. `None` for a claim that the user must
    /// create.
    body: Option<Value>,
    job: berth_api::meta::Revision,
}

/// The request that brings an auxiliary object into its desired state.
#[derive(Debug)]
pub enum EnsureStep {
    Create(Value),
    Write(Write),
    Nothing,
}

impl AuxiliaryObject {
    pub(crate) fn new(job: &Job, kind: Kind, name: &str, body: Option<Value>) -> Self {
        Self { kind, key: Key::new(&job.metadata.namespace, name), body, job: job.metadata.revision() }
    }

    /// The error that the Job's status shows if a request for this object fails.
    pub fn error(&self, what: &str) -> CreationError {
        let reason = if self.kind == CLAIM { WaitReason::PvcError } else { WaitReason::PluginError };
        CreationError(Waiting { reason, message: format!("{} {}: {what}", self.kind.name, self.key.name) })
    }

    /// A write on the existing object, or `None` if the Job does not own it.
    fn write_to(&self, existing: &Value, change: Change) -> Option<Write> {
        let metadata = MetadataOnly::deserialize(existing).ok()?.metadata;
        let is_own = ControllerRef::of(&metadata)?.is(VOLCANO_JOB, &self.job);
        is_own.then(|| Write { kind: self.kind, target: metadata.revision(), change })
    }

    /// The whole object to create, with these fields.
    ///
    /// A plugin's object has the same label as the Job's pods, so that one selector leaves them all out of a restore.
    /// A claim has not, since it holds the user's data.
    pub(crate) fn manifest(&self, body: &Value) -> Value {
        let owner = controller_reference(VOLCANO_JOB, &self.job);
        let mut metadata = json!({"name": self.key.name, "namespace": self.key.namespace, "ownerReferences": [owner]});
        if self.kind != CLAIM {
            object(&mut metadata, &["labels"]).insert(names::JOB_NAME.into(), json!(self.job.key.name));
        }
        let head =
            [("apiVersion", json!(self.kind.api_version)), ("kind", json!(self.kind.name)), ("metadata", metadata)];
        let mut whole = body.clone();
        object(&mut whole, &[]).extend(head.map(|(key, value)| (key.to_owned(), value)));
        whole
    }

    /// The request that creates or updates the object, given what the API server has under its name.
    pub fn ensure(&self, existing: Option<&Value>) -> Result<EnsureStep, CreationError> {
        let (body, existing) = match (&self.body, existing) {
            (None, None) => return Err(self.error("it does not exist")),
            (None, Some(_)) => return Ok(EnsureStep::Nothing),
            (Some(body), Some(existing)) => (body, existing),
            (Some(body), None) => return Ok(EnsureStep::Create(self.manifest(body))),
        };
        // Only a ConfigMap's `data` ever changes. Keys that somebody else has added to it are kept.
        let mut data = merge_patch(&existing["data"], &body["data"]);
        object(&mut data, &[]).retain(|_, value| !value.is_null());
        let is_current = data == json!({});
        let write = self.write_to(existing, Change::Merge(json!({"data": data})));
        let write = write.ok_or_else(|| self.error("one of that name exists, and this Job does not own it"))?;
        Ok(if is_current { EnsureStep::Nothing } else { EnsureStep::Write(write) })
    }

    /// The write that deletes the object, if it exists and the Job owns it.
    pub fn deletion(&self, existing: Option<&Value>) -> Option<Write> {
        self.write_to(existing?, Change::Delete(Propagation::Background))
    }
}

pub(crate) fn of_plugins(job: &Job) -> Vec<AuxiliaryObject> {
    let objects = job.plugins.objects(&job.spec, &job.metadata.namespace);
    objects.map(|PluginObject { kind, name, body }| AuxiliaryObject::new(job, kind, &name, Some(body))).collect()
}

/// The name of the claim for a volume's `volumeClaim`. It is derived, so that a retry cannot create a second claim.
fn own_claim_name(job: &Job, position: usize) -> String {
    format!("{}-pvc-{}", job.metadata.name, names::suffix(&[&job.metadata.uid, &position.to_string()]))
}

/// The name of each volume's claim, in the order of the volumes.
pub(crate) fn claim_names(job: &Job) -> impl Iterator<Item = String> {
    let name = |(position, volume): (usize, &VolumeSpec)| match volume.volume_claim_name.as_str() {
        "" => own_claim_name(job, position),
        name => name.to_owned(),
    };
    job.spec.volumes.iter().enumerate().map(name)
}

pub(crate) fn claims(job: &Job) -> impl Iterator<Item = AuxiliaryObject> {
    job.spec.volumes.iter().zip(claim_names(job)).enumerate().map(|(position, (volume, name))| {
        let spec = volume.volume_claim.as_ref().filter(|_| name == own_claim_name(job, position));
        AuxiliaryObject::new(job, CLAIM, &name, spec.map(|spec| json!({"spec": spec})))
    })
}

/// The Job's volumes with each `volumeClaimName` filled in, to be written to its spec. `None` if none is missing.
pub(crate) fn named_volumes(job: &Job) -> Option<Vec<VolumeSpec>> {
    let volumes = &job.spec.volumes;
    let named = |(volume, volume_claim_name): (&VolumeSpec, _)| VolumeSpec { volume_claim_name, ..volume.clone() };
    (volumes.iter().any(|volume| volume.volume_claim_name.is_empty()))
        .then(|| volumes.iter().zip(claim_names(job)).map(named).collect())
}
