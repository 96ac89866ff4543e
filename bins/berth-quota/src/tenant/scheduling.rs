//! The copy of the records on which tenants' questions about admission are worked out.

use std::time::{Duration, Instant};

use berth_api::meta::Key;
use berth_quota_rules::ClusterCopy;
use berth_quota_rules::tenant::TenantView;
use berth_runtime::{Mailbox, StatusError};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::off_thread::off_thread;
use crate::message::Message;

/// How long a copy serves all callers, at least.
const SHORTEST_USE: Duration = Duration::from_secs(1);
/// A copy serves for this many times as long as the main loop took to make it, which bounds what admission loses.
const USE_PER_COPYING: u32 = 20;
/// The most that this comes to, since the main loop may only have been busy.
const LONGEST_USE: Duration = Duration::from_secs(10);
/// How long a question waits for the watches to be complete, and how often it looks.
const LIST_PATIENCE: Duration = Duration::from_secs(3);
const LIST_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Scheduling {
    mailbox: Mailbox<Message>,
    /// The view of the last copy, and until when it serves.
    current: Option<(Box<TenantView>, Instant)>,
}

impl Scheduling {
    pub(super) fn new(mailbox: Mailbox<Message>) -> Self {
        Self { mailbox, current: None }
    }

    /// Asks a view that is recent. If it lacks the Workload `about`, which may be new, the question waits for the next.
    pub(super) async fn ask<T: Send + 'static>(
        &mut self,
        about: Option<&Key>,
        question: impl FnOnce(&mut TenantView) -> T + Send + 'static,
    ) -> Result<T, StatusError> {
        if let Some((view, until)) = &self.current
            && about.is_some_and(|workload| !view.has_workload(workload))
            && *until < Instant::now() + SHORTEST_USE
        {
            tokio::time::sleep_until((*until).into()).await;
        }
        let (mut view, until) = match self.current.take_if(|(_, until)| Instant::now() < *until) {
            Some(current) => current,
            None => {
                self.drop_copy().await;
                let (copy, took) = self.copy().await?;
                let view = off_thread(move || Box::new(TenantView::new(*copy, Timestamp::now()))).await?;
                (view, Instant::now() + (took * USE_PER_COPYING).clamp(SHORTEST_USE, LONGEST_USE))
            }
        };
        let (answer, view) = off_thread(move || (question(&mut view), view)).await?;
        self.current = Some((view, until));
        Ok(answer)
    }

    /// A copy from the main loop, and how long that took to make it.
    async fn copy(&mut self) -> Result<(Box<ClusterCopy>, Duration), StatusError> {
        let deadline = Instant::now() + LIST_PATIENCE;
        while Instant::now() < deadline {
            let (asked_at, (reply, copy)) = (Instant::now(), oneshot::channel());
            self.mailbox.send(Message::CopyWanted(reply)).await;
            if let Ok(copy) = copy.await {
                return Ok((copy, asked_at.elapsed()));
            }
            tokio::time::sleep(LIST_CHECK_INTERVAL).await;
        }
        Err(StatusError::too_many("this replica has yet to list all Workloads, queues and nodes"))
    }

    pub(super) async fn drop_copy(&mut self) {
        if let Some(current) = self.current.take() {
            let _ = off_thread(move || drop(current)).await;
        }
    }

    pub(super) async fn stop_watches(&mut self) {
        self.mailbox.send(Message::TenantsGone).await;
    }
}
