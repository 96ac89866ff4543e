//! Calls an engine in the order that [`Engine`] lays down, and hands its actions to the writer.

use berth_core::action::ActionResult;
use berth_core::view::View;
use berth_core::write::{Outcome, Rank};
use berth_quota_rules::{Engine, Observations};
use berth_runtime::Writer;
use berth_workload::action::{Action, Sample};
use jiff::Timestamp;

use crate::device_watches::SliceWatch;
use crate::message::Message;
use crate::metrics::LedgerMetrics;
use crate::outside_quota::OutsideQuotaReporter;
use crate::watches::EssentialWatches;

/// The order in which the ranks of writes are submitted. The ledger goes first, because some reservations wait for one
/// of its writes.
const RANKS: [Rank; 4] = [Rank::Ledger, Rank::Decision, Rank::Report, Rank::Explanation];

/// An engine, with the watches and the bookkeeping that both modes' controllers have in common.
pub(crate) struct EngineDriver<E> {
    pub engine: E,
    watches: EssentialWatches,
    slice_watch: SliceWatch,
    ledger_metrics: LedgerMetrics,
    outside_quota: OutsideQuotaReporter,
    /// Whether the watches have been complete during this term.
    has_caught_up: bool,
}

impl<E: Engine> EngineDriver<E> {
    pub(crate) fn new(
        engine: E,
        watches: EssentialWatches,
        slice_watch: SliceWatch,
        outside_quota: OutsideQuotaReporter,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            engine,
            watches,
            slice_watch,
            ledger_metrics: LedgerMetrics::register()?,
            outside_quota,
            has_caught_up: false,
        })
    }

    /// Passes a message on to the engine, and returns the samples that it carries.
    pub(crate) fn receive(&mut self, message: Message, now: Timestamp) -> Vec<Sample> {
        self.engine.tick(now);
        match message {
            Message::Seen(input) => {
                self.outside_quota.note(&input, now);
                self.engine.receive(input);
                Vec::new()
            }
            Message::Completed(handle, result, samples) => {
                self.engine.complete(handle, result, now);
                samples
            }
            Message::Outside(survey_number, change) => {
                self.outside_quota.receive(survey_number, change, now);
                Vec::new()
            }
            Message::Slices(number, change) => {
                self.slice_watch.receive(number, change).into_iter().for_each(|input| self.engine.receive(input));
                Vec::new()
            }
            // The controller that has these watches passes on what is still current as `Seen`.
            Message::Nodes(..) => Vec::new(),
            // The engine learns of these only through the Workloads.
            Message::Provisioning(..) => Vec::new(),
            // An admitter answers these if its watches are complete.
            Message::Submitted(..) | Message::Visibility(_) | Message::CopyWanted(_) | Message::TenantsGone => {
                Vec::new()
            }
        }
    }

    pub(crate) fn begin_term(&mut self) {
        self.has_caught_up = false;
    }

    pub(crate) fn are_watches_complete(&self) -> bool {
        self.watches.are_complete()
    }

    /// Starts the watch of ResourceSlices if the engine needs it. Returns its state, if it runs.
    pub(crate) fn watch_slices_if_needed(&mut self) -> Option<View> {
        self.slice_watch.follow_need_of(self.engine.devices())
    }

    pub(crate) fn stop_watching_slices(&mut self) {
        self.slice_watch.stop(self.engine.devices());
    }

    pub(crate) fn serves_usage_records(&self) -> bool {
        self.watches.serves_usage_records()
    }

    pub(crate) fn ledger_metrics(&self) -> &LedgerMetrics {
        &self.ledger_metrics
    }

    /// Tells the engine that a watch is incomplete.
    pub(crate) fn note_view_incomplete(&mut self, now: Timestamp) {
        self.engine.note_view_incomplete();
        self.outside_quota.note_view_incomplete();
        self.ledger_metrics.note_view_incomplete(now.as_second());
    }

    /// Tells the engine that the watches are complete. The first time in a term, that begins the engine's term.
    pub(crate) fn note_view_complete(&mut self, now: Timestamp) {
        if !std::mem::replace(&mut self.has_caught_up, true) {
            tracing::info!("the watches have caught up");
            self.engine.begin_term();
        }
        self.engine.note_view_complete(self.watches.serves_usage_records(), now);
    }

    /// Submits every action that the writer has room for, and reports Events and usage. Returns the other observations.
    pub(crate) fn submit_actions(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Observations {
        for rank in RANKS {
            while let Some(action) = self.engine.next_action(rank, now, &|namespace| writer.has_room(rank, namespace)) {
                submit(writer, rank, action);
            }
        }
        let mut observations = self.engine.take_observations();
        observations.events.drain(..).for_each(|event| writer.emit_event_once(event));
        self.ledger_metrics.observe(&observations);
        self.ledger_metrics.set_due_at(self.engine.ledger_due_at());
        observations
    }

    /// Reports the work outside quota. Returns when that or the engine is next due.
    pub(crate) fn finish_step(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.outside_quota.report(self.engine.workloads(), now).into_iter().chain(self.engine.next_time()).min()
    }

    pub(crate) fn end_term(&mut self) {
        self.outside_quota.stop();
        self.stop_watching_slices();
        self.engine.end_term();
        self.ledger_metrics.clear();
    }

    /// Submits the ledger's last writes. Returns whether any is still to come or to land.
    pub(crate) fn wind_up(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> bool {
        if !self.has_caught_up || !self.watches.are_complete() {
            return false;
        }
        let (actions, has_more) = self.engine.wind_up(now);
        actions.into_iter().for_each(|action| submit(writer, Rank::Ledger, action));
        has_more
    }
}

/// Hands an action to the writer, which reports its result as a [`Message`].
fn submit(writer: &mut Writer<Message>, rank: Rank, Action { request, handle, effects }: Action) {
    writer.submit_for(rank, &handle.target.key.namespace.clone(), |api| async move {
        let result = berth_runtime::carry_out(&api, request, &handle, &effects.decisions, effects.events).await;
        let samples = if result == ActionResult::Wrote(Outcome::Stored) { effects.samples } else { Vec::new() };
        Message::Completed(handle, result, samples)
    });
}
