//! The cluster's DeviceClasses and ResourceSlices.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::devices::{CLASS_RESOURCE_PREFIX, DEVICE_CLASS};
use berth_api::meta::{Key, Kind};
use berth_workload::pending_reason::PendingReason;
use foldhash::HashMap;

use crate::records::{ClassRecord, SliceRecord};

/// A slice and its key.
pub(crate) type KeyedSlice<'a> = (&'a Key, &'a SliceRecord);

/// What devices there are, and which kinds of DRA cannot be listed.
#[derive(Clone, Default)]
pub(crate) struct Inventory {
    pub classes: BTreeMap<Key, ClassRecord>,
    pub slices: BTreeMap<Key, SliceRecord>,
    pub unlisted: Vec<Kind>,
}

impl Inventory {
    /// Fails while a kind cannot be listed, since an object that is not seen would be taken not to exist.
    pub(crate) fn require(&self, kind: Kind) -> Result<(), PendingReason> {
        match self.unlisted.contains(&kind) {
            true => Err(PendingReason::DevicesUnlisted(kind.definition_name())),
            false => Ok(()),
        }
    }

    /// The name of the class that serves an extended resource. Of several, the scheduler takes the newest, and then the
    /// first by name.
    pub(crate) fn class_behind<'a>(&'a self, resource: &'a Name) -> Result<Option<&'a str>, PendingReason> {
        if let Some(class) = resource.strip_prefix(CLASS_RESOURCE_PREFIX) {
            return Ok(Some(class));
        }
        self.require(DEVICE_CLASS)?;
        let serving = self.classes.iter().filter(|(_, it)| it.spec.extended_resource_name.as_ref() == Some(resource));
        Ok(serving.min_by_key(|(_, class)| Reverse(class.created_at)).map(|(key, _)| &*key.name))
    }

    /// The slices from which a driver's devices can be allocated: those of the latest generation of each complete pool.
    pub(crate) fn current_slices(&self, driver: &Name) -> Vec<KeyedSlice<'_>> {
        let own = self.slices.iter().filter(|(_, slice)| slice.driver == *driver);
        // The latest generation of each pool, and how many slices of it there are.
        let mut latest = HashMap::<&Name, (i64, usize)>::default();
        for (_, SliceRecord { pool, .. }) in own.clone() {
            let (generation, count) = latest.entry(&pool.name).or_insert((pool.generation, 0));
            if pool.generation > *generation {
                (*generation, *count) = (pool.generation, 0);
            }
            *count += usize::from(pool.generation == *generation);
        }
        own.filter(|(_, it)| latest.get(&it.pool.name) == Some(&(it.pool.generation, it.pool.resource_slice_count)))
            .collect()
    }
}
