//! All that follows from the verdicts: the counts, the history groups and the lines of what is due.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::Kind;
use berth_core::delay_queue::DelayQueue;
use jiff::Timestamp;

use super::Serial;
use super::history::{Histories, Seat};
use super::lines::{Line, Lines};
use crate::verdict::Standing;

/// What is counted apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Figure {
    /// `None` for an object with a TTL of its own.
    pub policy: Option<Name>,
    pub is_dry_run: bool,
    pub kind: Kind,
    pub standing: Standing,
}

/// One object's part in the books, under one rule.
pub(super) struct Claim {
    pub figure: Figure,
    pub seat: Option<Box<Seat>>,
    pub queued: Option<(Line, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Books {
    /// When to judge each object again.
    pub agenda: DelayQueue<Serial>,
    pub counts: BTreeMap<Figure, u32>,
    histories: Histories,
    pub lines: Lines,
}

impl Books {
    /// Returns whether the new seat is over its limit.
    pub(super) fn reseat(&mut self, old: Option<&Seat>, new: Option<&Seat>) -> bool {
        if old != new {
            let spared = old.and_then(|seat| self.histories.leave(seat));
            let displaced = new.and_then(|seat| self.histories.join(seat));
            spared.into_iter().chain(displaced).for_each(|serial| self.agenda.schedule_now(serial));
        }
        new.is_some_and(|seat| self.is_surplus(seat))
    }

    pub(super) fn is_surplus(&self, seat: &Seat) -> bool {
        self.histories.is_surplus(seat)
    }

    pub(super) fn enter(&mut self, serial: Serial, namespace: &Name, claim: &Claim) {
        *self.counts.entry(claim.figure.clone()).or_default() += 1;
        if let Some((line, time)) = claim.queued {
            self.lines.join(line, namespace, time, serial);
        }
    }

    /// Returns its seat, which stays taken.
    pub(super) fn strike(&mut self, serial: Serial, namespace: &Name, claim: Claim) -> Option<Box<Seat>> {
        match self.counts.get_mut(&claim.figure) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&claim.figure)),
        }
        if let Some((line, time)) = claim.queued {
            self.lines.leave(line, namespace, time, serial);
        }
        claim.seat
    }
}
