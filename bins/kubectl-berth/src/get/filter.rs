//! The flags of `get` that select rows by their queue and their state.

use berth_api::Name;
use berth_api::kueue::{LOCAL_QUEUE, LocalQueue};
use berth_api::meta::Key;
use berth_runtime::parse_name;
use berth_workload::pending_reason::PendingKind;

use super::listing::ListRow;
use crate::snapshot::Snapshot;

/// A row must match each flag that is given, and any one of that flag's values. The aliases are kueuectl's names.
#[derive(clap::Args)]
pub(crate) struct RowFilter {
    /// List only the work of these LocalQueues
    #[arg(short, long, alias = "localqueue", value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    queue: Vec<Name>,

    /// List only the work that has quota in these ClusterQueues, or waits for it
    #[arg(short, long, alias = "clusterqueue", value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    cluster_queue: Vec<Name>,

    /// List only the work in these states
    #[arg(long, alias = "status", value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// It waits for quota
    Queued,
    /// It is held or deactivated
    Held,
    /// It has not started, whether it waits for quota or for its pods
    Pending,
    /// It runs
    #[value(alias = "running", alias = "admitted")]
    Active,
    /// It is suspended, and does not wait for quota
    Suspended,
    /// It has ended, with any outcome
    Finished,
    Succeeded,
    Failed,
}

impl State {
    fn includes(self, ListRow { progress, reason, .. }: &ListRow) -> bool {
        match self {
            Self::Queued => progress.phase == "Queued",
            Self::Held => [PendingKind::Held, PendingKind::Deactivated].iter().any(|it| *reason == Some(it.name())),
            Self::Pending => ["Queued", "Pending"].contains(&progress.phase),
            Self::Active => progress.phase == "Active",
            Self::Suspended => progress.phase == "Suspended",
            Self::Finished => progress.is_finished(),
            Self::Succeeded => progress.outcome == Some("Succeeded"),
            Self::Failed => progress.has_failed(),
        }
    }
}

impl RowFilter {
    /// Whether [`Self::selects`] reads the LocalQueues.
    pub(super) fn needs_local_queues(&self) -> bool {
        !self.cluster_queue.is_empty()
    }

    pub(crate) fn selects(&self, row: &ListRow, snapshot: &Snapshot) -> bool {
        let fed = || {
            let queue = snapshot.get(LOCAL_QUEUE, &Key::new(&row.identity.namespace, row.queue.as_ref()?))?;
            Some(queue.read::<LocalQueue>().ok()?.spec.cluster_queue)
        };
        let is_among = |names: &[Name], own: Option<Name>| own.is_some_and(|own| names.contains(&own));
        (self.queue.is_empty() || is_among(&self.queue, row.queue.clone()))
            && (self.cluster_queue.is_empty() || is_among(&self.cluster_queue, row.cluster_queue.clone().or_else(fed)))
            && (self.state.is_empty() || self.state.iter().any(|state| state.includes(row)))
    }
}
