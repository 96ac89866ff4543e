//! All that follows from the verdicts: the counts, the history groups and the lines of what is due.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::meta::Kind;
use berth_core::agenda::Agenda;
use jiff::Timestamp;

use super::Serial;
use super::history::{Histories, Seat};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    OwnTtl,
    ByPolicy,
    /// To be reported in place of deleted.
    DryRun,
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
    pub agenda: Agenda<Serial>,
    pub counts: BTreeMap<Figure, u32>,
    histories: Histories,
    lines: [BTreeSet<(Timestamp, Serial)>; 3],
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

    pub(super) fn enter(&mut self, serial: Serial, claim: &Claim) {
        *self.counts.entry(claim.figure.clone()).or_default() += 1;
        if let Some((line, time)) = claim.queued {
            self.lines[line as usize].insert((time, serial));
        }
    }

    /// Returns its seat, which stays taken.
    pub(super) fn strike(&mut self, serial: Serial, claim: Claim) -> Option<Box<Seat>> {
        match self.counts.get_mut(&claim.figure) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&claim.figure)),
        }
        if let Some((line, time)) = claim.queued {
            self.lines[line as usize].remove(&(time, serial));
        }
        claim.seat
    }

    /// The longest overdue.
    pub(super) fn first(&self, line: Line) -> Option<(Timestamp, Serial)> {
        self.lines[line as usize].first().copied()
    }
}
