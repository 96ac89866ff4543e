//! The queue of Kubernetes Events. Adding one never blocks, and Events are dropped rather than delay anything else.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_api::cluster::EVENT;
use berth_api::meta::{Key, Metadata};
use berth_api::{Name, Time};
use berth_core::truncated;
use berth_core::work_queue::{FairWorkQueue, InNamespace};
use berth_core::write::{Change, Event, Severity, Write};
use http::StatusCode;
use jiff::Timestamp;
use prometheus::IntCounter;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::Api;
use crate::request::ApiError;

/// How many Events may be queued, which is about 4 MiB.
const MAX_QUEUED: usize = 10_000;
/// How many Events a namespace may still queue after others have filled the queue, up to twice [`MAX_QUEUED`] in all.
const RESERVED_FOR_EACH_NAMESPACE: usize = 64;
const MESSAGE_BYTES: usize = 1024;

/// How an Event is deduplicated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Repeat {
    /// Emit a new Event every time. This is for something that happened.
    Always,
    /// Emit once for each object and reason, across restarts too, for as long as the API server keeps the Event. This
    /// is for a lasting state.
    Never,
    /// Emit once for each message. This is for a state whose message changes, and which may have been reported already.
    PerMessage,
    /// Like `PerMessage`, for a state that is known to have just changed. If it has returned to an earlier message,
    /// that Event's time and count are updated.
    Renewed,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Queued(Arc<(Event, Repeat)>);

impl InNamespace for Queued {
    fn namespace(&self) -> &Name {
        &self.0.0.about.namespace
    }
}

pub(crate) struct EventQueue {
    waiting: Mutex<FairWorkQueue<Queued>>,
    dropped: IntCounter,
}

impl EventQueue {
    pub(crate) fn new(dropped: IntCounter) -> Self {
        Self { waiting: Mutex::default(), dropped }
    }

    fn lock(&self) -> MutexGuard<'_, FairWorkQueue<Queued>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, mut event: Event, repeat: Repeat) {
        event.message.shrink_to_fit();
        let mut waiting = self.lock();
        let has_few = waiting.count_in(&event.about.namespace) < RESERVED_FOR_EACH_NAMESPACE;
        if waiting.count() >= if has_few { 2 * MAX_QUEUED } else { MAX_QUEUED } {
            self.dropped.inc();
        } else {
            waiting.push(Queued(Arc::new((event, repeat))));
        }
    }

    pub(crate) fn pop(&self, has_room: impl Fn(&Name) -> bool) -> Option<Queued> {
        self.lock().pop(has_room)
    }

    pub(crate) fn len_in(&self, namespace: &Name) -> usize {
        self.lock().count_in(namespace)
    }

    pub(crate) fn len(&self) -> usize {
        self.lock().count()
    }
}

pub(crate) async fn send(api: Api, Queued(queued): Queued) {
    if store(&api, &queued.0, queued.1).await.is_err() {
        api.connection.events.dropped.inc();
    }
}

async fn store(api: &Api, event: &Event, repeat: Repeat) -> Result<(), ApiError> {
    let about = &event.about;
    let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
    let name = match repeat {
        Repeat::Always => format!("{}.{:016x}", api.connection.program, fastrand::u64(..)),
        Repeat::Never => format!("{}.{}.{}", api.connection.program, about.uid, event.reason.to_lowercase()),
        Repeat::PerMessage | Repeat::Renewed => {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&event.reason, &event.message));
            format!("{}.{}.{hash:016x}", api.connection.program, about.uid)
        }
    };
    let key = Key::new(namespace, &name);
    if matches!(repeat, Repeat::Never | Repeat::PerMessage) && api.get::<IgnoredAny>(EVENT, &key).await?.is_some() {
        return Ok(());
    }
    let now = Time::from(Timestamp::now());
    let source = event.source.unwrap_or(api.connection.program);
    let event = json!({
        "metadata": {"name": name},
        "involvedObject": about,
        "type": if event.severity == Severity::Warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": truncated(&event.message, MESSAGE_BYTES),
        "source": {"component": source},
        "reportingComponent": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    match api.create(EVENT, namespace, &event).await {
        Err(error) if repeat == Repeat::Renewed && error.is(StatusCode::CONFLICT) => {
            let Some(stored) = api.get::<Stored>(EVENT, &key).await? else { return Err(error) };
            let change = Change::Merge(json!({"lastTimestamp": now, "count": stored.count.saturating_add(1)}));
            api.write(Write { kind: EVENT, target: stored.metadata.revision(), change }).await.map(drop)
        }
        result => result,
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    count: i32,
}

#[cfg(test)]
mod tests {
    use berth_api::meta::ObjectReference;

    use super::*;

    #[test]
    fn equal_events_coalesce_and_a_full_queue_drops_only_those_of_who_filled_it() {
        let queue = EventQueue::new(IntCounter::new("dropped", "help").unwrap());
        let push = |number: usize| {
            queue.push(Event::normal(ObjectReference::default(), "Reason", number.to_string()), Repeat::Always);
        };
        [0, 0, 1].into_iter().for_each(push);
        assert_eq!(queue.len(), 2);
        (2..MAX_QUEUED + 5).for_each(push);
        assert_eq!((queue.len(), queue.dropped.get()), (MAX_QUEUED, 5));

        let elsewhere = ObjectReference { namespace: "quiet".into(), ..ObjectReference::default() };
        queue.push(Event::normal(elsewhere, "Reason", "its only one"), Repeat::Always);
        assert_eq!([(); 3].map(|()| queue.pop(|_| true).unwrap().0.0.message.clone()), ["0", "its only one", "1"]);
    }
}
