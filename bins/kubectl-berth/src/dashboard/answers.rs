//! Keeps the answer to each topic current, for as long as a page asks for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::topics::{Answer, Cluster, Json, Topic};
use crate::mirror::{self, lock};

/// The shortest time between two computations of a topic.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// How often a topic is computed though no object has changed. Time alone changes some answers, and those of the
/// controller cannot be watched.
const IDLE_PAUSE: Duration = Duration::from_secs(5);
/// How often usage is read. Its records are large, and change only once in each of the ledger's intervals.
const USAGE_PAUSE: Duration = Duration::from_secs(30);
/// How long after a page's last request a topic is dropped.
const LINGER: Duration = Duration::from_secs(5);
/// How long a request waits for a topic's first answer, before it says that there is none yet.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Answers {
    cluster: Arc<Cluster>,
    followed: Mutex<HashMap<Topic, Followed>>,
}

struct Followed {
    latest: watch::Receiver<Option<Arc<Answer>>>,
    asked_at: Instant,
}

impl Answers {
    pub(super) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, followed: Mutex::default() })
    }

    /// The latest answer, or `None` if the first is still being worked out.
    pub(super) async fn latest(self: &Arc<Self>, topic: Topic) -> Option<Arc<Answer>> {
        let mut latest = {
            let mut all = lock(&self.followed);
            let followed = all.entry(topic.clone()).or_insert_with(|| {
                let (sender, latest) = watch::channel(None);
                tokio::spawn(self.clone().follow(topic, sender));
                Followed { latest, asked_at: Instant::now() }
            });
            followed.asked_at = Instant::now();
            followed.latest.clone()
        };
        timeout(FIRST_ANSWER_WAIT, latest.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    async fn follow(self: Arc<Self>, topic: Topic, latest: watch::Sender<Option<Arc<Answer>>>) {
        let mut changes = self.cluster.mirror.changes();
        loop {
            let start = Instant::now();
            changes.mark_unchanged();
            latest.send_replace(Some(Arc::new(self.compute(topic.clone()).await)));
            // A large cluster gets longer pauses: a topic takes at most half a core, and a tenth while nothing changes.
            let took = start.elapsed();
            if topic == Topic::Usage {
                sleep(USAGE_PAUSE).await;
            } else {
                let idle = (took * 10).clamp(IDLE_PAUSE, mirror::LINGER / 2);
                let _ = tokio::join!(sleep(took.clamp(SHORTEST_PAUSE, idle)), timeout(idle, changes.changed()));
            }
            let mut all = lock(&self.followed);
            if all.get(&topic).is_none_or(|followed| followed.asked_at.elapsed() > LINGER) {
                all.remove(&topic);
                return;
            }
        }
    }

    /// Works out an answer on a thread of its own, so that requests and watches are served meanwhile.
    async fn compute(&self, topic: Topic) -> Answer {
        let cluster = self.cluster.clone();
        let answer = tokio::task::spawn_blocking(move || Handle::current().block_on(cluster.answer(&topic))).await;
        let answer = answer.unwrap_or_else(|error| Err(anyhow!(error)));
        answer.unwrap_or_else(|error| Answer::Whole(Json::of_error(&error)))
    }
}
