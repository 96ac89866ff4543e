//! A look at a Job takes time in proportion to its pods, so a large Job gets a lull in the same proportion after each.
//!
//! In a lull, the Job only sends what the look had no room for, and news of its pods waits. Any other news ends it.

use std::collections::VecDeque;
use std::ops::Range;

use berth_api::meta::Revision;
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use super::MOST_IN_FLIGHT_FOR_ONE_JOB;
use crate::roster::Slot;

/// Some two hundred times what a look takes.
const LULL_PER_POD: SignedDuration = SignedDuration::from_micros(50);

pub(super) struct Lull {
    /// With its start, so that a clock that is set back ends it.
    pub during: Range<Timestamp>,
    pub remainder: Remainder,
}

/// What a look had no room for.
#[derive(Default)]
pub(super) struct Remainder {
    /// Each holds only for the version that the look saw.
    pub writes: VecDeque<(Revision, PodWrite)>,
    pub order: Option<Order>,
    /// There may be more than is listed here.
    pub was_cut_short: bool,
}

#[derive(Clone, Copy)]
pub(super) enum PodWrite {
    Release,
    Delete,
}

/// Pods to make.
pub(super) struct Order {
    pub vacancies: VecDeque<Slot>,
    pub group_name: String,
    pub is_forwarded: bool,
}

impl Lull {
    /// `None` for a Job so small that one look can serve all its pods.
    pub(super) fn after_look(pods: usize, remainder: Remainder, now: Timestamp) -> Option<Box<Self>> {
        let size = pods + remainder.order.as_ref().map_or(0, |order| order.vacancies.len());
        let length = LULL_PER_POD.saturating_mul(size.try_into().ok()?);
        (size > MOST_IN_FLIGHT_FOR_ONE_JOB).then(|| Box::new(Self { during: now..after(now, length), remainder }))
    }

    pub(super) fn lasts(&self, now: Timestamp) -> bool {
        let Remainder { writes, order, was_cut_short } = &self.remainder;
        let has_run_dry = *was_cut_short && writes.is_empty() && order.is_none();
        self.during.contains(&now) && !has_run_dry
    }
}
