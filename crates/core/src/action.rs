//! A request that a decision asks its controller to send, and the result that it is told afterwards.

use std::fmt::Debug;

use berth_api::meta::{Key, Kind, Revision};
use serde_json::Value;

use crate::write::{Outcome, Write};

/// What to send to the API server.
#[derive(Debug)]
pub enum Request {
    Write(Write),
    /// A write that stops, deletes or frees something because of what other objects show. No precondition covers those
    /// objects, so it is sent only once their watches have proved to be current.
    ConfirmedWrite(Write, Basis),
    /// The creation of an object, in the namespace that its metadata names.
    Create(Kind, Value),
    Deferred(Box<dyn DeferredWrite>),
}

/// The watches that a decision rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    All,
    Only(Kind),
}

/// A write that is worked out from whole objects, read just before it is sent. Controllers keep only slim records.
pub trait DeferredWrite: Debug + Send + Sync {
    /// The objects to read, in order.
    fn reads(&self) -> Vec<(Kind, Key)>;

    /// Works out the write from those objects as the server has them now. `None` stands for an object that is gone.
    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared;
}

/// A request that needs no more reading.
#[derive(Debug)]
pub enum Prepared {
    Write(Write),
    Create(Kind, Value),
    /// What was read leaves nothing to send.
    Nothing(ActionResult),
}

impl Request {
    /// Prepares the request from objects that are held in memory, and so are always current.
    pub fn prepare_from(self, read: impl Fn(Kind, &Key) -> Option<Value>) -> Prepared {
        match self {
            Self::Write(write) | Self::ConfirmedWrite(write, _) => Prepared::Write(write),
            Self::Create(kind, object) => Prepared::Create(kind, object),
            Self::Deferred(deferred) => {
                let objects: Vec<_> = deferred.reads().iter().map(|(kind, key)| read(kind, key)).collect();
                deferred.prepare(&objects)
            }
        }
    }
}

/// The object that a request was decided on. It is handed back with the [`ActionResult`].
#[derive(Clone, Debug)]
pub struct WriteHandle {
    pub kind: Kind,
    pub target: Revision,
    /// Whether the request creates the target's Workload, and writes nothing to the target itself.
    pub is_creation: bool,
}

/// How a request has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ActionResult {
    Wrote(Outcome),
    /// No Workload was created, because another job's Workload has its name.
    NameTaken,
    /// Nothing was written, because the server no longer has the job of this Workload.
    JobNotFound {
        workload: Revision,
        message: String,
    },
    /// Nothing was written, because the admission of this Workload contradicts its job's pod templates.
    JobCannotStart {
        workload: Revision,
        message: String,
    },
}
