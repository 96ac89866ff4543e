//! The latest version of each object of DRA, and the charges that follow from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use berth_api::Name;
use berth_api::devices::{CLAIM_TEMPLATE, DEVICE_CLASS, DEVICE_KINDS, RESOURCE_SLICE};
use berth_api::meta::{Key, Kind};
use berth_core::requests::{PodResources, Quantities};
use berth_workload::pending_reason::PendingReason::{self, DevicesMissing, DevicesUncountable};
use berth_workload::pod_sets::PodSet;
use berth_workload::requests::DeviceCounter;
use berth_workload::resource_rules::{DeviceCharge, ResourceRules, add};
use sha2::{Digest, Sha256};

use crate::inventory::Inventory;
use crate::matching::SelectorCache;
use crate::records::{DeviceRecord, TemplateRecord};
use crate::{claim, extended_resources};

/// What one claim from a template is charged, or why it cannot be.
type ClaimCharge = Result<Quantities, PendingReason>;

#[derive(Clone)]
struct Template {
    record: TemplateRecord,
    /// It is worked out when a pod first names the template.
    charge: OnceLock<ClaimCharge>,
}

/// Which Workloads must be judged again.
#[derive(Clone, Default)]
pub struct Affected {
    pub is_everything: bool,
    pub namespaces: BTreeSet<Name>,
}

/// The ResourceClaimTemplates, DeviceClasses and ResourceSlices. Changes are only noted, until [`Self::refresh`].
#[derive(Default)]
pub struct DeviceCatalog {
    rules: Arc<ResourceRules>,
    templates: BTreeMap<Key, Template>,
    inventory: Inventory,
    selectors: Mutex<SelectorCache>,
    templates_with_selectors: usize,
    /// Whether the inventory has changed since the charges of the templates were worked out.
    are_charges_stale: bool,
    /// Whether a selector may have gone out of use.
    are_selectors_stale: bool,
    affected: Affected,
}

/// The copy has the charges that are known, and compiles selectors anew if it needs any.
impl Clone for DeviceCatalog {
    fn clone(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            templates: self.templates.clone(),
            inventory: self.inventory.clone(),
            selectors: Mutex::default(),
            affected: self.affected.clone(),
            ..*self
        }
    }
}

impl DeviceCatalog {
    pub fn new(rules: Arc<ResourceRules>) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Whether a counter or a template's selector makes a charge depend on the ResourceSlices.
    pub fn needs_slices(&self) -> bool {
        self.templates_with_selectors > 0 || self.rules.device_class_mappings.iter().any(|it| !it.counters.is_empty())
    }

    pub fn store(&mut self, record: DeviceRecord) {
        match record {
            DeviceRecord::Template(key, record) if self.templates.get(&key).is_none_or(|it| it.record != record) => {
                self.remove(CLAIM_TEMPLATE, &key);
                self.templates_with_selectors += usize::from(record.has_selectors());
                self.templates.insert(key, Template { record, charge: OnceLock::new() });
            }
            DeviceRecord::Class(key, record) if self.inventory.classes.get(&key) != Some(&record) => {
                self.remove(DEVICE_CLASS, &key);
                self.inventory.classes.insert(key, record);
            }
            DeviceRecord::Slice(key, record) if self.inventory.slices.get(&key) != Some(&record) => {
                self.remove(RESOURCE_SLICE, &key);
                self.inventory.slices.insert(key, record);
            }
            _ => {}
        }
    }

    /// Takes in an object that does not fit its wire type. A class or a slice then counts as removed.
    pub fn store_unreadable(&mut self, kind: Kind, key: Key, error: String) {
        match kind {
            CLAIM_TEMPLATE => self.store(DeviceRecord::Template(key, TemplateRecord(Err(error)))),
            _ => self.remove(kind, &key),
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        match kind {
            CLAIM_TEMPLATE => {
                let had_selectors = self.templates.remove(key).is_some_and(|it| it.record.has_selectors());
                self.templates_with_selectors -= usize::from(had_selectors);
                self.are_selectors_stale |= had_selectors;
                self.affected.namespaces.insert(key.namespace.clone());
            }
            DEVICE_CLASS => {
                self.inventory.classes.remove(key);
                (self.are_charges_stale, self.are_selectors_stale, self.affected.is_everything) = (true, true, true);
            }
            RESOURCE_SLICE => {
                self.inventory.slices.remove(key);
                self.selectors.get_mut().unwrap_or_else(PoisonError::into_inner).forget_slice(key);
                self.are_charges_stale = true;
            }
            _ => {}
        }
    }

    /// Drops all ResourceSlices, because they are no longer watched.
    pub fn forget_slices(&mut self) {
        (self.inventory.slices, self.selectors) = Default::default();
        self.are_charges_stale = true;
    }

    /// Takes the kinds of DRA out of `kinds`, which are those that cannot be listed.
    pub fn take_unlisted_kinds(&mut self, kinds: &mut Vec<Kind>) {
        let unlisted: Vec<_> = kinds.extract_if(.., |kind| DEVICE_KINDS.contains(kind)).collect();
        if unlisted != self.inventory.unlisted {
            self.inventory.unlisted = unlisted;
            (self.are_charges_stale, self.affected.is_everything) = (true, true);
        }
    }

    /// Brings the charges up to date with all that has been stored. Returns whose charges may have changed.
    pub fn refresh(&mut self) -> Affected {
        let Self { rules, templates, inventory, affected, .. } = self;
        let cache = self.selectors.get_mut().unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut self.are_selectors_stale) {
            let of_templates =
                templates.values().flat_map(|it| it.record.exact_requests()).flat_map(|it| &it.selectors);
            let of_classes = inventory.classes.values().flat_map(|class| &class.spec.selectors);
            let of_counters = rules.device_class_mappings.iter().flat_map(|it| &it.counters).map(|it| &it.selector);
            cache.retain(of_templates.chain(of_classes).map(|it| &it.cel.expression).chain(of_counters));
        }
        if std::mem::take(&mut self.are_charges_stale) {
            for (key, Template { record, charge }) in templates.iter_mut() {
                let Some(known) = charge.get_mut() else { continue };
                let latest = claim::charge(&key.name, record, inventory, rules, cache);
                if latest != *known {
                    *known = latest;
                    affected.namespaces.insert(key.namespace.clone());
                }
            }
        }
        std::mem::take(affected)
    }

    /// A digest of the templates that some pod sets name. `None` if they name none, or one that cannot be seen.
    pub fn digest_of_templates(&self, namespace: &Name, pod_sets: &[PodSet]) -> Option<String> {
        let claims = pod_sets.iter().flat_map(|set| &set.shape).flat_map(|shape| shape.resources.claims());
        let names: BTreeSet<_> = claims.filter_map(|claim| claim.resource_claim_template_name.as_ref()).collect();
        names.first()?;
        let mut hasher = Sha256::new();
        for name in names {
            hasher.update(serde_json::to_vec(&self.template(namespace, name).ok()?.record.0).ok()?);
        }
        Some(hasher.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat())
    }

    fn template(&self, namespace: &Name, name: &Name) -> Result<&Template, PendingReason> {
        self.inventory.require(CLAIM_TEMPLATE)?;
        let api_version = CLAIM_TEMPLATE.api_version;
        let missing = || DevicesMissing(format!("its namespace has no ResourceClaimTemplate {name} of {api_version}"));
        self.templates.get(&Key { namespace: namespace.clone(), name: name.clone().into() }).ok_or_else(missing)
    }
}

impl DeviceCounter for DeviceCatalog {
    fn charge(&self, namespace: &Name, pod: &PodResources) -> Result<DeviceCharge, PendingReason> {
        let mut total = extended_resources::charge(pod, &self.inventory, &self.rules)?;
        for claim in pod.claims() {
            if let Some(name) = &claim.resource_claim_name {
                return Err(DevicesUncountable(format!(
                    "its pods name the ResourceClaim {name}, which other pods may share. Use a resourceClaimTemplateName"
                )));
            }
            let nameless = || DevicesUncountable("one of its resourceClaims has no resourceClaimTemplateName".into());
            let name = claim.resource_claim_template_name.as_ref().ok_or_else(nameless)?;
            let Template { record, charge } = self.template(namespace, name)?;
            let charge = charge.get_or_init(|| {
                let mut cache = self.selectors.lock().unwrap_or_else(PoisonError::into_inner);
                claim::charge(name, record, &self.inventory, &self.rules, &mut cache)
            });
            for (resource, amount) in charge.as_ref().map_err(Clone::clone)? {
                add(&mut total.amounts, resource, *amount);
            }
        }
        Ok(total)
    }
}
