//! Tracking of when each watch last showed that it was alive. A quiet watch and a dead one look alike until it
//! reconnects.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use berth_api::Name;
use berth_api::meta::Kind;
use tokio::sync::{Notify, watch};

use super::Source;
use crate::request::ApiError;

/// How long a sign of life stays valid. Even a healthy watch may lag by this much.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// The age at which a new sign of life is requested, ahead of its expiry, so that a run of deletes never has to wait
/// for one.
const RENEWED_AFTER: Duration = Duration::from_millis(1500);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// When one watch last showed that it was alive, and the means to ask it to do so again.
pub(crate) struct Liveness {
    kind: Kind,
    namespace: Name,
    state: watch::Sender<LivenessState>,
    probe_request: Notify,
}

#[derive(Clone, Copy, Default)]
struct LivenessState {
    /// When the watch last showed that it was alive. `None` while the controller knows that the watch is incomplete.
    heard_at: Option<Instant>,
    /// When the watch last turned out to have been behind, or failed.
    outdated_at: Option<Instant>,
}

impl LivenessState {
    fn was_heard_within(self, span: Duration, time: Instant) -> bool {
        self.heard_at.is_none_or(|heard_at| time <= heard_at + span)
    }

    /// Whether the watch was up to date for a decision made at that time. `None` until that is known.
    fn confirms(self, decided_at: Instant) -> Option<bool> {
        match self.outdated_at {
            Some(outdated_at) if outdated_at > decided_at => Some(false),
            _ => self.was_heard_within(FRESH_FOR, decided_at).then_some(true),
        }
    }
}

/// The methods for the watch task. It must record a change only after sending it to the controller.
impl Liveness {
    /// Records that the controller has been sent every change stored by that time.
    pub(super) fn note_heard(&self, time: Instant) {
        self.state.send_modify(|state| state.heard_at = Some(time));
    }

    /// Records that a change arrived. After a quiet period, it may have been delayed for all of that period, so earlier
    /// decisions are not confirmed.
    pub(super) fn note_change(&self, now: Instant) {
        if !self.state.borrow().was_heard_within(FRESH_FOR, now) {
            self.state.send_modify(|state| state.outdated_at = Some(now));
        }
    }

    pub(super) fn note_lost(&self, now: Instant) {
        self.state.send_modify(|state| state.outdated_at = state.heard_at.take().map(|_| now).or(state.outdated_at));
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        !self.state.borrow().was_heard_within(RENEWED_AFTER, now)
    }

    /// Waits until a write asks for a new sign of life.
    pub(super) async fn probe_requested(&self) {
        self.probe_request.notified().await;
    }
}

/// The liveness of every watch that feeds the controller.
#[derive(Clone, Default)]
pub(crate) struct LivenessRegistry(Arc<Mutex<Vec<Weak<Liveness>>>>);

impl LivenessRegistry {
    pub(super) fn add(&self, source: &Source) -> Arc<Liveness> {
        let (state, probe_request) = Default::default();
        let liveness =
            Arc::new(Liveness { kind: source.kind, namespace: source.namespace.clone(), state, probe_request });
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|liveness| liveness.strong_count() > 0);
        all.push(Arc::downgrade(&liveness));
        liveness
    }

    /// Succeeds if the watches that a decision in `namespace` depends on were up to date when it was made. Quiet
    /// watches are asked to reconnect to show that.
    pub(crate) async fn confirm(
        &self,
        namespace: &Name,
        matters: impl Fn(Kind) -> bool,
        decided_at: Instant,
    ) -> Result<(), ApiError> {
        let mut watch_liveness: Vec<_> =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
        let overlaps = |watched: &Name| watched.is_empty() || namespace.is_empty() || watched == namespace;
        watch_liveness.retain(|liveness| matters(liveness.kind) && overlaps(&liveness.namespace));
        watch_liveness
            .iter()
            .filter(|liveness| liveness.is_due(decided_at))
            .for_each(|liveness| liveness.probe_request.notify_one());
        let deadline = tokio::time::Instant::now() + LONGEST_WAIT;
        for liveness in watch_liveness {
            let mut states = liveness.state.subscribe();
            let is_known = states.wait_for(|state| state.confirms(decided_at).is_some());
            drop(tokio::time::timeout_at(deadline, is_known).await);
            if states.borrow().confirms(decided_at) != Some(true) {
                return Err(ApiError::NotSent(format!(
                    "the watch of {} may have missed a change",
                    liveness.kind.plural
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use berth_api::cluster::{LEASE, NAMESPACE};
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_decision_on_a_quiet_watch_waits_and_stands_only_if_nothing_was_missed() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let heard = |liveness: &Liveness| liveness.note_heard(at(11));
        let missed = |liveness: &Liveness| (liveness.note_change(at(11)), liveness.note_heard(at(11))).1;
        let lost = |liveness: &Liveness| liveness.note_lost(at(11));
        for (then, stands) in [(&heard as &dyn Fn(&Liveness), true), (&missed, false), (&lost, false)] {
            let (watch_liveness, anywhere) = (LivenessRegistry::default(), Name::default());
            let liveness = watch_liveness.add(&Source::all(LEASE));
            liveness.note_heard(at(0));
            let confirm = |second| Box::pin(watch_liveness.confirm(&anywhere, |_| true, at(second)));
            assert!(confirm(1).now_or_never().unwrap().is_ok() && liveness.probe_requested().now_or_never().is_none());

            let mut waiting = confirm(10);
            assert!((&mut waiting).now_or_never().is_none() && liveness.probe_requested().now_or_never().is_some());
            then(&liveness);
            assert_eq!(waiting.await.is_ok(), stands);
            assert!(confirm(12).await.is_ok());
        }
    }

    #[tokio::test]
    async fn other_kinds_and_namespaces_are_not_waited_for() {
        let (watch_liveness, start) = (LivenessRegistry::default(), Instant::now());
        let liveness = watch_liveness.add(&Source { namespace: "a".into(), ..Source::all(LEASE) });
        liveness.note_heard(start);
        let waits = |(namespace, kind): (&str, Kind)| {
            watch_liveness.confirm(&namespace.into(), |it| it == kind, start + 2 * FRESH_FOR).now_or_never().is_none()
        };
        assert_eq!([("a", LEASE), ("", LEASE), ("b", LEASE), ("a", NAMESPACE)].map(waits), [true, true, false, false]);
    }
}
