//! What the engines' decisions depend on, apart from objects.

use berth_admission::AdmissionSettings;
use berth_api::Name;
use berth_api::kueue::KUEUE_LEASE;
use berth_integrations::JobSettings;
use berth_ledger::LedgerSettings;
use jiff::SignedDuration;

use crate::metrics_filter::MetricsSettings;

/// The settings of each part. The defaults are Kueue's, except that every kind of job is queued.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub(crate) admission: AdmissionSettings,
    pub(crate) jobs: JobSettings,
    pub(crate) ledger: LedgerSettings,
    pub(crate) metrics: MetricsSettings,
    /// The name of Kueue's Lease, if that is not the usual one.
    pub(crate) kueue_lease: Option<String>,
}

impl Settings {
    pub fn has_admission_fair_sharing(&self) -> bool {
        self.admission.admission_fair_sharing.is_some()
    }

    /// Turns fair sharing on, with both strategies unless others are set.
    #[must_use]
    pub fn with_fair_sharing(self) -> Self {
        Self { admission: self.admission.with_fair_sharing(), ..self }
    }

    #[must_use]
    pub fn with_ledger_interval(self, interval: SignedDuration) -> Self {
        Self { ledger: LedgerSettings { interval, ..self.ledger }, ..self }
    }

    #[must_use]
    pub fn with_ledger_label(self, label: Option<Name>) -> Self {
        Self { jobs: self.jobs.with_ledger_label(label), ..self }
    }

    /// The name of the Lease that Kueue holds while it admits.
    pub fn kueue_lease(&self) -> &str {
        self.kueue_lease.as_deref().unwrap_or(KUEUE_LEASE)
    }

    pub fn jobs(&self) -> &JobSettings {
        &self.jobs
    }
}
