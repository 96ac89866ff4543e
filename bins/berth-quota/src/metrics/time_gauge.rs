//! A gauge that holds a time.

use berth_runtime::registry::register;
use berth_workload::record::Second;
use prometheus::Gauge;

/// A gauge of a time in seconds since the epoch. Queries work out an age from it, so no timer has to keep it current.
///
/// It is infinite while there is no such time, which gives an age below any threshold.
pub(super) struct TimeGauge(Gauge);

impl TimeGauge {
    pub(super) fn register(name: &str, help: &str) -> prometheus::Result<Self> {
        let gauge = Self(register("gauge", Gauge::new(name, help)?)?);
        gauge.set(None);
        Ok(gauge)
    }

    pub(super) fn set(&self, time: Option<Second>) {
        self.0.set(time.map_or(f64::INFINITY, |time| time as f64));
    }

    /// Sets the time, unless the gauge holds an earlier one.
    pub(super) fn set_no_later_than(&self, time: Second) {
        self.0.set(self.0.get().min(time as f64));
    }
}
