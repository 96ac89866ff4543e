//! Gets the warnings about a submitted job from the main loop, which has the queues on leaders and standbys alike.

use std::time::Duration;

use berth_api::meta::MetadataOnly;
use berth_integrations::Submission;
use berth_quota_rules::SubmissionWarning;
use berth_runtime::{Client, Mailbox, Source};
use tokio::sync::oneshot;

use crate::message::Message;

/// How long a request waits for its warnings. A busy main loop must not keep a job from being stored.
const PATIENCE: Duration = Duration::from_secs(1);

/// The warnings about a submission. There are none if they cannot be had in time.
pub(super) async fn about(submission: Submission, mailbox: &Mailbox<Message>, client: &Client) -> Vec<String> {
    let mut texts = Vec::new();
    let gather = async {
        let (reply, answer) = oneshot::channel();
        mailbox.send(Message::Submitted(Box::new(submission), reply)).await;
        for SubmissionWarning { text, missing } in answer.await.unwrap_or_default() {
            if let Some((kind, key)) = missing {
                let source = Source { namespace: key.namespace, ..Source::named(kind, &key.name) };
                if client.list_with::<MetadataOnly>(&source, |_| {}).await.is_ok_and(|found| !found.is_empty()) {
                    continue;
                }
            }
            texts.push(text);
        }
    };
    let _ = tokio::time::timeout(PATIENCE, gather).await;
    texts
}
