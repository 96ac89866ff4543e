//! Fetches the UsageRecords that a report is made from.

use anyhow::{Context, Result, anyhow, ensure};
use berth_api::Verbatim;
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD, UsageRecord};
use berth_api::tenant::USAGE;
use berth_quota_rules::tenant::UsageReport;
use berth_runtime::Client;

use crate::tenant;

/// The UsageRecords of `namespace`, or of all namespaces, and the summary record. Each is joined with its archive.
pub(crate) async fn fetch_records(client: &Client, namespace: Option<&str>) -> Result<Vec<UsageRecord>> {
    let stored: Vec<Verbatim> = match (client.list(USAGE_RECORD, "").await, namespace) {
        (Err(error), Some(namespace)) if error.is_forbidden() => {
            let report = tenant::report(client, namespace, USAGE).await;
            let UsageReport { records } = report.context("cannot list UsageRecords: listing is forbidden")?;
            records.iter().map(|record| Verbatim::new(&record.to_string())).collect::<Result<_, _>>()?
        }
        (listed, _) => listed.context("cannot list UsageRecords")?,
    };
    ensure!(!stored.is_empty(), "this cluster has no UsageRecords yet; berth-quota writes them, in observe mode too");
    let decode = |record: Verbatim| {
        record.read().map_err(|bad| anyhow!("cannot read UsageRecord {:?}: {}", record.metadata.name, bad.error))
    };
    let mut records = berth_ledger::join_archives(stored.into_iter().map(decode).collect::<Result<_>>()?);
    records.retain(|record| {
        &*record.metadata.name == SUMMARY_RECORD || namespace.is_none_or(|own| *own == *record.spec.namespace)
    });
    Ok(records)
}
