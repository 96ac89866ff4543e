//! The objects that a Job's pods need beside them. They are not watched, but looked up when it matters.

use berth_api::cluster::CLAIM;
use berth_api::meta::{Key, Kind, MetadataOnly};
use berth_api::volcano::{VOLCANO_JOB, VolumeSpec};
use berth_core::json::object;
use berth_core::ownership::{ControllerRef, controller_reference};
use berth_core::write::{Change, Propagation, Write, merge_patch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::Trouble;
use crate::names;
use crate::record::Job;

#[derive(Clone, Debug)]
pub struct Companion {
    pub kind: Kind,
    pub key: Key,
    /// Its fields other than metadata. `None` for a claim that someone else must have made.
    body: Option<Value>,
    /// It is made with a new key pair.
    needs_key_pair: bool,
    job: berth_api::meta::Revision,
}

#[derive(Debug)]
pub enum Step {
    Create(Value),
    /// See [`crate::KeyPair`].
    CreateWithKeyPair(Value),
    Write(Write),
    Nothing,
}

/// What a plugin asks for.
pub(crate) struct Wish {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
    pub needs_key_pair: bool,
}

impl Companion {
    fn of(job: &Job, kind: Kind, name: &str, body: Option<Value>) -> Self {
        Self {
            kind,
            key: Key::new(&job.metadata.namespace, name),
            body,
            needs_key_pair: false,
            job: job.metadata.revision(),
        }
    }

    pub fn trouble(&self, what: &str) -> Trouble {
        let reason = if self.kind == CLAIM { "PVCError" } else { "PluginError" };
        Trouble { reason, message: format!("{} {}: {what}", self.kind.name, self.key.name) }
    }

    /// `None` if it is not this Job's.
    fn write_to(&self, found: &Value, change: Change) -> Option<Write> {
        let metadata = MetadataOnly::deserialize(found).ok()?.metadata;
        let is_own = ControllerRef::of(&metadata)?.is(VOLCANO_JOB, &self.job);
        is_own.then(|| Write { kind: self.kind, target: metadata.revision(), change })
    }

    /// What makes it exist as it should, given what the server has under its name.
    pub fn provide(&self, found: Option<&Value>) -> Result<Step, Trouble> {
        let (body, found) = match (&self.body, found) {
            (None, None) => return Err(self.trouble("it does not exist")),
            (None, Some(_)) => return Ok(Step::Nothing),
            (Some(body), Some(found)) => (body, found),
            (Some(body), None) => {
                let owner = controller_reference(VOLCANO_JOB, &self.job);
                let metadata =
                    json!({"name": self.key.name, "namespace": self.key.namespace, "ownerReferences": [owner]});
                let mut whole = body.clone();
                let head = [
                    ("apiVersion", json!(self.kind.api_version)),
                    ("kind", json!(self.kind.name)),
                    ("metadata", metadata),
                ];
                object(&mut whole, &[]).extend(head.map(|(key, value)| (key.to_owned(), value)));
                return Ok(if self.needs_key_pair { Step::CreateWithKeyPair(whole) } else { Step::Create(whole) });
            }
        };
        // Only lists of hosts change, and what else is there stays.
        let mut data = merge_patch(&found["data"], &body["data"]);
        object(&mut data, &[]).retain(|_, value| !value.is_null());
        let is_current = data == json!({});
        let write = self.write_to(found, Change::Merge(json!({"data": data})));
        let write = write.ok_or_else(|| self.trouble("one of that name exists, and this Job does not own it"))?;
        Ok(if is_current { Step::Nothing } else { Step::Write(write) })
    }

    /// What removes it, if it is this Job's.
    pub fn withdraw(&self, found: Option<&Value>) -> Option<Write> {
        self.write_to(found?, Change::Delete(Propagation::Background))
    }
}

pub(crate) fn of_plugins(job: &Job) -> Vec<Companion> {
    let wishes = job.plan.plugins.iter().flat_map(|(_, plugin)| plugin.wishes(&job.plan, &job.metadata.namespace));
    let companion = |Wish { kind, name, body, needs_key_pair }| Companion {
        needs_key_pair,
        ..Companion::of(job, kind, &name, Some(body))
    };
    wishes.map(companion).collect()
}

fn own_claim_name(job: &Job, position: usize) -> String {
    format!("{}-pvc-{}", job.metadata.name, names::suffix(&[&job.metadata.uid, &position.to_string()]))
}

/// One for each volume.
pub(crate) fn claim_names(job: &Job) -> impl Iterator<Item = String> {
    let name = |(position, volume): (usize, &VolumeSpec)| match volume.volume_claim_name.as_str() {
        "" => own_claim_name(job, position),
        name => name.to_owned(),
    };
    job.plan.volumes.iter().enumerate().map(name)
}

pub(crate) fn claims(job: &Job) -> impl Iterator<Item = Companion> {
    job.plan.volumes.iter().zip(claim_names(job)).enumerate().map(|(position, (volume, name))| {
        let spec = volume.volume_claim.as_ref().filter(|_| name == own_claim_name(job, position));
        Companion::of(job, CLAIM, &name, spec.map(|spec| json!({"spec": spec})))
    })
}

/// The Job's volumes with every claim named, unless they all are.
pub(crate) fn named_volumes(job: &Job) -> Option<Vec<VolumeSpec>> {
    let volumes = &job.plan.volumes;
    let named = |(volume, volume_claim_name): (&VolumeSpec, _)| VolumeSpec { volume_claim_name, ..volume.clone() };
    (volumes.iter().any(|volume| volume.volume_claim_name.is_empty()))
        .then(|| volumes.iter().zip(claim_names(job)).map(named).collect())
}
