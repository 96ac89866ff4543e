//! Reads what the charge for devices depends on. A cluster that maps no DeviceClass is asked for none of it.

use std::sync::Arc;

use anyhow::Result;
use berth_api::devices::{CLAIM_TEMPLATE, DEVICE_CLASS, DEVICE_KINDS, RESOURCE_SLICE};
use berth_api::meta::Kind;
use berth_devices::{DeviceCatalog, DeviceRecord};
use berth_runtime::Source;
use berth_workload::resource_rules::ResourceRules;

use crate::reader::ClusterReader;
use crate::snapshot::Snapshot;

/// Loads the ResourceClaimTemplates and DeviceClasses, and the ResourceSlices if a charge depends on them. It loads those
/// in any case if templates are yet to be added.
pub(crate) async fn load(
    reader: &mut ClusterReader,
    rules: &Arc<ResourceRules>,
    expects_templates: bool,
) -> Result<()> {
    if !rules.maps_devices() {
        return Ok(());
    }
    reader.discover([DEVICE_CLASS.group().into()].into()).await?;
    reader.load([CLAIM_TEMPLATE, DEVICE_CLASS].map(Source::all)).await;
    let mut catalog = DeviceCatalog::new(rules.clone());
    records(&reader.snapshot, CLAIM_TEMPLATE).for_each(|template| catalog.store(template));
    if expects_templates || catalog.needs_slices() {
        reader.load([Source::all(RESOURCE_SLICE)]).await;
    }
    Ok(())
}

/// The records of the objects of one of the three kinds.
pub(crate) fn records(snapshot: &Snapshot, kind: Kind) -> impl Iterator<Item = DeviceRecord> {
    snapshot.of(kind).filter_map(move |object| DeviceRecord::read(kind, object)?.ok())
}

/// The kinds that [`load`] could not list.
pub(crate) fn unlisted_kinds(snapshot: &Snapshot) -> Vec<Kind> {
    DEVICE_KINDS.into_iter().filter(|kind| snapshot.failed_list(kind).is_some()).collect()
}
