//! Constructors that register metrics in the default registry, and record their descriptions for the reference page.

use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Result};
use serde_json::{Value, json};

static DESCRIPTIONS: Mutex<Vec<Value>> = Mutex::new(Vec::new());

/// Registers a collector. `type` is its Prometheus type, such as `gauge`.
pub fn register<C: Collector + Clone + 'static>(r#type: &str, collector: C) -> Result<C> {
    prometheus::register(Box::new(collector.clone()))?;
    let described = collector
        .desc()
        .into_iter()
        .map(|it| json!({"name": it.fq_name, "type": r#type, "labels": it.variable_labels, "help": it.help}));
    DESCRIPTIONS.lock().unwrap_or_else(PoisonError::into_inner).extend(described);
    Ok(collector)
}

pub fn counters(name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
    register("counter", IntCounterVec::new(Opts::new(name, help), labels)?)
}

pub fn gauges(name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
    register("gauge", IntGaugeVec::new(Opts::new(name, help), labels)?)
}

pub fn gauge(name: &str, help: &str) -> Result<IntGauge> {
    register("gauge", IntGauge::new(name, help)?)
}

pub fn histograms(name: &str, help: &str, labels: &[&str], buckets: Vec<f64>) -> Result<HistogramVec> {
    register("histogram", HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?)
}

pub(crate) fn descriptions() -> Value {
    DESCRIPTIONS.lock().unwrap_or_else(PoisonError::into_inner).clone().into()
}
