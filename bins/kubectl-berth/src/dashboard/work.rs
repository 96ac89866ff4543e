//! The rows of the page's lists of jobs: those of `get`, with the wait and the run of each one's Workload.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_api::kueue::{LOCAL_QUEUE, LocalQueue, WORKLOAD, Workload};
use berth_api::meta::Key;
use berth_api::{Name, Time};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;
use serde::Serialize;

use crate::admission::AdmissionFlags;
use crate::get::{self, ListQuery, ListRow, Listing};
use crate::reader::{ClusterReader, within};
use crate::snapshot::Snapshot;
use crate::waits::{Start, Waits};

/// The most rows in one answer.
const MAX_ROWS: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Running,
    #[default]
    Waiting,
    Finished,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WorkRow {
    namespace: Name,
    /// Its kind and name, such as `job/train`.
    label: String,
    stage: Stage,
    /// The reason of its wait, or else its outcome or phase.
    state: &'static str,
    message: String,
    local_queue: Option<Name>,
    cluster_queue: Option<Name>,
    place: Option<usize>,
    priority: Option<i32>,
    requests: BTreeMap<Name, String>,
    created_at: Option<Time>,
    started_at: Option<Time>,
    starts_by: Option<Time>,
    is_start_unknown: bool,
    /// How long it may run from its start.
    limit_seconds: Option<i64>,
    clean_up_at: Option<Time>,
    /// Its place in time, in seconds: the end of what runs or has finished, and the start of what waits.
    #[serde(skip)]
    due: Option<i64>,
    /// What a search is matched against, in lower case.
    #[serde(skip)]
    words: String,
}

/// Loads the batch work of a namespace, or of all. What waits is in the order of its queues.
pub(super) async fn rows(reader: &mut ClusterReader, namespace: &Name, flags: &AdmissionFlags) -> Result<Vec<WorkRow>> {
    let query = ListQuery { namespace: namespace.clone(), ..ListQuery::default() };
    get::load(reader, &query).await?;
    reader.load([within(LOCAL_QUEUE, namespace)]).await;
    let now = Timestamp::now();
    let listing = Listing::of(&reader.snapshot, &query, now);
    let settings = if listing.has_waits() { Waits::load(reader, flags).await? } else { None };
    let snapshot = &reader.snapshot;
    let waits = Waits::of(snapshot, settings, now);
    let target = |queue: LocalQueue| (queue.metadata.key(), queue.spec.cluster_queue);
    let targets = snapshot.of(LOCAL_QUEUE).filter_map(|queue| queue.read().ok()).map(target).collect();
    let mut rows: Vec<_> = listing.items.into_iter().map(|row| WorkRow::of(row, snapshot, &waits, &targets)).collect();
    rows.sort_by_cached_key(WorkRow::order);
    Ok(rows)
}

impl WorkRow {
    /// `targets` has the ClusterQueue of each LocalQueue.
    fn of(listed: ListRow, snapshot: &Snapshot, waits: &Waits, targets: &BTreeMap<Key, Name>) -> Self {
        let ListRow {
            identity,
            progress,
            queue,
            cluster_queue,
            workload,
            created_at,
            clean_up,
            demand,
            priority,
            reason,
            ..
        } = listed;
        let key = |name: &str| Key::new(&identity.namespace, name);
        let workload = workload.as_deref().map(key);
        let stored = workload.as_ref().and_then(|key| snapshot.get(WORKLOAD, key)?.read::<Workload>().ok());
        let record = stored.map(WorkloadRecord::from);
        let is_reserved = record.as_ref().is_some_and(|it| it.is_reserved);
        let admitted_at = record.as_ref().filter(|_| is_reserved).and_then(|it| it.reservation.as_ref()?.admitted_at);
        let stage = match progress.phase {
            _ if progress.is_finished() => Stage::Finished,
            _ if admitted_at.is_some() => Stage::Running,
            "Queued" | "Suspended" | "Pending" => Stage::Waiting,
            _ => Stage::Running,
        };
        let wait = workload.as_ref().filter(|_| stage == Stage::Waiting).and_then(|key| waits.of_workload(key));
        let start = wait.map_or(Start::Unknown, |wait| wait.start);
        let starts_by = if let Start::By(time) = start { Some(time) } else { None };
        let limit_seconds = record.as_ref().and_then(WorkloadRecord::seconds_left_when_admitted);
        let (state, message) = match wait {
            Some(wait) => (wait.reason, wait.message.clone()),
            None if stage == Stage::Running => (reason.unwrap_or(progress.state()), progress.member_counts()),
            None => (reason.unwrap_or(progress.state()), progress.message.clone()),
        };
        let cluster_queue = cluster_queue.or_else(|| targets.get(&key(queue.as_deref()?)).cloned());
        let queues = [&queue, &cluster_queue].map(|name| name.as_deref().unwrap_or_default()).join(" ");
        Self {
            words: format!("{}/{} {queues} {state}", identity.namespace, identity.label).to_lowercase(),
            due: match stage {
                Stage::Running => admitted_at.zip(limit_seconds).map(|(start, limit)| start.saturating_add(limit)),
                Stage::Waiting => starts_by.map(Timestamp::as_second),
                Stage::Finished => progress.finished_at.as_ref().and_then(Time::get).map(Timestamp::as_second),
            },
            namespace: identity.namespace,
            label: identity.label,
            stage,
            state,
            message,
            local_queue: queue,
            cluster_queue,
            place: wait.and_then(|wait| wait.place.as_ref()).map(|place| place.position),
            priority,
            requests: demand.resources,
            created_at,
            started_at: admitted_at.and_then(|second| Timestamp::from_second(second).ok()).map(Time::from),
            starts_by: starts_by.map(Time::from),
            is_start_unknown: start == Start::Unknown,
            limit_seconds,
            clean_up_at: clean_up.and_then(|clean_up| clean_up.at),
        }
    }

    /// The key that sorts by stage. What waits or runs goes by queue, and then by place or end. The last to finish is first.
    fn order(&self) -> impl Ord + use<> {
        let finished_at = Reverse(self.due.filter(|_| self.stage == Stage::Finished));
        let queue = (self.cluster_queue.is_none(), self.cluster_queue.clone());
        (self.stage, finished_at, queue, self.place.unwrap_or(usize::MAX), self.due.unwrap_or(i64::MAX))
    }
}

/// Which rows a page asks for.
pub(super) struct WorkQuery<'a> {
    /// `None` for the timeline, which has the queued work that runs or waits, in the order of time.
    stage: Option<Stage>,
    /// A ClusterQueue, or empty for all.
    queue: &'a str,
    /// Words that a row must all have.
    search: Vec<String>,
    offset: usize,
    limit: usize,
}

#[derive(Serialize)]
pub(super) struct WorkPage<'a> {
    /// How many rows of each stage match the queue and the search.
    counts: BTreeMap<Stage, usize>,
    total: usize,
    offset: usize,
    rows: Vec<&'a WorkRow>,
}

impl<'a> WorkQuery<'a> {
    pub(super) fn parse(parameter: impl Fn(&str) -> &'a str) -> Result<Self> {
        let number = |name| parameter(name).parse::<usize>().with_context(|| format!("{name} must be a whole number"));
        Ok(Self {
            stage: match parameter("selection") {
                "waiting" => Some(Stage::Waiting),
                "running" => Some(Stage::Running),
                "finished" => Some(Stage::Finished),
                "timeline" => None,
                other => bail!("the selection must be waiting, running, finished or timeline, and not {other:?}"),
            },
            queue: parameter("queue"),
            search: parameter("search").split_whitespace().map(str::to_lowercase).collect(),
            offset: number("offset")?,
            limit: number("limit")?.min(MAX_ROWS),
        })
    }

    pub(super) fn page<'r>(&self, rows: &'r [WorkRow]) -> WorkPage<'r> {
        let is_in_queue = |row: &WorkRow| self.queue.is_empty() || row.cluster_queue.as_deref() == Some(self.queue);
        let matches = |row: &&WorkRow| is_in_queue(row) && self.search.iter().all(|word| row.words.contains(word));
        let mut selected: Vec<_> = rows.iter().filter(matches).collect();
        let count = |stage| (stage, selected.iter().filter(|row| row.stage == stage).count());
        let counts = [Stage::Running, Stage::Waiting, Stage::Finished].map(count).into();
        match self.stage {
            Some(stage) => selected.retain(|row| row.stage == stage),
            None => {
                selected.retain(|row| row.stage != Stage::Finished && row.local_queue.is_some());
                selected.sort_by_cached_key(|row| (row.stage, row.due.unwrap_or(i64::MAX)));
            }
        }
        let total = selected.len();
        let rows = selected.into_iter().skip(self.offset).take(self.limit).collect();
        WorkPage { counts, total, offset: self.offset, rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(label: &str, stage: Stage, queue: &str, place: Option<usize>, due: Option<i64>) -> WorkRow {
        let queue = Some(Name::from(queue)).filter(|it| !it.is_empty());
        let (label, words, local_queue) = (label.into(), label.into(), queue.clone());
        WorkRow { label, words, stage, local_queue, cluster_queue: queue, place, due, ..WorkRow::default() }
    }

    /// The labels of the rows that a query selects, and their total.
    fn selected(query: &str) -> Result<(String, usize)> {
        let mut rows = vec![
            row("held", Stage::Waiting, "a", None, None),
            row("tenth", Stage::Waiting, "a", Some(10), Some(50)),
            row("second", Stage::Waiting, "a", Some(2), Some(70)),
            row("other", Stage::Waiting, "b", Some(1), Some(60)),
            row("unqueued", Stage::Running, "", None, None),
            row("endless", Stage::Running, "a", None, None),
            row("ending", Stage::Running, "b", None, Some(99)),
            row("old", Stage::Finished, "a", None, Some(1)),
            row("new", Stage::Finished, "b", None, Some(2)),
        ];
        rows.sort_by_cached_key(WorkRow::order);
        let pairs: Vec<_> =
            query.split('&').chain(["offset=0", "limit=9"]).filter_map(|it| it.split_once('=')).collect();
        let parameter = |name: &str| pairs.iter().find(|pair| pair.0 == name).map_or("", |pair| pair.1);
        let page = WorkQuery::parse(parameter)?.page(&rows);
        Ok((page.rows.iter().map(|row| &*row.label).collect::<Vec<_>>().join(" "), page.total))
    }

    #[test]
    fn a_page_is_selected_sorted_and_cut() -> Result<()> {
        for (query, labels, total) in [
            ("selection=waiting", "second tenth held other", 4),
            ("selection=waiting&offset=1&limit=2", "tenth held", 4),
            ("selection=waiting&offset=9", "", 4),
            ("selection=waiting&queue=b", "other", 1),
            ("selection=waiting&search=TH en", "tenth", 1),
            ("selection=running", "endless ending unqueued", 3),
            ("selection=finished", "new old", 2),
            ("selection=timeline", "ending endless tenth other second held", 6),
        ] {
            assert_eq!(selected(query)?, (labels.into(), total), "{query}");
        }
        assert!(selected("selection=all").is_err() && selected("selection=waiting&offset=-1").is_err());
        Ok(())
    }
}
