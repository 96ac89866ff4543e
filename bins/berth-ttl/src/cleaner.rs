//! The controller of berth-ttl, which connects the watches and the writer to the clean-up engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{NAMESPACE, Served};
use berth_api::meta::{MetadataOnly, Revision};
use berth_core::after;
use berth_core::write::{Change, Outcome, Propagation, Write};
use berth_runtime::{ApiError, Controller, Rank, ScopeFlags, ServerClock, Setup, Writer};
use berth_ttl_rules::{Action, Clock, Deletion, Engine, Settings};
use jiff::{SignedDuration, Timestamp};

use crate::metrics::{Metrics, outcome_name, rule_name};
use crate::sources::{Sources, WatchEvent, WatchId};

/// How often the API server's time is read while the two clocks disagree.
const CLOCK_RECHECK: SignedDuration = SignedDuration::from_secs(5);

pub(crate) enum Message {
    Served(Served),
    Watched(WatchId, WatchEvent),
    Deleted(Deletion, Result<Outcome, ApiError>),
    /// A delete that was not sent, because a watch that the decision depends on may have missed a change.
    DeleteWithheld(Deletion),
    StatusWritten(Revision, Outcome),
    PoliciesListed(Option<BTreeSet<(Arc<str>, i64)>>),
    ClockRead,
}

pub(crate) struct Cleaner {
    engine: Engine,
    sources: Sources,
    metrics: Metrics,
    propagation: Propagation,
    dry_run: bool,
    has_deletion_events: bool,
    server_clock: ServerClock,
    /// When to read the API server's time again. Set only while deletion is held for clock skew.
    recheck_clock_at: Option<Timestamp>,
}

impl Cleaner {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        scope: &ScopeFlags,
        settings: Settings,
        propagation: Propagation,
        has_deletion_events: bool,
    ) -> prometheus::Result<Self> {
        let mut engine = Engine::new(settings);
        Ok(Self {
            sources: Sources::new(setup, scope, &mut engine),
            engine,
            metrics: Metrics::register()?,
            propagation,
            dry_run: scope.dry_run,
            has_deletion_events,
            server_clock: setup.server_clock(),
            recheck_clock_at: None,
        })
    }

    /// Compares the local clock with the API server's, and schedules a new reading while they disagree.
    fn read_clock(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Clock {
        let clock = Clock { now, skew: self.server_clock.skew() };
        self.metrics.skew.set(clock.skew.map_or(0, |skew| skew.as_secs()));
        if clock.is_trusted() {
            if self.recheck_clock_at.take().is_some() {
                tracing::info!("the local clock agrees with the API server's again; deletion resumes");
            }
            return clock;
        }
        if self.recheck_clock_at.is_none() {
            tracing::warn!(skew = ?clock.skew, "the local clock differs from the API server's; deletion is paused");
        }
        // Also recheck if the time is too far ahead, since the local clock may have been set back.
        if self.recheck_clock_at.is_none_or(|at| now >= at || at > after(now, CLOCK_RECHECK)) {
            self.recheck_clock_at = Some(after(now, CLOCK_RECHECK));
            writer.submit_for(Rank::Report, &Name::default(), |api| async move {
                let _ = api.refresh_clock().await;
                Message::ClockRead
            });
        }
        clock
    }

    fn execute(&mut self, action: Action, writer: &mut Writer<Message>) {
        match action {
            Action::Delete(deletion) => {
                let (kind, target) = (deletion.kind, deletion.target.clone());
                let write = Write { kind, target, change: Change::Delete(self.propagation) };
                let has_event = self.has_deletion_events;
                writer.submit_for(Rank::Decision, &write.target.key.namespace.clone(), |api| async move {
                    // A policy also depends on the namespace's labels and on other objects, which the delete's
                    // preconditions do not cover.
                    if deletion.policy.is_some() && api.confirm_view_of(&[kind, NAMESPACE]).await.is_err() {
                        return Message::DeleteWithheld(deletion);
                    }
                    let result = api.write(write).await;
                    if result.is_ok() {
                        api.count("delete", kind);
                        if has_event {
                            api.emit_event(deletion.event());
                        }
                    }
                    Message::Deleted(deletion, result)
                });
            }
            Action::WouldDelete(deletion) => log(&deletion, "dry run: would delete"),
            Action::Gone(deletion) => self.metrics.gone(&deletion),
            Action::ConfirmPolicies => writer.submit_for(Rank::Decision, &Name::default(), |api| async move {
                let listed = api.list::<MetadataOnly>(CLEANUP_POLICY).await.ok();
                let identity = |policy: MetadataOnly| (policy.metadata.uid, policy.metadata.generation);
                Message::PoliciesListed(listed.map(|policies| policies.into_iter().map(identity).collect()))
            }),
            Action::WriteStatus(write) => writer.submit_for(Rank::Report, &Name::default(), |api| async move {
                Message::StatusWritten(
                    write.target.clone(),
                    api.write(write).await.unwrap_or_else(|error| error.outcome()),
                )
            }),
            Action::EmitEvent(event) => {
                let (about, reason) = (&event.about, &event.reason);
                tracing::info!(kind = %about.kind, namespace = %about.namespace, name = %about.name, reason, "{}", event.message);
                if !self.dry_run {
                    writer.emit_event_once(event);
                }
            }
            Action::PublishCounts(counts) => self.metrics.publish(&counts),
        }
    }
}

fn log(Deletion { kind, target, outcome, finished_at, run_seconds, rule, policy, due_at }: &Deletion, what: &str) {
    let (rule, policy) = (rule_name(*rule), policy.as_deref());
    tracing::info!(
        group = kind.group(),
        kind = kind.name,
        object = %target.key,
        rule,
        policy,
        %due_at,
        outcome = outcome_name(*outcome),
        finished_at = finished_at.map(tracing::field::display),
        run_seconds,
        "{what}"
    );
}

impl Controller for Cleaner {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        match message {
            Message::Served(served) => self.sources.set_served(served, &mut self.engine),
            Message::Watched(id, event) => self.sources.handle_event(id, event, &mut self.engine),
            Message::Deleted(deletion, Ok(outcome)) => {
                log(&deletion, "deleted");
                self.metrics.accepted(&deletion, now);
                self.engine.complete_delete(&deletion.target.uid, outcome, String::new(), now);
            }
            Message::Deleted(deletion, Err(error)) => {
                self.engine.complete_delete(&deletion.target.uid, error.outcome(), error.to_string(), now);
            }
            Message::DeleteWithheld(deletion) => {
                self.engine.complete_delete(&deletion.target.uid, Outcome::Superseded, String::new(), now);
            }
            Message::StatusWritten(target, outcome) => self.engine.complete_status_write(&target, outcome),
            Message::PoliciesListed(listed) => self.engine.confirm_policies(listed, now),
            Message::ClockRead => {}
        }
    }

    fn begin_term(&mut self) {
        self.engine.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let clock = self.read_clock(writer, now);
        loop {
            let (actions, next) = self.engine.step(clock, &|namespace| writer.can_start(Rank::Decision, namespace));
            let may_have_more = actions.iter().any(|action| matches!(action, Action::Delete(_)));
            actions.into_iter().for_each(|action| self.execute(action, writer));
            if !may_have_more {
                return next.into_iter().chain(self.recheck_clock_at).min();
            }
        }
    }

    fn end_term(&mut self) {
        self.metrics.publish(&BTreeMap::new());
    }

    fn is_ready(&self) -> bool {
        self.engine.is_loaded()
    }
}
