//! Watches that send small records instead of whole objects, and recover from every failure. They take the place of
//! client-go's informers.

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

/// A change to the record of one object.
pub enum Update<R> {
    Stored(R),
    Removed(Key, Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Deleted,
    /// The object still exists, but the controller no longer keeps a record of it.
    OfNoInterest,
}

/// The state of one watch, as of the messages that the controller has received from it.
#[derive(Clone)]
pub struct Watch(pub(crate) Rc<Cell<View>>);

impl Watch {
    pub fn view(&self) -> View {
        self.0.get()
    }

    /// Whether the controller has every object, from a list made during this term.
    pub fn is_complete(&self) -> bool {
        self.view().is_complete()
    }

    /// Whether the first list of this term has neither ended nor failed yet.
    pub fn is_awaited(&self) -> bool {
        self.0.get() == View::Listing
    }

    /// Whether the controller has every object, and the kind is served.
    pub fn is_following(&self) -> bool {
        self.0.get() == View::Following
    }
}

/// A message from a watch task to the main loop.
pub(crate) enum Signal<M> {
    Message(M),
    /// A watch has changed its state. `epoch` is the one in which its list began.
    View {
        watch: usize,
        epoch: u64,
        view: View,
    },
    /// resourceVersions have gone backwards. `known` is how many restores the watch knew of, so that one restore is
    /// handled once.
    Restored {
        known: u64,
    },
    /// A task that was started through [`Watches`] has panicked.
    Broken(String),
}

/// A period that every watch begins with a fresh list. A new one starts after a restore of etcd, and with each term if
/// the controller needs that.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub number: u64,
    /// How many restores of etcd have been detected so far.
    pub restores: u64,
}

/// The client and the state that the watches of one thread share.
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
