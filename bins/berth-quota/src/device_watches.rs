//! The watches for dynamic resource allocation. There are none unless the configuration maps a DeviceClass.

use berth_api::devices::{CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_SLICE, ResourceSlice};
use berth_core::view::View;
use berth_devices::{DeviceCatalog, DeviceRecord};
use berth_integrations::JobSettings;
use berth_quota_rules::Input;
use berth_runtime::{Setup, Source, Update, WatchHandle, Watches};

use crate::message::{Message, SliceChange};
use crate::optional_watches::OptionalWatches;
use crate::watches::watch;

/// Adds the watches of ResourceClaimTemplates and DeviceClasses, if the settings need them.
pub(crate) fn watch_templates_and_classes(
    setup: &mut Setup<Message>,
    settings: &JobSettings,
    to: &mut OptionalWatches,
) {
    if settings.resources.maps_devices() {
        to.add(CLAIM_TEMPLATE, watch(setup, CLAIM_TEMPLATE, |it| input(DeviceRecord::of_template(*it))));
        to.add(DEVICE_CLASS, watch(setup, DEVICE_CLASS, |it| input(DeviceRecord::of_class(*it))));
    }
}

fn input(record: DeviceRecord) -> Input {
    Input::Devices(Box::new(record))
}

/// The watch of ResourceSlices, which list every device of the cluster. A leader starts it once a selector or a counter
/// needs it. It then lasts for the term, so that a tenant cannot cause one list after another.
pub(crate) struct SliceWatch {
    watches: Watches<Message>,
    running: Option<(View, WatchHandle)>,
    /// The number of the last watch. The messages of earlier ones may still arrive.
    number: u64,
}

impl SliceWatch {
    pub(crate) fn new(setup: &Setup<Message>) -> Self {
        Self { watches: setup.cluster_watches(), running: None, number: 0 }
    }

    /// Takes in what a watch has delivered, and returns the engine's part of it.
    pub(crate) fn receive(&mut self, number: u64, change: SliceChange) -> Option<Input> {
        let (view, _) = self.running.as_mut().filter(|_| number == self.number)?;
        match change {
            SliceChange::Seen(input) => return Some(input),
            SliceChange::View(latest) => *view = latest,
        }
        None
    }

    /// Starts the watch if it is needed. Returns its state, or `None` if it does not run.
    pub(crate) fn follow_need_of(&mut self, devices: &DeviceCatalog) -> Option<View> {
        if self.running.is_none() && devices.needs_slices() {
            self.running = Some((View::Listing, self.start()));
        }
        self.running.as_ref().map(|(view, _)| *view)
    }

    /// Stops the watch, and drops what it has delivered, since a new one would not say what has gone.
    pub(crate) fn stop(&mut self, devices: &mut DeviceCatalog) {
        if self.running.take().is_some() {
            devices.forget_slices();
        }
    }

    fn start(&mut self) -> WatchHandle {
        tracing::info!("a selector or a counter needs the cluster's devices; watching ResourceSlices");
        self.number += 1;
        let number = self.number;
        self.watches.start(
            Source::all(RESOURCE_SLICE),
            |slice: Result<ResourceSlice, _>| {
                Some(
                    slice.map_or_else(
                        |bad| Input::Unreadable(RESOURCE_SLICE, bad),
                        |it| input(DeviceRecord::of_slice(it)),
                    ),
                )
            },
            move |update| match update {
                Update::Stored(input) => Message::Slices(number, SliceChange::Seen(input)),
                Update::Removed(key, _) => {
                    Message::Slices(number, SliceChange::Seen(Input::Removed(RESOURCE_SLICE, key)))
                }
            },
            move |view| Message::Slices(number, SliceChange::View(view)),
        )
    }
}
