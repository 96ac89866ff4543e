//! The tenant API, which tells those who may read one namespace about their own work. It only takes questions in:
//! [`answerer`] works them out, away from the main loop.

mod answerer;
mod lists;
mod off_thread;
mod scheduling;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use berth_api::Name;
use berth_api::meta::Kind;
use berth_api::tenant::{ADMISSION_PLAN, GROUP, NAMESPACE_REPORT, VERSION, WORKLOAD_EXPLANATION};
use berth_quota_rules::TenantConfiguration;
use berth_runtime::{AggregatedApi, ApiGroup, Endpoint, ResourceRequest, Setup, StatusError, Verb};
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use self::answerer::{Answerer, Question};
use self::off_thread::unanswered;
use crate::message::Message;

/// How many requests of one namespace may be under way, so that none can crowd the others out.
const MAX_REQUESTS_PER_NAMESPACE: usize = 6;

const fn endpoint(resource: Kind, verb: Verb) -> Endpoint {
    Endpoint { resource, subresource: None, verb, kind: resource.name }
}

const API_GROUP: ApiGroup = ApiGroup {
    name: GROUP,
    versions: &[VERSION],
    endpoints: &[
        endpoint(NAMESPACE_REPORT, Verb::Get),
        endpoint(WORKLOAD_EXPLANATION, Verb::Get),
        endpoint(ADMISSION_PLAN, Verb::Create),
    ],
    owner: "tenant",
};

pub(crate) struct TenantApi {
    questions: mpsc::Sender<Question>,
    /// The answerer, until the first question starts it.
    unstarted: Mutex<Option<Answerer>>,
    /// The turn of each namespace that has requests under way. Each request holds a reference to it.
    turns: Mutex<HashMap<Name, Arc<tokio::sync::Mutex<()>>>>,
}

impl TenantApi {
    pub(crate) fn new(setup: &Setup<Message>, configuration: TenantConfiguration) -> Self {
        let (questions, received) = mpsc::channel(1);
        let unstarted = Mutex::new(Some(Answerer::new(setup, configuration, received)));
        Self { questions, unstarted, turns: Mutex::default() }
    }

    fn turn_of(&self, namespace: &Name) -> Result<Arc<tokio::sync::Mutex<()>>, StatusError> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = turns.entry(namespace.clone()).or_default();
        match Arc::strong_count(turn) > MAX_REQUESTS_PER_NAMESPACE {
            true => Err(StatusError::too_many("too many requests of this namespace are under way")),
            false => Ok(turn.clone()),
        }
    }

    /// Puts a question in line. A namespace has one there at a time, so namespaces take turns.
    async fn ask(&self, request: ResourceRequest) -> Result<String, StatusError> {
        if let Some(answerer) = self.unstarted.lock().unwrap_or_else(PoisonError::into_inner).take() {
            tokio::spawn(answerer.run());
        }
        let turn = self.turn_of(&request.key.namespace)?;
        let _held = turn.lock().await;
        let (reply, answer) = oneshot::channel();
        self.questions.send(Question { request, reply }).await.map_err(|_| unanswered())?;
        answer.await.map_err(|_| unanswered())?
    }
}

impl AggregatedApi for TenantApi {
    fn group(&self) -> &'static ApiGroup {
        &API_GROUP
    }

    fn answer(&self, request: ResourceRequest) -> BoxFuture<'_, Result<String, StatusError>> {
        Box::pin(self.ask(request))
    }
}
