//! Reports on standard error how far a replay has got, if it takes long.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

/// The time before the first report, and between two reports.
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    all_jobs: usize,
    reported_at: Instant,
    /// Whether a report is on the terminal's last line, where the next one replaces it.
    is_on_screen: bool,
}

impl Progress {
    pub(super) fn new(all_jobs: usize) -> Self {
        Self { all_jobs, reported_at: Instant::now(), is_on_screen: false }
    }

    pub(super) fn report(&mut self, replayed: usize) {
        if self.reported_at.elapsed() >= INTERVAL {
            (self.reported_at, self.is_on_screen) = (Instant::now(), std::io::stderr().is_terminal());
            let end = if self.is_on_screen { '\r' } else { '\n' };
            let _ = write!(std::io::stderr(), "Replaying: {replayed} of {} jobs{end}", self.all_jobs);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_screen {
            let _ = write!(std::io::stderr(), "{:50}\r", "");
        }
    }
}
