//! The patch that timestamps and removes one binding's tasks, with its retries after conflicts.

use berth_api::karmada::Binding;
use berth_api::meta::{Kind, Revision};
use berth_core::write::{Outcome, Write};
use berth_eviction_rules::{Edit, EditedTask, Evictions, PatchResult, Settings};
use berth_runtime::{Api, ApiError};
use jiff::Timestamp;

use crate::metrics::Counters;

/// How often a patch is retried after conflicts before other bindings get a turn. The watch then brings the binding
/// back with no delay.
const MAX_ATTEMPTS: u32 = 8;

pub(crate) struct Patch {
    pub kind: Kind,
    pub target: Revision,
    pub evictions: Evictions,
    pub settings: Settings,
    pub counters: Counters,
}

impl Patch {
    pub(crate) async fn send(mut self, api: Api) -> PatchResult {
        let mut released = Vec::new();
        let (outcome, server_message) = match self.attempt(&api, &mut released).await {
            Ok(outcome) => (outcome, String::new()),
            Err(error) if error.outcome() == Outcome::Superseded => (Outcome::Refused, error.to_string()),
            Err(error) => (error.outcome(), error.to_string()),
        };
        PatchResult { id: (self.target.key, self.kind), outcome, released, server_message }
    }

    /// Sends the patch, and after a conflict reads and assesses the binding again. A conflict is an error only if the
    /// binding has not changed, as when a webhook returned it.
    async fn attempt(&mut self, api: &Api, released: &mut Vec<String>) -> Result<Outcome, ApiError> {
        for _ in 0..MAX_ATTEMPTS {
            let edit = self.evictions.assess(Timestamp::now()).edit(self.kind, &self.target);
            let Some(Edit { change, tasks, events }) = edit else { break };
            let result = api.write(Write { kind: self.kind, target: self.target.clone(), change }).await;
            if result.as_ref().err().is_none_or(|error| error.outcome() == Outcome::Unknown) {
                released.extend(tasks.iter().filter(|task| task.release.is_some()).map(|task| task.cluster.clone()));
            }
            let conflict = match result {
                Ok(outcome) => {
                    events.into_iter().for_each(|event| api.emit_event(event));
                    tasks.iter().for_each(|task| self.record(api, task));
                    return Ok(outcome);
                }
                Err(error) if error.outcome() == Outcome::Superseded => error,
                Err(error) => return Err(error),
            };
            let Some(fresh) = api.get::<Binding>(self.kind, &self.target.key).await? else { break };
            if std::mem::replace(&mut self.target, fresh.metadata.revision()) == self.target {
                return Err(conflict);
            }
            let Some(evictions) = Evictions::of(fresh, &self.settings) else { break };
            self.evictions = evictions;
        }
        Ok(Outcome::Superseded)
    }

    fn record(&self, api: &Api, task: &EditedTask) {
        let decision = if task.release.is_some() { "release" } else { "stamp" };
        let cause = task.release.map(crate::metrics::cause_name);
        tracing::info!(kind = self.kind.name, object = %self.target.key, cluster = task.cluster, cause, "{decision}");
        api.count(decision, self.kind);
        self.counters.count(self.kind, task);
    }
}
