//! The task that answers tenants, one question at a time.

use std::time::{Duration, Instant};

use berth_api::meta::{Key, Kind};
use berth_api::tenant::{ADMISSION_PLAN, CLEAN_UP, GROUP, QUOTA, SUBMISSION, USAGE, WAITS, WORKLOAD_EXPLANATION};
use berth_quota_rules::TenantConfiguration;
use berth_quota_rules::tenant::PlanQuestion;
use berth_runtime::{ResourceRequest, Setup, StatusError};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::lists::Lists;
use super::off_thread::{off_thread, unanswered};
use super::scheduling::Scheduling;
use crate::message::Message;

/// How long after the last question the copies and the lists are dropped.
const KEEP_COPIES_FOR: Duration = Duration::from_secs(10);
/// How long after that a standby stops watching nodes. Listing them costs too much to do for each question.
const KEEP_WATCHES_FOR: Duration = Duration::from_secs(300);
/// How long one plan may take.
const LONGEST_PLAN: Duration = Duration::from_secs(5);

pub(super) struct Question {
    pub request: ResourceRequest,
    pub reply: oneshot::Sender<Result<String, StatusError>>,
}

pub(super) struct Answerer {
    questions: mpsc::Receiver<Question>,
    scheduling: Scheduling,
    lists: Lists,
}

impl Answerer {
    pub(super) fn new(
        setup: &Setup<Message>,
        configuration: TenantConfiguration,
        questions: mpsc::Receiver<Question>,
    ) -> Self {
        let (scheduling, lists) = (Scheduling::new(setup.mailbox()), Lists::new(setup.client(), configuration));
        Self { questions, scheduling, lists }
    }

    /// Each answer is followed by a pause as long as it took, so that no number of callers takes more than half a core.
    pub(super) async fn run(mut self) {
        while let Some(Question { request, reply }) = self.next_question().await {
            if !reply.is_closed() {
                let started = Instant::now();
                // The caller may have gone meanwhile.
                let _ = reply.send(self.answer(request).await);
                tokio::time::sleep(started.elapsed().min(LONGEST_PLAN)).await;
            }
        }
    }

    /// Waits for a question, and lets go of all that is kept for tenants if none comes.
    async fn next_question(&mut self) -> Option<Question> {
        if let Ok(question) = timeout(KEEP_COPIES_FOR, self.questions.recv()).await {
            return question;
        }
        self.lists.clear();
        self.scheduling.drop_copy().await;
        if let Ok(question) = timeout(KEEP_WATCHES_FOR, self.questions.recv()).await {
            return question;
        }
        self.scheduling.stop_watches().await;
        self.questions.recv().await
    }

    async fn answer(&mut self, request: ResourceRequest) -> Result<String, StatusError> {
        let ResourceRequest { endpoint, key, body, .. } = request;
        let (kind, own, namespace) = (endpoint.resource, key.clone(), key.namespace.clone());
        let not_found = |why: &str| {
            let message = format!("{}.{GROUP} {:?} {why}", kind.name.to_lowercase(), key.name);
            StatusError::not_found(GROUP, kind.plural, &key.name, message)
        };
        match (kind, &*key.name) {
            (WORKLOAD_EXPLANATION, _) => {
                let explanation = self.scheduling.ask(Some(&key), move |view| view.explain(&own)).await?;
                object(kind, &key, explanation.ok_or_else(|| not_found("not found: no such Workload waits"))?).await
            }
            (ADMISSION_PLAN, _) => {
                let question =
                    off_thread(move || PlanQuestion::parse(&body)).await?.map_err(StatusError::bad_request)?;
                let plan = self.scheduling.ask(None, move |view| {
                    let deadline = Instant::now() + LONGEST_PLAN;
                    view.plan(&namespace, question, || Instant::now() > deadline)
                });
                object(kind, &key, plan.await?.map_err(StatusError::bad_request)?).await
            }
            (_, WAITS) => {
                object(kind, &key, self.scheduling.ask(None, move |view| view.waits(&namespace)).await?).await
            }
            (_, QUOTA) => {
                object(kind, &key, self.scheduling.ask(None, move |view| view.quota(&namespace)).await?).await
            }
            (_, USAGE) => object(kind, &key, self.lists.usage(namespace).await?).await,
            (_, CLEAN_UP) => object(kind, &key, self.lists.clean_up(&namespace).await?).await,
            (_, SUBMISSION) => object(kind, &key, self.lists.submission(&namespace).await?).await,
            _ => Err(not_found("not found: the reports are waits, quota, usage, clean-up and submission")),
        }
    }
}

/// The text of an answer, as an object of its kind.
async fn object(kind: Kind, key: &Key, fields: impl Serialize + Send + 'static) -> Result<String, StatusError> {
    #[derive(Serialize)]
    struct Object<T> {
        #[serde(flatten)]
        head: Value,
        #[serde(flatten)]
        fields: T,
    }
    let metadata = json!({"name": key.name, "namespace": key.namespace});
    let head = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
    off_thread(move || serde_json::to_string(&Object { head, fields })).await?.map_err(|_| unanswered())
}
