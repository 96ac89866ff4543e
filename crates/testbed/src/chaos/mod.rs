//! The chaos run: all four controllers under mixed load and random faults, with a checker that tests every change
//! against their promises.

mod checker;
mod faults;
mod history;
mod load;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::checker::Checker;
pub use self::faults::Fault;
use self::faults::ReplicaPair;
use self::history::EtcdWatcher;
use self::load::Load;
use crate::cluster::Server;
use crate::control_plane::Purpose;
use crate::{CONTROLLERS, Cluster, Release, crds, lock, wait_until};

const NAMESPACE: &str = "berth-system";
/// One fault in this many restarts the API server or etcd, or restores etcd.
const FAULTS_PER_RESTART: usize = 60;
/// The age of the backup that a restore returns to.
const BACKUP_AGE: Duration = Duration::from_secs(2);
/// The time without a write after which the writes count as stopped. It spans several ledger intervals and backoffs.
const QUIET: Duration = Duration::from_secs(6);

#[derive(clap::Args)]
pub struct Options {
    /// The seed that chooses the load and the faults. Their timing still varies from run to run
    #[arg(long)]
    pub seed: u64,

    /// How many faults to inject
    #[arg(long, default_value_t = 60)]
    pub faults: usize,

    /// Inject only this kind of fault
    #[arg(long, value_name = "FAULT")]
    pub only: Option<Fault>,

    /// Take a safeguard away from the controllers, so that the run must fail
    #[arg(long, value_name = "SAFEGUARD")]
    pub without: Option<Safeguard>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Safeguard {
    /// The proxy strips the UID and resourceVersion from writes
    Preconditions,
    /// A new leader's lists are answered with the stale state that it knew already
    CatchUp,
}

/// How often each thing has happened, by its description.
pub type Counts = BTreeMap<String, usize>;

pub struct Report {
    pub faults: Counts,
    /// How many changes of each sort the checker has checked.
    pub seen: Counts,
}

/// The state that the threads of one run share.
struct ChaosRun<'a> {
    options: &'a Options,
    cluster: &'a Cluster,
    checker: Arc<Mutex<Checker>>,
    watcher: EtcdWatcher,
    begun: AtomicUsize,
    injected: Mutex<Counts>,
    has_failed: AtomicBool,
    /// A lock that faults take shared and a restore takes exclusively, since a restore would undo what a fault waits
    /// for.
    turns: RwLock<()>,
}

/// Runs the controllers under load and faults. An error names the promises that were broken, or the work that did not
/// end.
pub fn run(name: &str, options: &Options) -> Result<Report> {
    let cluster = Cluster::start_for(Purpose::Faults, name, &crds::under_test()?)?;
    let release = Release::install_with(&cluster, NAMESPACE, &["job.enabled=true", "quota.ledgerInterval=1s"])?;
    let pairs = CONTROLLERS.into_iter().map(|binary| ReplicaPair::start(&release, binary, options.without));
    let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
    let checker = Arc::new(Mutex::new(Checker::default()));
    let watcher = EtcdWatcher::start(&cluster, pairs.iter().flat_map(ReplicaPair::proxies).collect(), checker.clone());
    let mut random = Rng::with_seed(options.seed);
    let load = Load::set_up(&release, random.fork())?;
    let (begun, injected, has_failed, turns) = Default::default();
    let run = ChaosRun { options, cluster: &cluster, checker, watcher, begun, injected, has_failed, turns };

    let outcome = run.inject_faults(&mut pairs, load, random).and_then(|load| run.drain_and_check(&mut pairs, load));
    let outcome = run.ensure_no_violation().and(outcome);
    outcome.with_context(|| format!("seed {} failed; the logs are in {}", options.seed, cluster.logs().display()))?;
    Ok(Report { faults: lock(&run.injected).clone(), seen: lock(&run.checker).seen().clone() })
}

impl ChaosRun<'_> {
    fn is_broken(&self) -> bool {
        self.has_failed.load(Relaxed) || self.watcher.has_died() || !lock(&self.checker).violations().is_empty()
    }

    fn ensure_no_violation(&self) -> Result<()> {
        let violations = lock(&self.checker).violations().join("\n");
        ensure!(violations.is_empty(), "{violations}");
        Ok(())
    }

    /// The number of the next fault, or `None` once there have been enough or the run has failed.
    fn next_fault(&self) -> Option<usize> {
        Some(self.begun.fetch_add(1, Relaxed) + 1).filter(|number| *number <= self.options.faults && !self.is_broken())
    }

    fn note(&self, number: usize, fault: &str, victim: &str) {
        println!("{:.0} {number:>5}  {fault:<20} {victim}", jiff::Timestamp::now());
        *lock(&self.injected).entry(fault.into()).or_default() += 1;
    }

    fn restart(&self, number: usize, server: Server) -> Result<()> {
        let _turn = self.turns.read().unwrap_or_else(PoisonError::into_inner);
        self.note(number, "restart", server.program());
        self.cluster.restart(server)?;
        self.cluster.restart_kubernetes_controllers()
    }

    fn restore(&self, number: usize) -> Result<()> {
        let _turn = self.turns.write().unwrap_or_else(PoisonError::into_inner);
        self.note(number, "restore", Server::Etcd.program());
        self.watcher.catch_up(self.cluster)?;
        let earlier = lock(&self.checker).clone();
        self.cluster.back_up()?;
        std::thread::sleep(BACKUP_AGE);
        self.cluster.restore(|| self.watcher.go_back(&self.checker, earlier))
    }

    /// Injects faults while the load runs. Each controller has a thread of its own, so faults of different controllers
    /// overlap, with each other and with restarts.
    fn inject_faults(&self, pairs: &mut [ReplicaPair], mut load: Load, mut random: Rng) -> Result<Load> {
        let inject_into = |pair: &mut ReplicaPair, mut random: Rng| {
            while let Some(number) = self.next_fault() {
                let is_restart = self.options.only.is_none() && number % FAULTS_PER_RESTART == FAULTS_PER_RESTART / 4;
                if is_restart {
                    match ((number / FAULTS_PER_RESTART) as u64).wrapping_add(self.options.seed) % 3 {
                        0 => self.restart(number, Server::Api)?,
                        1 => self.restart(number, Server::Etcd)?,
                        _ => self.restore(number)?,
                    }
                } else {
                    let _turn = self.turns.read().unwrap_or_else(PoisonError::into_inner);
                    let fault = self.options.only.unwrap_or_else(|| Fault::any(&mut random));
                    self.note(number, &fault.to_string(), pair.binary);
                    pair.inject(fault, &mut random).with_context(|| format!("fault {number}, on {}", pair.binary))?;
                }
            }
            Ok::<_, anyhow::Error>(())
        };
        std::thread::scope(|scope| {
            let start = |pair| {
                let random = random.fork();
                scope.spawn(|| inject_into(pair, random).inspect_err(|_| self.has_failed.store(true, Relaxed)))
            };
            let threads: Vec<_> = pairs.iter_mut().map(start).collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                let objects = lock(&self.checker).objects();
                load.step(&objects);
                std::thread::sleep(load::STEP_INTERVAL);
            }
            threads.into_iter().try_for_each(|thread| thread.join().ok().context("a thread of faults panicked")?)
        })?;
        self.ensure_no_violation().map(|()| load)
    }

    fn drain_and_check(&self, pairs: &mut [ReplicaPair], mut load: Load) -> Result<()> {
        println!("{:.0} The faults have stopped. Waiting for all work to end", jiff::Timestamp::now());
        self.watcher.catch_up(self.cluster)?;
        let objects = lock(&self.checker).objects();
        let mut left = load.drain(&objects);
        // The timeout starts again each time the remaining work shrinks.
        while !left.is_empty() {
            let before = left.len();
            wait_until("the work to end", || {
                self.ensure_no_violation()?;
                let objects = lock(&self.checker).objects();
                left = load.drain(&objects);
                Ok(left.len() < before)
            })
            .with_context(|| format!("these are left:\n{}", left.join("\n")))?;
        }
        println!("{:.0} Waiting for the writes to stop", jiff::Timestamp::now());
        let writes = |pairs: &[ReplicaPair]| {
            pairs.iter().flat_map(ReplicaPair::proxies).map(|proxy| proxy.writes()).sum::<usize>()
        };
        wait_until("the writes to stop", || {
            let before = writes(pairs);
            std::thread::sleep(QUIET);
            Ok(writes(pairs) == before)
        })?;
        pairs.iter_mut().try_for_each(ReplicaPair::ensure_running)?;
        self.watcher.catch_up(self.cluster)?;
        lock(&self.checker).conclude();
        Ok(())
    }
}
