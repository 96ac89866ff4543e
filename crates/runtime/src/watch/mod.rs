//! Watches that deliver slim records and outlast every failure.

mod body;
mod changes;
mod decoded;
mod discovery;
mod dynamic;
mod failure;
mod liveness;
mod page;
mod pager;
mod sender;
mod source;
mod watcher;

use std::cell::Cell;
use std::rc::Rc;

use berth_api::meta::Key;
use berth_core::view::View;

pub(crate) use self::changes::{Change, Changes, WatchEnd, usual_length};
pub(crate) use self::decoded::Decoded;
pub use self::discovery::Discovery;
use self::discovery::ServedKinds;
pub(crate) use self::discovery::look_up;
pub use self::dynamic::{WatchHandle, Watches};
pub(crate) use self::liveness::LivenessRegistry;
pub(crate) use self::pager::Pager;
pub use self::source::Source;
pub(crate) use self::watcher::Watcher;
use crate::metrics::Metrics;
use crate::transport::Transport;

pub enum Update<R> {
    Stored(R),
    Removed(Key, Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Deleted,
    /// It still exists, and no longer makes a record.
    OfNoInterest,
}

/// How far the controller's view of one kind can be trusted, as of the messages that it has received.
#[derive(Clone)]
pub struct Watch(pub(crate) Rc<Cell<View>>);

impl Watch {
    /// The view holds every object, and was listed during this term.
    pub fn is_complete(&self) -> bool {
        matches!(self.0.get(), View::Following | View::Absent)
    }

    /// A list or a new connection is under way, so the view will soon be better.
    pub fn is_listing(&self) -> bool {
        matches!(self.0.get(), View::Listing | View::Failing)
    }

    /// The first list of this term has neither ended nor failed.
    pub fn is_awaited(&self) -> bool {
        self.0.get() == View::Listing
    }

    /// The view is complete, and the kind exists.
    pub fn is_following(&self) -> bool {
        self.0.get() == View::Following
    }
}

/// What a watch sends.
pub(crate) enum Signal<M> {
    Message(M),
    /// `epoch` is the one in which the list began.
    View {
        watch: usize,
        epoch: u64,
        view: View,
    },
    /// Versions have gone back. `known` is how many restores the watch had been told of.
    Restored {
        known: u64,
    },
    /// A task that was started along the way has panicked.
    Broken(String),
}

/// A stretch of time that every watch begins with a fresh list.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub number: u64,
    /// How often versions have gone back so far.
    pub restores: u64,
}

/// What the watches of one thread share.
#[derive(Clone)]
pub(crate) struct Context {
    pub transport: Transport,
    pub metrics: Metrics,
    pub watch_liveness: LivenessRegistry,
    served_kinds: ServedKinds,
}

impl Context {
    pub(crate) fn new(transport: Transport, metrics: Metrics) -> Self {
        Self { transport, metrics, watch_liveness: LivenessRegistry::default(), served_kinds: ServedKinds::default() }
    }
}
