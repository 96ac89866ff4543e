//! A seeded simulation with random updates, stale watches, late deletes and restarts. Each delete that lands is checked
//! against the server's own state, by rules that share no code with the engine.

use std::collections::{BTreeMap, VecDeque};

use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::meta::Key;
use berth_core::lifecycle::Reader;
use berth_core::view::View;
use berth_core::write::{DECISIONS_AT_ONCE, Outcome};
use berth_ttl_rules::{Action, Clock, Deletion, Engine, Policy, Record, Settings};
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;

use crate::world::{annotated, at, document, ended, serving, settings, with};

#[derive(Clone, Debug)]
struct Job {
    uid: u32,
    version: u32,
    finished_at: Option<i64>,
    /// The TTL annotation in seconds, where `Some(None)` is `never`.
    annotation: Option<Option<i64>>,
    field: Option<i64>,
    /// The most Jobs under policy that were ever newer than this version of the Job.
    most_newer: u32,
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    generation: u32,
    priority: i32,
    ttl: Option<i64>,
    limit: Option<u32>,
    dry_run: bool,
}

type Policies = BTreeMap<u8, Rules>;

impl Job {
    fn is_due(&self, policies: &Policies, newer: u32, now: i64) -> bool {
        let Some(finished_at) = self.finished_at else { return false };
        let has_passed = |ttl: Option<i64>| ttl.is_some_and(|ttl| finished_at + ttl <= now);
        let rank = |it: &&Rules| (it.priority, it.ttl.unwrap_or(i64::MAX), it.limit.unwrap_or(u32::MAX));
        match (self.annotation.or(self.field.map(Some)), policies.values().filter(|it| !it.dry_run).max_by_key(rank)) {
            (Some(own), _) => has_passed(own),
            (None, Some(rules)) => has_passed(rules.ttl) || rules.limit.is_some_and(|limit| newer >= limit),
            (None, None) => false,
        }
    }
}

enum WatchEvent<T> {
    Changed(u8, Option<T>),
    Viewed(View),
}

struct Sent {
    deletion: Deletion,
    /// The sets of policies that the server had during the second before the delete was sent.
    recent: Vec<Policies>,
    term: u32,
}

struct Simulation {
    random: Rng,
    now: i64,
    counter: u32,
    jobs: BTreeMap<u8, Job>,
    policies: Policies,
    /// Earlier sets of policies, each with the second at which it ended.
    past: Vec<(i64, Policies)>,
    engine: Engine,
    term: u32,
    job_events: VecDeque<WatchEvent<Job>>,
    policy_events: VecDeque<WatchEvent<Rules>>,
    sent: Vec<Sent>,
    landed: u32,
    refused: u32,
}

impl Simulation {
    fn newer_than(&self, name: u8) -> u32 {
        let order = |name: u8, job: &Job| {
            job.finished_at.filter(|_| job.annotation.is_none() && job.field.is_none()).map(|at| (at, name))
        };
        let own = order(name, &self.jobs[&name]);
        self.jobs.iter().map(|(name, job)| u32::from(order(*name, job) > own)).sum()
    }

    fn set_job(&mut self, name: u8, job: Option<Job>) {
        self.jobs.remove(&name);
        self.jobs.extend(job.clone().map(|job| (name, job)));
        for name in self.jobs.keys().copied().collect::<Vec<_>>() {
            let newer = self.newer_than(name);
            self.jobs.entry(name).and_modify(|job| job.most_newer = job.most_newer.max(newer));
        }
        self.job_events.push_back(WatchEvent::Changed(name, job));
    }

    fn maybe_ttl(&mut self, in_ten: u8) -> Option<i64> {
        (self.random.u8(..10) < in_ten).then(|| self.random.i64(0..12))
    }

    fn edit_job(&mut self) {
        self.counter += 1;
        let (name, version) = (self.random.u8(..8), self.counter);
        let new = Job { uid: version, version, finished_at: None, annotation: None, field: None, most_newer: 0 };
        let mut job = Job { version, most_newer: 0, ..self.jobs.get(&name).cloned().unwrap_or(new.clone()) };
        match self.random.u8(..10) {
            0 => return self.set_job(name, None),
            1 => job = new,
            2 => job.finished_at = None,
            3 => job.annotation = self.random.bool().then(|| self.maybe_ttl(7)),
            4 => job.field = self.maybe_ttl(5),
            _ => job.finished_at = Some(self.now),
        }
        self.set_job(name, Some(job));
    }

    fn edit_policy(&mut self) {
        self.counter += 1;
        self.past.push((self.now, self.policies.clone()));
        let (name, ttl, limit) =
            (self.random.u8(..3), self.maybe_ttl(6), self.random.bool().then(|| self.random.u32(..4)));
        let rules = Rules {
            generation: self.counter,
            priority: self.random.i32(0..2),
            ttl,
            limit,
            dry_run: self.random.u8(..4) == 0,
        };
        let rules = (self.random.u8(..4) > 0).then_some(rules);
        self.policies.remove(&name);
        self.policies.extend(rules.map(|rules| (name, rules)));
        self.policy_events.push_back(WatchEvent::Changed(name, rules));
    }

    /// Lists the Jobs again, dropping the events that the watch had yet to deliver. Removals come last, as in a real
    /// relist.
    fn relist_jobs(&mut self) {
        let stored = self.jobs.iter().map(|(name, job)| WatchEvent::Changed(*name, Some(job.clone())));
        let gone = (0..8).filter(|name| !self.jobs.contains_key(name)).map(|name| WatchEvent::Changed(name, None));
        let [start, end] = [View::Failing, View::Following].map(|view| [WatchEvent::Viewed(view)]);
        self.job_events = start.into_iter().chain(stored).chain(gone).chain(end).collect();
    }

    fn restart(&mut self) {
        self.term += 1;
        self.engine = Engine::new(Settings { deletes_per_second: self.random.u32(..3), ..settings() });
        self.engine.set_served(serving([JOB]));
        self.relist_jobs();
        let stored = self.policies.iter().map(|(name, rules)| WatchEvent::Changed(*name, Some(*rules)));
        self.policy_events = stored.chain([WatchEvent::Viewed(View::Following)]).collect();
    }

    fn deliver_job(&mut self) {
        let (name, job) = match self.job_events.pop_front() {
            Some(WatchEvent::Changed(name, job)) => (name.to_string(), job),
            Some(WatchEvent::Viewed(view)) => return self.engine.set_view(JOB, Name::default(), view),
            None => return,
        };
        let record = job.and_then(|job| {
            let (uid, version) = (job.uid.to_string(), job.version.to_string());
            let metadata = json!({"namespace": "team", "name": name, "uid": uid, "resourceVersion": version});
            let status = job.finished_at.map_or(json!({}), |second| ended("Complete", second));
            let mut object =
                with(status, json!({"metadata": metadata, "spec": {"ttlSecondsAfterFinished": job.field}}));
            if let Some(ttl) = job.annotation {
                object = annotated(object, &ttl.map_or("never".into(), |ttl| format!("{ttl}s")));
            }
            Record::read(JOB, &Reader::Job, Ok(document(&object)))
        });
        match record {
            Some(record) => self.engine.store(JOB, record),
            None => self.engine.remove(JOB, &Key::new("team", &name)),
        }
    }

    fn deliver_policy(&mut self) {
        match self.policy_events.pop_front() {
            Some(WatchEvent::Changed(name, Some(rules))) => {
                let spec = json!({
                    "priority": rules.priority,
                    "dryRun": rules.dry_run,
                    "afterSucceeded": rules.ttl.map(|ttl| format!("{ttl}s")),
                    "historyLimit": {"succeeded": rules.limit},
                });
                let metadata =
                    json!({"name": name.to_string(), "uid": name.to_string(), "generation": rules.generation});
                self.engine.store_policy(Policy::read(Ok(document(&json!({"metadata": metadata, "spec": spec})))));
            }
            Some(WatchEvent::Changed(name, None)) => self.engine.remove_policy(&name.to_string()),
            Some(WatchEvent::Viewed(view)) => self.engine.set_view(CLEANUP_POLICY, Name::default(), view),
            None => {}
        }
    }

    fn step(&mut self) {
        let clock = Clock { now: at(self.now), skew: Some(SignedDuration::ZERO) };
        let can_start = self.sent.iter().filter(|sent| sent.term == self.term).count() < DECISIONS_AT_ONCE;
        for action in self.engine.step(clock, &|_| can_start).0 {
            match action {
                Action::Delete(deletion) => {
                    let recent = self.past.iter().filter(|(ended, _)| *ended == self.now).map(|(_, it)| it.clone());
                    let recent = recent.chain([self.policies.clone()]).collect();
                    self.sent.push(Sent { deletion, recent, term: self.term });
                    self.step();
                }
                Action::ConfirmPolicies => {
                    let listed = self.policies.iter().map(|(name, it)| (name.to_string().into(), it.generation.into()));
                    self.engine.confirm_policies(Some(listed.collect()), at(self.now));
                }
                _ => {}
            }
        }
    }

    fn land(&mut self, may_fail: bool) {
        let Some(index) = self.random.choice(0..self.sent.len()) else { return };
        let Sent { deletion: Deletion { target, .. }, recent, term } = self.sent.swap_remove(index);
        let name = target.key.name.parse().unwrap();
        let matches = |job: &&Job| *target.uid == job.uid.to_string() && *target.version == job.version.to_string();
        let outcome = match self.jobs.get(&name).filter(matches) {
            _ if may_fail && self.random.u8(..8) == 0 => Outcome::Unknown,
            Some(job) => {
                let is_due = recent.iter().any(|policies| job.is_due(policies, job.most_newer, self.now));
                assert!(is_due, "deleted {job:?} at {} under {recent:?}", self.now);
                self.set_job(name, None);
                self.landed += 1;
                if may_fail && self.random.u8(..8) == 0 { Outcome::Unknown } else { Outcome::Stored }
            }
            None => {
                self.refused += 1;
                Outcome::Superseded
            }
        };
        if term == self.term {
            self.engine.complete_delete(&target.uid, outcome, String::new(), at(self.now));
        }
    }

    fn run(&mut self) {
        self.restart();
        for _ in 0..600 {
            match self.random.u8(..100) {
                0..18 => self.edit_job(),
                18..21 => self.edit_policy(),
                21..52 => self.deliver_job(),
                52..57 => self.deliver_policy(),
                57..80 => self.step(),
                80..86 => self.land(true),
                86..97 => self.now += 1,
                97 => self.relist_jobs(),
                98 => self.restart(),
                _ => {
                    self.term += 1;
                    self.engine.begin_term();
                }
            }
        }
        for _ in 0..150 {
            self.deliver_job();
            self.deliver_policy();
            // Step twice, since the first step may only confirm the policies.
            self.step();
            self.step();
            self.land(false);
            self.now += 1;
        }
        for (name, job) in &self.jobs {
            assert!(!job.is_due(&self.policies, self.newer_than(*name), self.now), "{job:?} was left");
        }
    }
}

#[test]
fn nothing_unfinished_or_undue_is_deleted_and_nothing_due_is_left() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |count| count.parse().unwrap());
    let (mut landed, mut refused) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut simulation = Simulation {
            random: Rng::with_seed(seed),
            now: 0,
            counter: 0,
            jobs: BTreeMap::new(),
            policies: Policies::new(),
            past: Vec::new(),
            engine: Engine::new(settings()),
            term: 0,
            job_events: VecDeque::new(),
            policy_events: VecDeque::new(),
            sent: Vec::new(),
            landed: 0,
            refused: 0,
        };
        simulation.run();
        (landed, refused) = (landed + u64::from(simulation.landed), refused + u64::from(simulation.refused));
    }
    println!("{landed} deletes landed, and {refused} met a precondition");
    assert!(landed > 3 * seeds && refused > seeds, "the runs tried too little");
}
