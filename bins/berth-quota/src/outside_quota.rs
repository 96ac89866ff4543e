//! Reports the pods that run outside quota. Its watches are its own, and nothing else waits for them.

use berth_api::Name;
use berth_api::cluster::NAMESPACE;
use berth_api::devices::DEVICE_CLASS;
use berth_api::frameworks::POD;
use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};
use berth_api::meta::{Key, MetadataOnly};
use berth_core::view::View;
use berth_devices::DeviceRecord;
use berth_integrations::JobSettings;
use berth_quota_rules::Input;
use berth_quota_rules::outside::{CountedResources, Coverage, OutsideTracker, PodUse, RequestingPod};
use berth_runtime::{Setup, Source, Update, WatchHandle, Watches};
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use crate::message::{Message, OutsideChange};
use crate::metrics::OutsideMetrics;

#[derive(clap::Args)]
pub(crate) struct OutsideQuotaFlags {
    /// Report pods that request a resource which some ClusterQueue covers, and that belong to no admitted Workload
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set)]
    report_outside_quota: bool,

    /// Report only on these resources, separated by commas [default: all that some ClusterQueue covers]
    #[arg(long, value_name = "RESOURCES", value_delimiter = ',')]
    outside_quota_resources: Vec<String>,
}

/// The watches of pods and namespaces for one set of counted resources, and what they have delivered.
struct Survey {
    counted: CountedResources,
    tracker: OutsideTracker,
    pods: View,
    namespaces: View,
    _watches: [WatchHandle; 2],
}

/// Connects an [`OutsideTracker`] to its watches and its metrics. Only a leader watches.
pub(crate) struct OutsideQuotaReporter {
    is_enabled: bool,
    settings: JobSettings,
    coverage: Coverage,
    watches: Watches<Message>,
    survey: Option<Survey>,
    /// The number of the last survey. The messages of earlier ones may still arrive.
    survey_number: u64,
    metrics: OutsideMetrics,
}

impl OutsideQuotaReporter {
    pub(crate) fn new(
        setup: &Setup<Message>,
        flags: &OutsideQuotaFlags,
        settings: JobSettings,
    ) -> prometheus::Result<Self> {
        let only = flags.outside_quota_resources.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        Ok(Self {
            is_enabled: flags.report_outside_quota,
            coverage: Coverage::new(only.map(Name::from), settings.resources.clone()),
            settings,
            watches: setup.advisory_watches(),
            survey: None,
            survey_number: 0,
            metrics: OutsideMetrics::register()?,
        })
    }

    /// Takes note of an input that is on its way to the engine.
    pub(crate) fn note(&mut self, input: &Input, now: Timestamp) {
        let workload = match input {
            Input::ClusterQueue(queue) => return self.coverage.store(queue),
            Input::Removed(CLUSTER_QUEUE, key) => return self.coverage.remove(key),
            Input::Devices(record) if let DeviceRecord::Class(key, class) = &**record => {
                return self.coverage.store_device_class(key, Some(class));
            }
            Input::Removed(DEVICE_CLASS, key) => return self.coverage.store_device_class(key, None),
            Input::Workload(record) => &record.revision.key,
            Input::Unreadable(WORKLOAD, object) => &object.metadata.key(),
            Input::Removed(WORKLOAD, key) => key,
            _ => return,
        };
        if let Some(survey) = &mut self.survey {
            survey.tracker.note_workload(workload, now);
        }
    }

    pub(crate) fn receive(&mut self, survey_number: u64, change: OutsideChange, now: Timestamp) {
        let Some(survey) = self.survey.as_mut().filter(|_| survey_number == self.survey_number) else { return };
        match change {
            OutsideChange::Pod(Update::Stored(pod)) => survey.tracker.store_pod(*pod, now),
            OutsideChange::Pod(Update::Removed(key, _)) => survey.tracker.remove_pod(&key, now),
            OutsideChange::UnmanagedNamespace(Update::Stored(key)) => survey.tracker.set_managed(&key.name, false),
            OutsideChange::UnmanagedNamespace(Update::Removed(key, _)) => survey.tracker.set_managed(&key.name, true),
            OutsideChange::PodView(view) => survey.pods = view,
            OutsideChange::NamespaceView(view) => survey.namespaces = view,
        }
    }

    /// Brings the metrics up to date, from Workloads and ClusterQueues that are completely watched. Returns when to do
    /// so again.
    pub(crate) fn report(&mut self, workloads: &WorkloadStore, now: Timestamp) -> Option<Timestamp> {
        if !self.is_enabled || self.coverage.counted().next().is_none() {
            self.stop();
            return None;
        }
        if self.survey.as_ref().is_none_or(|survey| !survey.counted.iter().eq(self.coverage.counted())) {
            self.survey = Some(self.start_survey());
        }
        let Survey { tracker, pods, namespaces, .. } = self.survey.as_mut()?;
        if [*pods, *namespaces] != [View::Following; 2] {
            self.metrics.set_unknown();
            return None;
        }
        let was_unknown = self.metrics.is_unknown();
        if was_unknown {
            tracker.mark_everything();
        }
        if tracker.refresh(workloads, now) || was_unknown {
            self.metrics.set(tracker.totals());
        }
        tracker.next_time()
    }

    /// Notes that Workloads or ClusterQueues are not completely watched.
    pub(crate) fn note_view_incomplete(&mut self) {
        if self.is_enabled {
            self.metrics.set_unknown();
        }
    }

    pub(crate) fn stop(&mut self) {
        self.survey = None;
        self.metrics.clear();
    }

    /// Starts new watches. A watch keeps nothing of a pod that it has passed over, so it cannot change what it counts.
    fn start_survey(&mut self) -> Survey {
        self.survey_number += 1;
        let (number, settings) = (self.survey_number, self.settings.clone());
        let counted: CountedResources = self.coverage.counted().cloned().collect();
        let wanted = counted.clone();
        let pods = self.watches.start(
            Source { field_selector: Some(PodUse::FIELD_SELECTOR.into()), ..Source::all(POD) },
            move |pod: Result<RequestingPod, _>| PodUse::of(&pod.ok()?, &wanted).map(Box::new),
            move |update| Message::Outside(number, OutsideChange::Pod(update)),
            move |view| Message::Outside(number, OutsideChange::PodView(view)),
        );
        let namespaces = self.watches.start(
            Source::all(NAMESPACE),
            move |namespace: Result<MetadataOnly, _>| -> Option<Key> {
                let MetadataOnly { metadata } = namespace.ok()?;
                (!settings.manages_namespace_with(&metadata.labels)).then(|| metadata.key())
            },
            move |update| Message::Outside(number, OutsideChange::UnmanagedNamespace(update)),
            move |view| Message::Outside(number, OutsideChange::NamespaceView(view)),
        );
        let tracker = OutsideTracker::new(self.settings.resources.clone());
        Survey { counted, tracker, pods: View::Listing, namespaces: View::Listing, _watches: [pods, namespaces] }
    }
}
