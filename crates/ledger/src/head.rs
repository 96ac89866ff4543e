//! The record of no queue, which says how far all the others are booked.

use berth_api::Time;
use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::Revision;
use berth_workload::record::Second;
use serde_json::{Value, json};

use crate::archive::Slot;
use crate::doubts::Doubts;
use crate::units::instant;

#[derive(Default)]
pub(crate) struct Head {
    pub slot: Slot,
    pub through: Second,
    /// As it is stored. `None` if it does not say.
    pub is_idle: Option<bool>,
    /// The furthest that it has been seen to reach. If it is short of that, it has been restored.
    pub furthest: Second,
    stored_doubts: Doubts,
    /// Those that have yet to be stored. They bear on every account.
    doubts: Doubts,
}

impl Head {
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, through: Second) {
        (self.slot, self.through, self.is_idle) = (Slot::at(revision), through, spec.idle);
        self.furthest = self.furthest.max(through);
        self.stored_doubts = Doubts::read(&spec.estimated);
        self.doubts.drop_within(&self.stored_doubts);
    }

    pub(crate) fn lose_record(&mut self) {
        (self.slot, self.is_idle, self.stored_doubts) = Default::default();
    }

    pub(crate) fn forget_unstored(&mut self) {
        (self.slot.pending_write, self.doubts) = Default::default();
    }

    pub(crate) fn exists(&self) -> bool {
        self.slot.revision.is_some()
    }

    pub(crate) fn doubt(&mut self, from: Second, to: Second) {
        self.doubts.add(from.min(to), from.max(to));
        self.doubts.drop_within(&self.stored_doubts);
    }

    pub(crate) fn has_unstored_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    pub(crate) fn next_version(&self, through: Second, is_idle: bool) -> Value {
        let estimated = self.stored_doubts.with(&self.doubts).into_intervals();
        json!({"bookedThrough": Time::from(instant(through)), "estimated": estimated, "idle": is_idle})
    }
}
