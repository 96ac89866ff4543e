//! Runs the check controller for ProvisioningRequests. Only a leader has its watches, and only while there is an
//! AdmissionCheck for it. Admission never waits for them.

use berth_api::autoscaling::PROVISIONING_REQUEST;
use berth_api::kueue::{ADMISSION_CHECK, RESOURCE_FLAVOR, WORKLOAD, Workload};
use berth_api::meta::Kind;
use berth_api::{Name, Verbatim};
use berth_core::action::ActionResult;
use berth_core::view::View;
use berth_core::write::{Outcome, Rank};
use berth_provisioning::{Availability, Provisioner, Task, TaskResult, WATCHED_KINDS, WatchedChange, WorkloadView};
use berth_quota_rules::{Admitter, Engine, Input};
use berth_runtime::{Api, ApiError, Setup, Source, Update, WatchHandle, Watches, Writer};
use berth_workload::action::{Action, Subject};
use jiff::Timestamp;

use crate::message::{Message, ProvisioningNews};

/// The watch of one of the [`WATCHED_KINDS`].
struct KindWatch {
    kind: Kind,
    view: View,
    _handle: WatchHandle,
}

/// Connects a [`Provisioner`] to its watches and the writer.
pub(crate) struct ProvisioningController {
    provisioner: Provisioner,
    watches: Watches<Message>,
    /// The watches that run, if any.
    running: Vec<KindWatch>,
    /// How often they have been started. The messages of earlier runs may still arrive.
    run_number: u64,
    /// The tasks that have ended since the controller last acted.
    ended: Vec<(Subject, TaskResult)>,
}

impl ProvisioningController {
    pub(crate) fn new(setup: &Setup<Message>) -> Self {
        let (provisioner, running, ended) = Default::default();
        Self { provisioner, watches: setup.advisory_watches(), running, run_number: 0, ended }
    }

    /// Takes note of an input that is on its way to the engine.
    pub(crate) fn note(&mut self, input: &Input) {
        let provisioner = &mut self.provisioner;
        match input {
            Input::Check(check) => provisioner.store_check(check),
            Input::Removed(ADMISSION_CHECK, key) => provisioner.remove_check(key),
            Input::Unreadable(ADMISSION_CHECK, object) => provisioner.remove_check(&object.metadata.key()),
            Input::Workload(record) => provisioner.note_workload(&record.revision.key),
            Input::Removed(WORKLOAD, key) => provisioner.note_workload(key),
            Input::Flavor(_) | Input::Removed(RESOURCE_FLAVOR, _) => provisioner.note_flavor(),
            _ => {}
        }
    }

    pub(crate) fn receive(&mut self, run_number: u64, news: ProvisioningNews) {
        if run_number != self.run_number || self.running.is_empty() {
            return;
        }
        match news {
            ProvisioningNews::Seen(change) => self.provisioner.receive(change),
            ProvisioningNews::View(kind, view) => {
                self.running.iter_mut().filter(|watch| watch.kind == kind).for_each(|watch| watch.view = view);
            }
            ProvisioningNews::Ended(subject, result) => self.ended.push((subject, result)),
        }
    }

    /// Submits every task that the writer has room for. The engine's watches must be complete. Returns when to act again.
    pub(crate) fn act(&mut self, engine: &Admitter, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        if !self.provisioner.is_needed() {
            if !self.running.is_empty() {
                self.stop();
            }
            return None;
        }
        if self.running.is_empty() {
            tracing::info!(
                "an AdmissionCheck makes ProvisioningRequests; watching those, their configs and PodTemplates"
            );
            self.run_number += 1;
            self.running = WATCHED_KINDS.into_iter().map(|kind| self.watch(kind)).collect();
        }
        self.provisioner.set_availability(self.availability());
        let view = WorkloadView { workloads: engine.workloads(), flavor: &|name: &Name| engine.flavor(name) };
        for (subject, result) in self.ended.drain(..) {
            self.provisioner.complete(subject, result, view, now).into_iter().for_each(|it| writer.emit_event_once(it));
        }
        while let Some((subject, task)) =
            self.provisioner.next_task(view, now, &|namespace| writer.has_room(Rank::Decision, namespace))
        {
            let number = self.run_number;
            writer.submit_for(Rank::Decision, &subject.1.namespace.clone(), move |api| async move {
                let result = carry_out(&api, task).await;
                Message::Provisioning(number, Box::new(ProvisioningNews::Ended(subject, result)))
            });
        }
        self.provisioner.next_time()
    }

    pub(crate) fn stop(&mut self) {
        (self.running, self.ended) = Default::default();
        self.provisioner.stop();
    }

    /// `None` while a watch is listing.
    fn availability(&self) -> Option<Availability> {
        let kind_in = |view| self.running.iter().filter(move |watch| watch.view == view).map(|watch| watch.kind);
        if let Some(kind) = kind_in(View::Forbidden).next() {
            return Some(Availability::Forbidden(kind));
        }
        let are_served = kind_in(View::Absent).all(|kind| kind != PROVISIONING_REQUEST);
        let availability = if are_served { Availability::Available } else { Availability::RequestsNotServed };
        self.running.iter().all(|watch| watch.view.is_complete()).then_some(availability)
    }

    fn watch(&self, kind: Kind) -> KindWatch {
        let number = self.run_number;
        let tell = move |news| Message::Provisioning(number, Box::new(news));
        let handle = self.watches.start(
            Source::all(kind),
            move |object: Result<Verbatim, _>| WatchedChange::read(kind, &object.ok()?),
            move |update| match update {
                Update::Stored(change) => tell(ProvisioningNews::Seen(change)),
                Update::Removed(key, _) => tell(ProvisioningNews::Seen(WatchedChange::removal(kind, key))),
            },
            move |view| tell(ProvisioningNews::View(kind, view)),
        );
        KindWatch { kind, view: View::Listing, _handle: handle }
    }
}

async fn carry_out(api: &Api, task: Task) -> TaskResult {
    match task {
        Task::Read(key) => match api.get::<Workload>(WORKLOAD, &key).await {
            Ok(Some(workload)) => TaskResult::Read(Box::new(workload)),
            Ok(None) => TaskResult::Ended(Outcome::Superseded),
            Err(_) => TaskResult::Ended(Outcome::Refused),
        },
        Task::Create(kind, object, effects) => {
            let (namespace, name) = (&object["metadata"]["namespace"], object["metadata"]["name"].as_str());
            match api.create(kind, namespace.as_str().unwrap_or_default(), &object).await {
                Ok(()) => {
                    for decision in effects.decisions {
                        tracing::info!(kind = kind.name, namespace = namespace.as_str(), name, decision, "decided");
                        api.count(decision, kind);
                    }
                    effects.events.into_iter().for_each(|event| api.emit_event(event));
                    TaskResult::Ended(Outcome::Stored)
                }
                Err(error @ ApiError::Status { .. }) if error.outcome() == Outcome::Refused => {
                    TaskResult::CreationRefused(error.to_string())
                }
                Err(error) => TaskResult::Ended(error.outcome()),
            }
        }
        Task::Write(action) => {
            let Action { request, handle, effects } = *action;
            match berth_runtime::carry_out(api, request, &handle, &effects.decisions, effects.events).await {
                ActionResult::Wrote(outcome) => TaskResult::Ended(outcome),
                _ => TaskResult::Ended(Outcome::Refused),
            }
        }
    }
}
