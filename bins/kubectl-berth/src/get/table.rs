//! The table of `get`.

use berth_api::{Name, Time};
use jiff::Timestamp;

use super::listing::{ListRow, Listing};
use crate::options::View;
use crate::screen::{self, Line, Page, headings};
use crate::waits::Start;
use crate::work::{Identity, styled_state};

const COLUMNS: [&str; 19] = [
    "NAMESPACE",
    "NAME",
    "PHASE",
    "OUTCOME",
    "QUEUE",
    "GPUS",
    "FLAVOR",
    "PRIORITY",
    "PLACE",
    "REASON",
    "AGE",
    "STARTS-BY",
    "CLEAN-UP",
    "POLICY",
    "CLUSTERQUEUE",
    "CLASS",
    "WORKLOAD",
    "RESOURCES",
    "MEMBERS",
];
/// How many of the columns show without `-o wide`.
const NARROW_COLUMNS: usize = 13;

impl Listing {
    /// The table. It has headings only if `widths` is empty, which means that no row has been printed yet.
    pub(super) fn table(&self, is_wide: bool, widths: &mut Vec<usize>) -> Page {
        let shown = usize::from(!self.spans_namespaces)..if is_wide { COLUMNS.len() } else { NARROW_COLUMNS };
        let head = (widths.is_empty() && !self.items.is_empty()).then(|| headings(&COLUMNS[shown.clone()]));
        let rows = self.items.iter().map(|row| cells(row, self.now)[shown.clone()].to_vec());
        let mut page = Page::default();
        page.table_within(widths, head.into_iter().chain(rows).collect());
        page
    }
}

fn cells(row: &ListRow, now: Timestamp) -> [Line; COLUMNS.len()] {
    let ListRow { identity, progress, demand, clean_up, .. } = row;
    let age = row.created_at.as_ref().and_then(Time::get).map(|time| screen::format_duration(now.duration_since(time)));
    let resources = demand.resources.iter().map(|(resource, amount)| format!("{resource}={amount}"));
    [
        identity.namespace.as_str().into(),
        identity.label.as_str().into(),
        styled_state(progress.phase),
        styled_state(progress.outcome.unwrap_or("-")),
        or_dash(row.queue.as_ref()),
        or_dash(demand.gpus),
        or_dash(Some(demand.flavors.iter().map(Name::as_str).collect::<Vec<_>>().join(","))),
        or_dash(row.priority),
        if row.is_place_unknown { "unknown".into() } else { or_dash(row.place) },
        or_dash(row.reason),
        or_dash(age),
        match row.start {
            Some(Start::By(time)) => screen::from_now(time, now).into(),
            Some(Start::Unknown) => "unknown".into(),
            Some(Start::Open) | None => "-".into(),
        },
        or_dash(clean_up.as_ref().map(|it| it.brief(now))),
        or_dash(clean_up.as_ref().and_then(|it| it.policy.as_deref())),
        or_dash(row.cluster_queue.as_ref()),
        or_dash(row.priority_class.as_ref()),
        or_dash(row.workload.as_ref()),
        or_dash(Some(resources.collect::<Vec<_>>().join(","))),
        or_dash(Some(progress.member_counts())),
    ]
}

fn or_dash(value: Option<impl ToString>) -> Line {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).map_or("-".into(), Line::from)
}

impl View for Listing {
    fn page(&self, is_wide: bool) -> Page {
        self.table(is_wide, &mut Vec::new())
    }

    fn objects(&self) -> Option<Vec<&Identity>> {
        Some(self.items.iter().map(|row| &row.identity).collect())
    }
}
