//! Answers lists from watches, so that a command's function can be run again and again without asking the API server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Verbatim};
use berth_runtime::{ApiError, Client, Source, WatchEvent};
use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::reader::cause;

/// How long a watch goes on after its last use.
pub(crate) const LINGER: Duration = Duration::from_secs(120);
/// How long the result of a discovery is used, since that cannot be watched.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(60);
/// The pause after a list or a watch has been refused, before it is tried again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// The longest pause after any other failure. It grows by a second with each.
const LONGEST_FAILURE_PAUSE: Duration = Duration::from_secs(10);

/// A source's kind, namespace, label selector and field selector.
type SourceKey = (Kind, Name, Option<String>, Option<String>);

/// The watches of all sources that have been listed lately.
pub(crate) struct Mirror {
    client: Client,
    watches: Mutex<HashMap<SourceKey, Watched>>,
    discoveries: Mutex<HashMap<BTreeSet<Name>, (Instant, Served)>>,
    changes: watch::Sender<()>,
}

struct Watched {
    contents: watch::Receiver<Contents>,
    used_at: Instant,
}

/// What is known of one source.
#[derive(Default)]
struct Contents {
    /// Its objects, or the cause for which they cannot be listed. `None` until the first list has ended.
    objects: Option<Result<BTreeMap<Key, Verbatim>, String>>,
    /// Why they may be out of date.
    outage: Option<String>,
}

impl Mirror {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        let (watches, discoveries, changes) = Default::default();
        Arc::new(Self { client, watches, discoveries, changes })
    }

    /// The objects of a source, or the cause for which they cannot be listed. The first call starts its watch.
    pub(crate) async fn list(self: &Arc<Self>, source: &Source) -> Result<Vec<Verbatim>, String> {
        let mut contents = self.contents_of(source);
        let listed = contents.wait_for(|it| it.objects.is_some()).await.map_err(|_| "its watch has ended")?;
        let objects = listed.objects.as_ref().ok_or("it has not been listed")?.as_ref()?;
        let is_in_namespace = |(key, _): &(&Key, _)| source.namespace.is_empty() || key.namespace == source.namespace;
        Ok(objects.iter().filter(is_in_namespace).map(|(_, object)| object.clone()).collect())
    }

    /// The resources that these API groups serve. If the API server cannot be asked again, its last answer stands.
    pub(crate) async fn discover(&self, groups: &BTreeSet<Name>) -> Result<Served, ApiError> {
        let served = match lock(&self.discoveries).get(groups).cloned() {
            Some((at, served)) if at.elapsed() < DISCOVERY_LIFETIME => return Ok(served),
            earlier => earlier.map(|(_, served)| served),
        };
        let served = self.client.discover(groups).await.or_else(|error| served.ok_or(error))?;
        lock(&self.discoveries).insert(groups.clone(), (Instant::now(), served.clone()));
        Ok(served)
    }

    /// A receiver that is told whenever a list would give another answer.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Why some of the objects may be out of date.
    pub(crate) fn outage(&self) -> Option<String> {
        lock(&self.watches).values().filter_map(|watched| watched.contents.borrow().outage.clone()).min()
    }

    /// The watch that has a source's objects: that of all namespaces if it is under way, or else one of its own.
    fn contents_of(self: &Arc<Self>, source: &Source) -> watch::Receiver<Contents> {
        let key_in = |namespace| (source.kind, namespace, source.label_selector.clone(), source.field_selector.clone());
        let (mut watches, wider) = (lock(&self.watches), key_in(Name::default()));
        let has_wider = watches.get(&wider).is_some_and(|it| matches!(it.contents.borrow().objects, Some(Ok(_))));
        let key = if has_wider { wider } else { key_in(source.namespace.clone()) };
        let watched = watches.entry(key.clone()).or_insert_with(|| {
            let (sender, contents) = watch::channel(Contents::default());
            tokio::spawn(self.clone().follow_while_used(source.clone(), key, sender));
            Watched { contents, used_at: Instant::now() }
        });
        watched.used_at = Instant::now();
        watched.contents.clone()
    }

    async fn follow_while_used(self: Arc<Self>, source: Source, key: SourceKey, contents: watch::Sender<Contents>) {
        let expiry = async {
            loop {
                sleep(LINGER / 4).await;
                let mut watches = lock(&self.watches);
                // Any other receiver waits for the first list.
                if contents.receiver_count() == 1 && watches.get(&key).is_none_or(|it| it.used_at.elapsed() > LINGER) {
                    return watches.remove(&key);
                }
            }
        };
        tokio::select! {
            () = self.follow(&source, &contents) => {}
            _ = expiry => {}
        }
    }

    async fn follow(&self, source: &Source, contents: &watch::Sender<Contents>) {
        let (mut events, mut failures) = (std::pin::pin!(self.client.watch(source)), 0);
        while let Some(event) = events.next().await {
            let pause = match &event {
                Ok(_) => None,
                Err(error) if is_refusal(error) => Some(REFUSAL_PAUSE),
                Err(_) => Some(Duration::from_secs(failures).min(LONGEST_FAILURE_PAUSE)),
            };
            let (was_awaited, is_after_failure) = (contents.borrow().objects.is_none(), failures > 0);
            let is_change = !was_awaited && event.is_ok();
            failures = if event.is_ok() { 0 } else { failures + 1 };
            contents.send_modify(|contents| contents.apply(source.kind, event, is_after_failure));
            if is_change {
                self.changes.send_replace(());
            }
            if let Some(pause) = pause {
                sleep(pause).await;
            }
        }
    }
}

impl Contents {
    /// `is_after_failure` tells a failed list from a failed watch, since each failure is followed by a list.
    fn apply(&mut self, kind: Kind, event: Result<WatchEvent, ApiError>, is_after_failure: bool) {
        self.outage = None;
        match (event, &mut self.objects) {
            (Ok(WatchEvent::All(all)), objects) => {
                *objects = Some(Ok(all.into_iter().map(|object| (object.metadata.key(), object)).collect()));
            }
            (Ok(WatchEvent::Stored(object)), Some(Ok(objects))) => _ = objects.insert(object.metadata.key(), *object),
            (Ok(WatchEvent::Removed(key)), Some(Ok(objects))) => _ = objects.remove(&key),
            (Ok(_), _) => {}
            // Someone who may list but not watch keeps the objects until the next list.
            (Err(error), Some(Ok(_))) if is_refusal(&error) && !is_after_failure => {}
            (Err(error), objects) if is_refusal(&error) => *objects = Some(Err(cause(&error))),
            (Err(error), objects) => {
                self.outage = Some(format!("{} cannot be watched: {error}", kind.definition_name()));
                objects.get_or_insert_with(|| Err(cause(&error)));
            }
        }
    }
}

/// Whether the API server has answered that the caller may not have the objects, or that it has no such thing. Expired
/// credentials are an outage instead.
fn is_refusal(error: &ApiError) -> bool {
    matches!(error, ApiError::Status { code, .. } if matches!(code.as_u16(), 400 | 403 | 404))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use berth_api::batch::JOB;

    use super::*;

    fn listed() -> Contents {
        let mut contents = Contents::default();
        let job = Verbatim::new(r#"{"metadata": {"namespace": "team", "name": "train"}}"#);
        contents.apply(JOB, Ok(WatchEvent::All(job.into_iter().collect())), false);
        contents
    }

    fn forbidden() -> Result<WatchEvent, ApiError> {
        Err(ApiError::Status { code: http::StatusCode::FORBIDDEN, message: String::new(), retry_after: None })
    }

    fn count(contents: &Contents) -> Option<Result<usize, &str>> {
        Some(contents.objects.as_ref()?.as_ref().map(BTreeMap::len).map_err(String::as_str))
    }

    #[test]
    fn objects_outlast_a_forbidden_watch_but_not_a_forbidden_list() {
        let mut contents = listed();
        contents.apply(JOB, forbidden(), false);
        assert_eq!((count(&contents), &contents.outage), (Some(Ok(1)), &None));
        contents.apply(JOB, forbidden(), true);
        assert_eq!((count(&contents), &contents.outage), (Some(Err("listing is forbidden")), &None));
    }

    #[test]
    fn an_outage_keeps_the_objects_and_ends_with_the_next_list() {
        let mut contents = listed();
        contents.apply(JOB, Err(ApiError::NoAnswer("refused".into())), true);
        assert_eq!(count(&contents), Some(Ok(1)));
        assert_eq!(contents.outage.as_deref(), Some("jobs.batch cannot be watched: refused"));
        contents.apply(JOB, Ok(WatchEvent::All(Vec::new())), true);
        assert_eq!((count(&contents), &contents.outage), (Some(Ok(0)), &None));
    }
}
