//! The flags of berth-job that affect its decisions.

use jiff::SignedDuration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub scheduler: Scheduler,
    /// How long a Job may have some pods scheduled, but fewer than `minAvailable`, under the default scheduler.
    /// `None` means no limit.
    pub gang_timeout: Option<SignedDuration>,
}

/// The scheduler that places the Jobs' pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// kube-scheduler, which needs no Queue or PodGroup, and knows no gangs.
    Default,
    Volcano,
}
