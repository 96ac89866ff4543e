//! The faults that are injected into the two replicas of one controller.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use rustix::process::Signal;

use super::Safeguard;
use super::load::OverAdmissionTrap;
use crate::{Client, Faults, Proxy, Release, Replica, Silence, wait_for, wait_until};

const LEASE_TIMING: [&str; 3] =
    ["--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms"];
/// A substring of the path of every request about the load, and of none about a Lease.
const LOAD: &str = "/team-";
const ONE_NAMESPACE: &str = "/namespaces/team-a/";
const EVERYTHING: &str = "/";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Fault {
    /// Writes land, and their replies are dropped
    LostReplies,
    /// Writes are delayed for some seconds
    SlowWrites,
    /// The writes to one namespace are delayed, as behind a webhook that hangs
    HangingNamespace,
    /// The leader's writes are delayed until the standby has taken over
    LateWrites,
    /// The watches of one kind, or of all, are held back
    StaleView,
    /// The leader is killed while the standby's cache is stale
    StaleTakeover,
    CutWatches,
    /// Watches lose the events that were held back, and are answered with 410
    ExpiredWatches,
    /// Watches expire, and each page of the new lists gets 429 first
    ThrottledLists,
    /// Open connections stay open, but carry no more data
    SilentConnections,
    /// One request in two is answered with this status code. 410, 429 and 500 work in the same way
    #[value(name = "409")]
    Conflict,
    #[value(name = "410")]
    Gone,
    #[value(name = "429")]
    Throttled,
    #[value(name = "500")]
    ServerError,
    /// The leader cannot reach the API server until the standby has taken over
    CutOff,
    Sigkill,
    /// The leader is stopped with SIGSTOP until the standby has taken over
    Sigstop,
}

impl Fault {
    pub(super) fn any(random: &mut Rng) -> Self {
        Self::value_variants()[random.usize(..Self::value_variants().len())]
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub(super) struct ReplicaPair<'a> {
    pub binary: &'static str,
    members: [ProxiedReplica<'a>; 2],
    admin: &'a Client,
    lacks_catch_up: bool,
}

struct ProxiedReplica<'a> {
    replica: Replica<'a>,
    proxy: Proxy,
    /// The proxy's settings between faults.
    baseline: Faults,
}

impl ProxiedReplica<'_> {
    fn set(&self, edit: impl FnOnce(&mut Faults)) {
        let mut faults = self.baseline.clone();
        edit(&mut faults);
        self.proxy.set(faults);
    }

    fn await_lead(&self) -> Result<()> {
        wait_until("the standby to lead", || self.replica.leads())
    }
}

impl<'a> ReplicaPair<'a> {
    pub(super) fn start(release: &Release<'a>, binary: &'static str, without: Option<Safeguard>) -> Result<Self> {
        let baseline = Faults { strip_preconditions: without == Some(Safeguard::Preconditions), ..Faults::default() };
        let member = || {
            let (replica, proxy) = release.start_with_faults(binary, &LEASE_TIMING, baseline.clone())?;
            Ok::<_, anyhow::Error>(ProxiedReplica { replica, proxy, baseline: baseline.clone() })
        };
        let lacks_catch_up = without == Some(Safeguard::CatchUp);
        Ok(Self { binary, members: [member()?, member()?], admin: &release.cluster.admin, lacks_catch_up })
    }

    pub(super) fn proxies(&self) -> [Proxy; 2] {
        self.members.each_ref().map(|member| member.proxy.clone())
    }

    pub(super) fn ensure_running(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.replica.process.ensure_running())
    }

    /// Injects one fault, and returns once it is over and both replicas run.
    pub(super) fn inject(&mut self, fault: Fault, random: &mut Rng) -> Result<()> {
        self.ensure_running()?;
        let is_second = wait_for("one leader", || {
            let [first, second] = self.members.each_ref().map(|member| member.replica.leads());
            Ok(Some((first?, second?)).filter(|(first, second)| first != second).map(|(_, second)| second))
        })?;
        self.members.rotate_left(usize::from(is_second));
        let [leader, standby] = &mut self.members;
        let (length, victim) = (Duration::from_millis(random.u64(500..2500)), random.u8(..4));
        let watched = random.choice([EVERYTHING, EVERYTHING, "/workloads", "/jobs", "/pods"]);
        let for_a_while = |edit: &dyn Fn(&mut Faults)| {
            if victim == 0 { &*standby } else { &*leader }.set(edit);
            sleep(length);
        };
        match fault {
            Fault::LostReplies => for_a_while(&|it| it.lose_answers = Some(EVERYTHING)),
            Fault::SlowWrites => for_a_while(&|it| it.hold_writes = Some(LOAD)),
            Fault::HangingNamespace => (0..2).for_each(|_| for_a_while(&|it| it.hold_writes = Some(ONE_NAMESPACE))),
            Fault::ThrottledLists => {
                for_a_while(&|it| (it.expire_watches, it.throttle_reads) = (watched, watched));
                for_a_while(&|it| it.throttle_reads = watched);
            }
            Fault::SilentConnections => {
                leader.proxy.silence(if random.bool() { Silence::All } else { Silence::Watches });
                sleep(length);
            }
            Fault::StaleView => (0..2).for_each(|_| for_a_while(&|it| it.hold_watches = watched)),
            Fault::CutWatches => for_a_while(&|it| it.cut_watches = true),
            Fault::ExpiredWatches => {
                for_a_while(&|it| it.hold_watches = Some(EVERYTHING));
                for_a_while(&|it| (it.hold_watches, it.expire_watches) = (Some(EVERYTHING), watched));
            }
            Fault::Conflict => for_a_while(&|it| it.refuse_with = Some(409)),
            Fault::Gone => for_a_while(&|it| it.refuse_with = Some(410)),
            Fault::Throttled => for_a_while(&|it| it.refuse_with = Some(429)),
            Fault::ServerError => for_a_while(&|it| it.refuse_with = Some(500)),
            Fault::LateWrites => {
                leader.set(|it| it.hold_writes = Some(EVERYTHING));
                standby.await_lead()?;
                sleep(length);
            }
            Fault::CutOff => {
                leader.set(|it| it.cut_off = true);
                standby.await_lead()?;
            }
            Fault::Sigstop => {
                leader.replica.process.signal(Signal::STOP)?;
                standby.await_lead()?;
                sleep(length);
                leader.replica.process.signal(Signal::CONT)?;
            }
            Fault::Sigkill => if victim == 0 { standby } else { leader }.replica.restart()?,
            Fault::StaleTakeover => self.take_over_with_stale_view(length)?,
        }
        self.members.iter().for_each(|member| member.set(|_| {}));
        sleep(length / 4);
        Ok(())
    }

    /// Kills the leader while the standby's watches are held back. Random load seldom leaves a stale cache with free
    /// quota, so for berth-quota an [`OverAdmissionTrap`] arranges that.
    fn take_over_with_stale_view(&mut self, length: Duration) -> Result<()> {
        let trap = (self.binary == "berth-quota").then(|| OverAdmissionTrap::begin(self.admin)).transpose()?;
        let [leader, standby] = &mut self.members;
        let watched = if trap.is_some() { "/workloads" } else { EVERYTHING };
        let version = self.lacks_catch_up.then(|| self.admin.latest_version()).transpose()?;
        standby.set(|it| (it.hold_watches, it.list_as_of) = (Some(watched), version));
        // Stop waiting if the standby leads. A restart of the API server can hand the Lease over early, and a leader
        // whose watches are held back decides nothing.
        if let Some(trap) = &trap {
            trap.take_the_quota(|| standby.replica.leads())?;
        }
        sleep(length);
        leader.replica.process.kill()?;
        if let Some(trap) = &trap {
            trap.raise_the_quota()?;
        }
        standby.await_lead()?;
        leader.replica.restart()?;
        sleep(length);
        standby.set(|_| {});
        trap.map_or(Ok(()), OverAdmissionTrap::end)
    }
}
