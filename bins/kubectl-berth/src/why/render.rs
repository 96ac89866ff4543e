//! The text output of `why`.

use std::collections::BTreeMap;

use berth_admission::{ClosestDomain, QuotaHolder, RoomHolder, RoomHolderKind};
use berth_api::meta::Key;
use berth_api::{Name, Time};
use berth_quota_rules::tenant::{OtherNamespaces, Total};

use super::Explanation;
use crate::options::View;
use crate::screen::{Line, Page, Style, format_duration, from_now};

const MAX_NAMED: usize = 5;

fn in_words(resources: &BTreeMap<Name, String>) -> String {
    resources.iter().map(|(resource, amount)| format!("{amount} {resource}")).collect::<Vec<_>>().join(", ")
}

impl Explanation {
    fn job_name(&self, namespace: &Name, workload: &str) -> &str {
        self.job_names.get(&Key::new(namespace, workload)).map_or("", String::as_str)
    }

    fn quota_holder(
        &self,
        QuotaHolder { namespace, workload, cluster_queue, priority, resources, .. }: &QuotaHolder,
    ) -> String {
        format!(
            "{}: {} in {cluster_queue}, priority {priority}",
            self.job_name(namespace, workload),
            in_words(resources)
        )
    }

    fn room_holder(
        &self,
        RoomHolder { kind, namespace, name, cluster_queue, priority, resources }: &RoomHolder,
    ) -> String {
        let (job, takes) = (self.job_name(namespace, name), in_words(resources));
        match (kind, cluster_queue.as_ref().zip(*priority)) {
            (RoomHolderKind::Pod, _) => format!("pod {namespace}/{name}: {takes}"),
            (RoomHolderKind::LeftoverPods, _) => format!("leftover pods of {job}: {takes}"),
            (_, Some((queue, priority))) => format!("{job}: {takes} in {queue}, priority {priority}"),
            (_, None) => format!("{job}: {takes}"),
        }
    }
}

fn closest(ClosestDomain { pod_set, flavor, domain, pods_held, pods_missing, .. }: &ClosestDomain) -> String {
    let place = if domain.0.is_empty() { "All".into() } else { domain.to_string() };
    let needed = pods_held + pods_missing;
    format!(
        "{place} of flavor {flavor} has room for {pods_held} of the {needed} pods of {pod_set}, {pods_missing} too few"
    )
}

/// A line for each of the first few, or for all if the output is wide.
fn listed<T>(all: &[T], line: impl Fn(&T) -> String, is_wide: bool) -> Vec<String> {
    let shown = if is_wide { all.len() } else { all.len().min(MAX_NAMED) };
    all[..shown]
        .iter()
        .map(line)
        .chain((shown < all.len()).then(|| format!("and {} more", all.len() - shown)))
        .collect()
}

impl View for Explanation {
    fn page(&self, is_wide: bool) -> Page {
        let pending = &self.pending;
        let place = pending
            .place
            .as_ref()
            .map(|it| format!(", place {} of {} in ClusterQueue {}", it.position, it.waiting, it.cluster_queue));
        let shortfalls = pending
            .shortfalls
            .iter()
            .map(|it| format!("{} of {} {} of flavor {}", it.missing, it.needs, it.resource, it.flavor));
        let (quota_holder, room_holder) = (|it: &_| self.quota_holder(it), |it: &_| self.room_holder(it));
        let last_stop = self.last_stop.iter().map(|stop| {
            let ago = stop.at.as_ref().and_then(Time::get).map(|time| format_duration(self.now.duration_since(time)));
            let when = ago.map(|ago| format!("{ago} ago"));
            let cause = Some(stop.message.clone()).filter(|cause| !self.message.contains(cause));
            when.into_iter().chain(cause).collect::<Vec<_>>().join(": ")
        });
        let restarts = self.restarts.iter().map(|it| match &it.cause {
            Some(cause) => format!("{}. The last: {cause}", it.count),
            None => it.count.to_string(),
        });
        let start = &self.start;
        let starts_by = start.starts_by.as_ref().and_then(Time::get).map(|time| {
            let assumed = start.start_assumes.iter().map(|assumption| format!("if {assumption}"));
            [format!("{time} ({})", from_now(time, self.now))].into_iter().chain(assumed).collect()
        });
        let unknown = || start.no_start_time.iter().map(|cause| format!("Unknown: {cause}")).collect();
        let none = OtherNamespaces::default();
        let others = self.other_namespaces.as_ref().unwrap_or(&none);
        let holders = |own: &[QuotaHolder], rest: &Option<Total>| {
            listed(own, quota_holder, is_wide).into_iter().chain(rest.as_ref().map(Total::to_string)).collect()
        };
        let in_the_way = pending.closest.iter().enumerate().flat_map(|(index, closest)| {
            let rest = others.in_the_way.get(index).and_then(Option::as_ref).map(Total::to_string);
            listed(&closest.in_the_way, room_holder, is_wide).into_iter().chain(rest)
        });
        let is_only_one_named = start.without_limit.len() == 1 && others.without_limit.is_none();
        let facts: [(&str, Vec<String>); 13] = [
            ("Workload", self.workload.iter().filter(|name| **name != self.identity.name).cloned().collect()),
            (
                "Queue",
                self.local_queue.iter().map(|queue| format!("{queue}{}", place.as_deref().unwrap_or(""))).collect(),
            ),
            ("Starts by", starts_by.unwrap_or_else(unknown)),
            (
                "No limit",
                if is_only_one_named { Vec::new() } else { holders(&start.without_limit, &others.without_limit) },
            ),
            ("Short by", shortfalls.collect()),
            ("Held by", holders(&pending.holders, &others.holders)),
            ("Closest", pending.closest.iter().map(closest).collect()),
            ("In the way", in_the_way.collect()),
            ("Preempts", holders(&pending.victims, &others.victims)),
            ("Last stop", last_stop.filter(|words| !words.is_empty()).collect()),
            ("Restarts", restarts.collect()),
            ("Other tasks", self.eviction_tasks.iter().skip(1).map(|task| task.message.clone()).collect()),
            ("Events", self.last_events.iter().map(|event| format!("{}: {}", event.reason, event.message)).collect()),
        ];
        let rows = facts.into_iter().flat_map(|(name, lines)| {
            let row = move |(index, line)| {
                vec![Style::Faint.of(if index == 0 { format!("  {name}") } else { String::new() }), Line::from(line)]
            };
            lines.into_iter().enumerate().map(row)
        });
        let rows: Vec<_> = rows.collect();

        let mut page = Page::default();
        page.push(Style::Bold.of(&self.identity.label).and(": ").and(Style::Warning.of(self.reason)));
        page.push(match pending.shortfalls.first() {
            Some(first) => self.message.replacen("Short of quota:", &format!("Short of {}:", first.resource), 1),
            None => self.message.clone(),
        });
        if !rows.is_empty() {
            page.push("");
            page.table(rows);
        }
        if !self.advice.is_empty() {
            page.push("");
            page.push(Style::Bold.of("What you can do"));
            self.advice.iter().for_each(|line| page.push(format!("  - {line}")));
        }
        page
    }
}
