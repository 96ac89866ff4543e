//! The writes of single records between rounds, for accounts that something waits for.

use std::collections::VecDeque;

use berth_core::delay_queue::DelayQueue;
use berth_workload::action::Action;
use berth_workload::record::Second;

use crate::account_key::AccountKey;
use crate::accounts::Accounts;
use crate::record_writer::RecordWriter;
use crate::units::to_timestamp;

/// The timers of early writes. Each account says whether it needs one, and when.
#[derive(Clone, Default)]
pub(crate) struct EarlyWrites {
    timers: DelayQueue<AccountKey>,
    /// The accounts whose timer has expired, in the order in which that happened.
    due: VecDeque<AccountKey>,
}

impl EarlyWrites {
    /// Sets an account's timer to the time of its next early write, or cancels it if there is none.
    pub(crate) fn reschedule(&mut self, key: &AccountKey, accounts: &Accounts, now: Second) {
        self.timers.cancel(key);
        if let Some(time) = accounts.get(key).and_then(|account| account.early_write_at(now)) {
            self.timers.schedule(key.clone(), to_timestamp(time));
        }
    }

    pub(crate) fn next_time(&self) -> Option<Second> {
        self.timers.next_time().map(|time| time.as_second())
    }

    /// Queues the accounts whose timer has expired.
    pub(crate) fn queue_due(&mut self, now: Second) {
        while let Some(key) = self.timers.pop_due(to_timestamp(now)) {
            if !self.due.contains(&key) {
                self.due.push_back(key);
            }
        }
    }

    /// The next early write that is due. A requested one books through the last whole second. One that only stores
    /// `incompleteSince` books no further than the latest round, which books through `round_through`.
    pub(crate) fn next_write(&mut self, writer: &mut RecordWriter, round_through: Second) -> Option<Action> {
        let now = writer.now;
        self.queue_due(now);
        while let Some(key) = self.due.pop_front() {
            let Some(account) = writer.accounts.get_mut(&key).filter(|it| it.early_write_at(now) == Some(now)) else {
                self.reschedule(&key, writer.accounts, now);
                continue;
            };
            let mut until = round_through.max(writer.summary.booked_through());
            if account.take_due_request(now) {
                until = until.max(now - 1);
            }
            if let Some(action) = writer.write_record(key, until) {
                return Some(action);
            }
        }
        None
    }
}
