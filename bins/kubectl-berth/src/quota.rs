//! `kubectl berth quota`.

use anyhow::{Result, ensure};
use berth_admission::{QuotaNodeOverview, ResourceOverview};
use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::kueue::{CLUSTER_QUEUE, TOPOLOGY, WORKLOAD};
use berth_ledger::BudgetOverview;
use berth_quota_rules::{Overview, Settings};
use berth_runtime::Source;
use berth_workload::slice::REPLACEMENT_ANNOTATION;
use jiff::Timestamp;
use serde::Serialize;

use crate::options::{NamespaceOptions, Output, View};
use crate::outside_quota::{self, OutsideQuota};
use crate::reader::ClusterReader;
use crate::screen::{self, Line, Page, Style, bar, headings};
use crate::{admission, nodes};

#[derive(clap::Args)]
pub(crate) struct QuotaOptions {
    /// Show only this ClusterQueue or cohort
    name: Option<String>,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Quota {
    #[serde(flatten)]
    overview: Overview,
    outside_quota: OutsideQuota,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &QuotaOptions) -> Result<()> {
    ensure!(reader.snapshot.serves(CLUSTER_QUEUE), "this cluster does not have {}", CLUSTER_QUEUE.definition_name());
    reader.load(admission::sources_without_jobs()).await;
    if reader.snapshot.of(WORKLOAD).any(|it| it.metadata.annotations.contains_key(REPLACEMENT_ANNOTATION)) {
        // Two slices share their quota only if one job owns both.
        reader.load([JOB, RAY_CLUSTER, RAY_JOB, RAY_SERVICE].map(Source::all)).await;
    }
    if nodes::are_needed(&reader.snapshot) {
        // A queue whose Topology cannot be seen would be shown as inactive.
        reader.load([Source::all(TOPOLOGY)]).await;
        reader.require(TOPOLOGY)?;
    }
    admission::failed_essential_list(&reader.snapshot)
        .map_or(Ok(()), |failed_list| reader.require(failed_list.kind))?;
    let mut overview = admission::simulation(&reader.snapshot, Settings::default(), Timestamp::now()).overview();
    if let Some(name) = &options.name {
        overview.roots = find(overview.roots, name);
        ensure!(!overview.roots.is_empty(), "there is no ClusterQueue or cohort named {name:?}");
    }
    if overview.roots.is_empty() {
        screen::eprint_line("No ClusterQueues found.");
    }
    // Without the controllers' settings every covered resource is reported on, so failing to read them hides nothing.
    let failed_before = reader.snapshot.failed_lists.len();
    reader.load_installed().await;
    reader.snapshot.failed_lists.truncate(failed_before);
    let namespace = scope.namespace(reader.client.default_namespace());
    let outside_quota = outside_quota::find(&mut reader, &namespace).await;
    options.output.show(&Quota { overview, outside_quota }, &reader.snapshot)
}

fn find(nodes: Vec<QuotaNodeOverview>, name: &str) -> Vec<QuotaNodeOverview> {
    nodes.into_iter().flat_map(|it| if it.name == name { vec![it] } else { find(it.members, name) }).collect()
}

fn resource_cells(
    ResourceOverview { flavor, resource, nominal, used, borrowed, lent, amounts }: &ResourceOverview,
) -> Vec<Line> {
    let [owned, in_use, borrowed_amount, lent_amount] = *amounts;
    let own_use = in_use.min(owned);
    let parts = [
        (own_use, "█", Style::Good),
        ((in_use - own_use).max(borrowed_amount), "▓", Style::Warning),
        (lent_amount.min(owned - own_use), "▒", Style::Plain),
        ((owned - own_use - lent_amount).max(0), "·", Style::Faint),
    ];
    let names = [flavor.as_str().into(), resource.as_str().into(), bar(&parts)];
    names.into_iter().chain([used, nominal, borrowed, lent].map(Line::right_aligned)).collect()
}

fn draw(node: &QuotaNodeOverview, lead: &str, indent: &str, is_wide: bool, rows: &mut Vec<Vec<Line>>) {
    let is_idle = |it: &&ResourceOverview| it.amounts == [0; 4];
    let mut lines: Vec<_> = node.resources.iter().filter(|it| is_wide || !is_idle(it)).map(resource_cells).collect();
    lines.resize(lines.len().max(1), vec![Line::default(); 7]);
    for (index, resource_cells) in lines.into_iter().enumerate() {
        let style = if node.kind == "Cohort" { Style::Bold } else { Style::Plain };
        let (name, rest) = match index {
            0 => {
                let counts =
                    [node.reserving_workloads, node.pending_workloads].map(|it| Line::right_aligned(it.to_string()));
                let problem = node.problem.iter().map(|problem| Style::Bad.of(problem));
                (Style::Faint.of(lead).and(style.of(node.name.as_str())), counts.into_iter().chain(problem).collect())
            }
            _ => (Style::Faint.of(format!("{indent}{}", if node.members.is_empty() { "" } else { "│" })), Vec::new()),
        };
        rows.push([vec![name], resource_cells, rest].concat());
    }
    for (index, member) in node.members.iter().enumerate() {
        let parts = if index + 1 == node.members.len() { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        let [lead, below] = parts.map(|part| format!("{indent}{part}"));
        draw(member, &lead, &below, is_wide, rows);
    }
}

fn budget(line: &BudgetOverview) -> Vec<Line> {
    let (used, left) = (line.used_hours.0.min(line.hours.0), (line.hours.0 - line.used_hours.0).max(0));
    let flavor = line.flavor.as_ref().map(|flavor| format!(" of {flavor}")).unwrap_or_default();
    vec![
        line.name.as_str().into(),
        line.cluster_queue.as_deref().or(line.local_queue.as_deref()).unwrap_or_default().into(),
        format!("{}{flavor}", line.resource).into(),
        bar(&[(used, "█", if left == 0 { Style::Bad } else { Style::Good }), (left, "·", Style::Faint)]),
        Line::right_aligned(line.used_hours.to_string()),
        Line::right_aligned(line.hours.to_string()),
        line.period.as_str().into(),
        line.problem.as_ref().map_or_else(|| line.when_exhausted.clone(), |why| format!("Not Ready: {why}")).into(),
    ]
}

impl View for Overview {
    fn page(&self, is_wide: bool) -> Page {
        let mut page = Page::default();
        if !self.roots.is_empty() {
            let names = ["NAME", "FLAVOR", "RESOURCE", "", "USED", "NOMINAL", "BORROWED", "LENT", "HOLDING", "PENDING"];
            let mut rows = vec![headings(&names)];
            self.roots.iter().for_each(|root| draw(root, "", "", is_wide, &mut rows));
            page.table(rows);
            page.push(Style::Faint.of("█ used  ▓ borrowed  ▒ lent  · free"));
        }
        if !self.budgets.is_empty() {
            page.push("");
            let head = headings(&["BUDGET", "QUEUE", "RESOURCE", "", "USED", "HOURS", "PERIOD", "WHEN EXHAUSTED"]);
            page.table([head].into_iter().chain(self.budgets.iter().map(budget)).collect());
        }
        page
    }
}

impl View for Quota {
    fn page(&self, is_wide: bool) -> Page {
        let mut page = self.overview.page(is_wide);
        self.outside_quota.add_to(&mut page, is_wide);
        page
    }
}
