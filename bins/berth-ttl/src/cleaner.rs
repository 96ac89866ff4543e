use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::meta::{Kind, Object, ObjectReference, Revision, Undecodable};
use berth_core::after;
use berth_core::write::{Change, Outcome, Propagation, Write};
use berth_runtime::{Controller, Rank, ScopeFlags, ServerClock, Settled, Setup, Tracker, Update, Writer};
use berth_ttl_rules::{Candidate, Clock, Hold, Verdict};
use jiff::{SignedDuration, Timestamp};
use prometheus::{IntGauge, register_int_gauge};

/// How often the server is asked for its time while the clocks disagree.
const CLOCK_RECHECK: SignedDuration = SignedDuration::from_secs(5);

pub(crate) enum Message {
    Seen(Kind, Update<(Revision, Candidate)>),
    Deleted(Settled),
    ClockRead,
}

pub(crate) struct Cleaner {
    tracker: Tracker<Candidate>,
    propagation: Propagation,
    dry_run: bool,
    server_clock: ServerClock,
    skew: IntGauge,
    /// Set while deletion is held for skew.
    recheck_clock_at: Option<Timestamp>,
}

impl Cleaner {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        scope: &ScopeFlags,
        propagation: Propagation,
    ) -> prometheus::Result<Self> {
        setup.watch_each(JOB, scope, slim(Candidate::from_job), |update| Message::Seen(JOB, update));
        setup.watch_each(JOB_SET, scope, slim(Candidate::from_job_set), |update| Message::Seen(JOB_SET, update));
        Ok(Self {
            tracker: Tracker::default(),
            propagation,
            dry_run: scope.dry_run,
            server_clock: setup.server_clock(),
            skew: register_int_gauge!(
                "berth_ttl_clock_skew_seconds",
                "How far the leader's clock is ahead of the API server's. Past 30 either way, nothing is deleted."
            )?,
            recheck_clock_at: None,
        })
    }

    fn read_clock(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Clock {
        let clock = Clock { now, skew: self.server_clock.skew() };
        self.skew.set(clock.skew.map_or(0, |skew| skew.as_secs()));
        if clock.is_trusted() {
            if self.recheck_clock_at.take().is_some() {
                tracing::info!("the clocks agree again; deleting resumes");
                self.tracker.revisit_all();
            }
            return clock;
        }
        if self.recheck_clock_at.is_none() {
            tracing::warn!(skew = ?clock.skew, "this clock and the API server's disagree; nothing is deleted");
        }
        // Compared both ways, because it is this very clock that may jump.
        if self.recheck_clock_at.is_none_or(|at| now >= at || at > after(now, CLOCK_RECHECK)) {
            self.recheck_clock_at = Some(after(now, CLOCK_RECHECK));
            writer.submit(Rank::Report, |api| async move {
                let _ = api.refresh_clock().await;
                Message::ClockRead
            });
        }
        clock
    }

    fn delete(&self, writer: &mut Writer<Message>, kind: Kind, target: Revision, due_at: Timestamp) {
        if self.dry_run {
            return tracing::info!(kind = kind.name, object = %target.key, %due_at, "dry run: would delete");
        }
        let write = Write { kind, target: target.clone(), change: Change::Delete(self.propagation) };
        writer.submit(Rank::Decision, |api| async move {
            let outcome = api.write(write).await.unwrap_or_else(|error| error.outcome());
            if outcome == Outcome::Stored {
                tracing::info!(kind = kind.name, object = %target.key, %due_at, "deleted");
                api.count("delete", kind);
            }
            Message::Deleted(Settled { kind, target, outcome })
        });
    }

    fn explain(&self, writer: &Writer<Message>, kind: Kind, target: &Revision, hold: &Hold) {
        let notice = hold.notice(ObjectReference::to(kind, target));
        tracing::info!(kind = kind.name, object = %target.key, reason = notice.reason, "{}", notice.message);
        if !self.dry_run {
            writer.announce_once(notice);
        }
    }
}

fn slim<W: Object>(
    read: fn(&W) -> Option<Candidate>,
) -> impl Fn(Result<W, Undecodable>) -> Option<(Revision, Candidate)> + Clone {
    move |decoded| match decoded {
        Ok(object) => Some((object.metadata().revision(), read(&object)?)),
        Err(undecodable) => Some((undecodable.metadata.revision(), Candidate::from_undecodable(undecodable))),
    }
}

impl Controller for Cleaner {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        match message {
            Message::Seen(kind, update) => self.tracker.update(kind, update),
            Message::Deleted(settled) => self.tracker.settle(settled, now),
            Message::ClockRead => {}
        }
    }

    fn begin_term(&mut self) {
        self.tracker.revisit_all();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let clock = self.read_clock(writer, now);
        while writer.room(Rank::Decision) > 0 {
            let Some((kind, target, candidate)) = self.tracker.pop_due(now) else {
                return self.tracker.next_time().into_iter().chain(self.recheck_clock_at).min();
            };
            match candidate.verdict(clock) {
                Verdict::Delete { due_at } => self.delete(writer, kind, target, due_at),
                Verdict::Keep(hold) => self.explain(writer, kind, &target, &hold),
                Verdict::Wait { until, why } => {
                    why.inspect(|hold| self.explain(writer, kind, &target, hold));
                    self.tracker.revisit(kind, target.key, until);
                }
            }
        }
        None
    }
}
