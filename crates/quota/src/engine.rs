//! How a controller drives an engine.

use std::any::Any;

use berth_admission::ObjectMetrics;
use berth_api::Name;
use berth_api::meta::{Key, Kind};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::write::{Event, Rank};
use berth_devices::DeviceCatalog;
use berth_ledger::{AccountKey, Balance};
use berth_workload::action::{Action, HasRoom, Sample};
use berth_workload::record::Second;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use crate::input::Input;

/// A synchronous state machine: it is told what the watches see and how writes ended, and says what to write next.
///
/// A controller calls it in this order:
///
/// 1. At any time, on leaders and standbys alike: [`Self::tick`], then [`Self::receive`] or [`Self::complete`].
/// 2. Once in each term, as soon as the watches hold all that was stored when it began: [`Self::begin_term`].
/// 3. During the term, after anything has happened and at [`Self::next_time`]:
///    - while the watches are incomplete, only [`Self::note_view_incomplete`];
///    - otherwise [`Self::note_view_complete`], then [`Self::next_action`] for each rank until it gives none, and then
///      [`Self::take_observations`].
/// 4. When the term is over: [`Self::end_term`]. Before the program ends, [`Self::wind_up`] takes the place of step 3.
pub trait Engine: Any {
    /// Sets the time of what is received next, since some changes carry no time of their own.
    fn tick(&mut self, now: Timestamp);

    /// Takes in a change. It only marks what the change concerns, so a burst of changes is worked out once.
    fn receive(&mut self, input: Input);

    /// Takes in how an action has ended. Every action must be completed, unless the term has ended.
    fn complete(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp);

    /// Forgets what an earlier term as leader decided and sent, and marks everything dirty.
    fn begin_term(&mut self);

    /// Notes that a watch is incomplete, so that changes may be seen long after they happened.
    fn note_view_incomplete(&mut self);

    /// Notes that the watches are complete. `serves_usage_records` says whether a ledger can be kept.
    fn note_view_complete(&mut self, serves_usage_records: bool, now: Timestamp);

    /// Works out all that follows from what has been received. [`Self::next_action`] begins with this, so it is called
    /// by itself only to be timed.
    fn refresh(&mut self, now: Timestamp);

    /// The next write of a rank, in a namespace that has room.
    fn next_action(&mut self, rank: Rank, now: Timestamp, has_room: HasRoom) -> Option<Action>;

    fn take_observations(&mut self) -> Observations;

    /// The Workloads, as they were received.
    fn workloads(&self) -> &WorkloadStore;

    /// The objects of dynamic resource allocation, for the watch that they may need.
    fn devices(&mut self) -> &mut DeviceCatalog;

    /// When the ledger's oldest round that is not stored yet was or will be due. `None` while it has nothing to book.
    fn ledger_due_at(&self) -> Option<Second>;

    /// When to ask for actions again, if nothing is received before then.
    fn next_time(&self) -> Option<Timestamp>;

    fn end_term(&mut self);

    /// The writes that bring the ledger up to now, and whether any is still to come or to land.
    fn wind_up(&mut self, now: Timestamp) -> (Vec<Action>, bool);
}

/// The Events and metric values that an engine reports apart from its writes.
#[derive(Debug, Default)]
pub struct Observations {
    /// Events about lasting states. The same one may come again.
    pub events: Vec<Event>,
    pub metrics: Vec<(Kind, Key, ObjectMetrics)>,
    /// The transitions of Workloads that count whoever has written them.
    pub samples: Vec<Sample>,
    /// All that is booked of a flavor and a resource, in thousandths of a resource-second. `None` once a queue is gone.
    pub usage: Vec<(AccountKey, Name, Name, Option<i128>)>,
    /// The balance of each Budget that has been reported. `None` for one that is gone or invalid.
    pub budgets: Vec<(Key, Option<Balance>)>,
    /// Whether the free room on any node has changed.
    pub room_changed: bool,
    pub scheduling_cycles: u32,
    /// Whether any of those cycles had a Workload to try, which makes them an admission attempt.
    pub has_tried_workloads: bool,
    pub assumed_reservations: u32,
}
