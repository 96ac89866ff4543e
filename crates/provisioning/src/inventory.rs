//! The objects that decisions are made from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::autoscaling::{POD_TEMPLATE, PROVISIONING_REQUEST};
use berth_api::kueue::{PROVISIONING_REQUEST_CONFIG, ProvisioningRequestConfigSpec, ResourceFlavorSpec, WORKLOAD};
use berth_api::meta::{Key, Kind, Revision};
use berth_workload::store::WorkloadStore;

use crate::records::{CheckRecord, ConfigRecord, Dependent, Record, RequestRecord, WatchedChange};

/// The Workloads and the flavors, which the caller keeps anyway.
#[derive(Clone, Copy)]
pub struct WorkloadView<'a> {
    pub workloads: &'a WorkloadStore,
    pub flavor: &'a dyn Fn(&Name) -> Option<Arc<ResourceFlavorSpec>>,
}

/// What the watches have found out about the API server, once none of them is listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Available,
    /// The autoscaler's CRD is not installed.
    RequestsNotServed,
    /// RBAC does not allow a kind to be listed.
    Forbidden(Kind),
}

/// The checks of this controller, and all objects of the watched kinds.
#[derive(Default)]
pub(crate) struct Inventory {
    pub checks: BTreeMap<Key, CheckRecord>,
    /// `None` unless the watches are current. Nothing is decided meanwhile.
    pub availability: Option<Availability>,
    configs: BTreeMap<Key, ConfigRecord>,
    pub requests: Dependents<RequestRecord>,
    pub templates: Dependents<Dependent>,
}

/// Why a check cannot work, as the reason and message of its `Active=False`.
pub(crate) struct Inactivity {
    pub reason: &'static str,
    pub message: String,
}

impl Inventory {
    pub(crate) fn apply(&mut self, WatchedChange { kind, key, record }: WatchedChange) {
        match (record, kind) {
            (Some(Record::Config(config)), _) => _ = self.configs.insert(key, config),
            (Some(Record::Request(request)), _) => self.requests.store(key, *request),
            (Some(Record::Template(template)), _) => self.templates.store(key, *template),
            (None, PROVISIONING_REQUEST) => self.requests.remove(&key),
            (None, POD_TEMPLATE) => self.templates.remove(&key),
            (None, _) => _ = self.configs.remove(&key),
        }
    }

    /// The Workload that a request or a template belongs to.
    pub(crate) fn workload_of(&self, kind: Kind, key: &Key) -> Option<&Key> {
        let of_request = |key| self.requests.get(key)?.object.controller_key(WORKLOAD);
        if kind == PROVISIONING_REQUEST {
            return of_request(key);
        }
        let template = self.templates.get(key)?;
        template.controller_key(WORKLOAD).or_else(|| of_request(template.controller_key(PROVISIONING_REQUEST)?))
    }

    /// The config with which a check makes its requests.
    pub(crate) fn config_of(&self, check: &CheckRecord) -> Result<&Arc<ProvisioningRequestConfigSpec>, Inactivity> {
        let bad_reference = |message| Inactivity { reason: "BadParametersRef", message };
        let name = check.config.as_ref().map_err(|why| bad_reference(why.clone()))?;
        let named = format!("{} {name}", PROVISIONING_REQUEST_CONFIG.name);
        match (self.availability, self.configs.get(&Key::clusterwide(name))) {
            (Some(Availability::Forbidden(kind)), _) => Err(Inactivity {
                reason: "Forbidden",
                message: format!("berth-quota is not allowed to list and watch {}", kind.definition_name()),
            }),
            (_, None) => Err(bad_reference(format!("{named} does not exist"))),
            (_, Some(Err(why))) => Err(bad_reference(format!("{named} cannot be read: {why}"))),
            (Some(Availability::RequestsNotServed), _) => Err(Inactivity {
                reason: "ProvisioningRequestNotServed",
                message: format!(
                    "The cluster does not serve {} in {}. Its CRD comes with the cluster autoscaler",
                    PROVISIONING_REQUEST.name, PROVISIONING_REQUEST.api_version
                ),
            }),
            (_, Some(Ok(config))) => Ok(config),
        }
    }

    /// Drops what the watches have delivered.
    pub(crate) fn forget_watched(&mut self) {
        *self = Self { checks: std::mem::take(&mut self.checks), ..Self::default() };
    }
}

/// The objects of one kind by name, and by the name of the Workload that controls them.
pub(crate) struct Dependents<R> {
    by_key: BTreeMap<Key, R>,
    by_workload: BTreeMap<Key, BTreeSet<Key>>,
}

impl<R> Default for Dependents<R> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_workload: BTreeMap::new() }
    }
}

impl<R: AsRef<Dependent>> Dependents<R> {
    pub(crate) fn get(&self, key: &Key) -> Option<&R> {
        self.by_key.get(key)
    }

    /// Those that exactly this Workload controls, and that are not being deleted.
    pub(crate) fn of(&self, workload: &Revision) -> Vec<&R> {
        let named = self.by_workload.get(&workload.key).into_iter().flatten().filter_map(|key| self.by_key.get(key));
        let is_its = |object: &Dependent| object.is_controlled_by(WORKLOAD, workload) && !object.is_deleting;
        named.filter(|record| is_its((*record).as_ref())).collect()
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = &Key> {
        self.by_workload.keys()
    }

    fn store(&mut self, key: Key, record: R) {
        self.remove(&key);
        if let Some(workload) = record.as_ref().controller_key(WORKLOAD) {
            self.by_workload.entry(workload.clone()).or_default().insert(key.clone());
        }
        self.by_key.insert(key, record);
    }

    fn remove(&mut self, key: &Key) {
        if let Some(record) = self.by_key.remove(key)
            && let Some(workload) = record.as_ref().controller_key(WORKLOAD)
            && let Some(keys) = self.by_workload.get_mut(workload)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.by_workload.remove(workload);
        }
    }
}
