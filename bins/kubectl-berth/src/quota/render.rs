//! The text output of `quota`.

use berth_admission::{Headroom, QuotaNodeOverview, ResourceOverview};
use berth_ledger::BudgetOverview;
use berth_quota_rules::Overview;

use crate::options::View;
use crate::screen::{Line, Page, Style, bar, headings};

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
                let backfill = node.backfill.then(|| Style::Faint.of("backfill"));
                let problem = node.problem.as_ref().map(|problem| Style::Bad.of(problem)).or(backfill);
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
        line.target().into(),
        format!("{}{flavor}", line.resource).into(),
        bar(&[(used, "█", if left == 0 { Style::Bad } else { Style::Good }), (left, "·", Style::Faint)]),
        Line::right_aligned(line.used_hours.to_string()),
        Line::right_aligned(line.hours.to_string()),
        line.period.as_str().into(),
        line.problem.as_ref().map_or_else(|| line.when_exhausted.clone(), |why| format!("Not Ready: {why}")).into(),
    ]
}

/// Adds what each of a namespace's LocalQueues holds, and could get.
pub(super) fn add_headroom(page: &mut Page, headroom: &[Headroom]) {
    let row = |Headroom { local_queue, cluster_queue, flavor, resource, used, free, at_most }: &Headroom| {
        let names = [local_queue.as_str(), cluster_queue, flavor, resource].map(Line::from);
        names.into_iter().chain([used, free, at_most].map(Line::right_aligned)).collect()
    };
    if !headroom.is_empty() {
        page.push("");
        let head = headings(&["LOCALQUEUE", "CLUSTERQUEUE", "FLAVOR", "RESOURCE", "USED", "FREE NOW", "AT MOST"]);
        page.table([head].into_iter().chain(headroom.iter().map(row)).collect());
    }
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
