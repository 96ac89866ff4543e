//! Sends the requests of a hand-over's steps, and prints each step that changes something.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_api::meta::{Key, Kind, KindInfo, MetadataOnly, Revision};
use berth_core::write::{Change, Outcome, Propagation};
use berth_runtime::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{HandOver, HandOverOptions, Mode};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CONFLICTS: usize = 10;
const ACCESS_REVIEW: Kind =
    &KindInfo::cluster_scoped("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");

/// An object as it was listed.
pub(super) struct ClusterObject {
    pub kind: Kind,
    pub key: Key,
    pub object: Value,
}

fn revision(object: &Value) -> Result<Revision> {
    Ok(MetadataOnly::deserialize(object)?.metadata.revision())
}

impl HandOver {
    pub(crate) fn new(client: Client, options: HandOverOptions) -> Self {
        Self { client, mode: if options.dry_run { Mode::DryRun } else { Mode::Real }, timeout: options.timeout }
    }

    /// A copy of this run that only checks its steps. A dry run needs none, and gives `None`.
    pub(super) fn preflight(&self) -> Option<Self> {
        (self.mode == Mode::Real).then(|| Self { client: self.client.clone(), mode: Mode::Preflight, ..*self })
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.mode == Mode::DryRun
    }

    pub(super) fn is_preflight(&self) -> bool {
        self.mode == Mode::Preflight
    }

    async fn require_permission(&self, verb: &str, kind: Kind, key: &Key) -> Result<()> {
        let attributes = json!({
            "verb": verb, "group": kind.group(), "resource": kind.plural, "namespace": key.namespace, "name": key.name,
        });
        let review =
            self.client.dry_run_create(ACCESS_REVIEW, "", &json!({"spec": {"resourceAttributes": attributes}})).await?;
        ensure!(review["status"]["allowed"] == true, "you may not {verb} {}", kind.plural);
        Ok(())
    }

    pub(super) async fn find(&self, kind: Kind, labels: &str) -> Result<Vec<ClusterObject>> {
        let objects = self.client.list(kind, labels).await.with_context(|| format!("cannot list {}", kind.plural))?;
        objects.into_iter().map(|object| Ok(ClusterObject { kind, key: revision(&object)?.key, object })).collect()
    }

    pub(super) async fn edit_all(
        &self,
        all: impl IntoIterator<Item = &ClusterObject>,
        action: &str,
        patch: impl Fn(&Value) -> Result<Option<Value>>,
    ) -> Result<()> {
        for found in all {
            self.edit(found.kind, &found.key, action, &patch).await?;
        }
        Ok(())
    }

    /// Patches one object, and reads it again after a conflict. `patch` gives a merge patch, or `None` if none is
    /// needed.
    pub(super) async fn edit(
        &self,
        kind: Kind,
        key: &Key,
        action: &str,
        patch: impl Fn(&Value) -> Result<Option<Value>>,
    ) -> Result<()> {
        self.change(kind, key, action, |object| Ok(patch(object)?.map(Change::Merge))).await
    }

    pub(super) async fn delete(&self, kind: Kind, key: &Key) -> Result<()> {
        self.change(kind, key, "delete", |_| Ok(Some(Change::Delete(Propagation::Background)))).await
    }

    async fn change(
        &self,
        kind: Kind,
        key: &Key,
        action: &str,
        decide: impl Fn(&Value) -> Result<Option<Change>>,
    ) -> Result<()> {
        let step = format!("{action} {} {key}", kind.name);
        let attempts = async {
            for _ in 0..MAX_CONFLICTS {
                let Some(object) = self.client.get(kind, key).await? else { return Ok(()) };
                let Some(change) = decide(&object)? else { return Ok(()) };
                if self.is_preflight() {
                    let verb = if matches!(change, Change::Delete(_)) { "delete" } else { "patch" };
                    return self.require_permission(verb, kind, key).await;
                }
                if !self.is_dry_run() {
                    match self.client.write(kind, revision(&object)?, change).await {
                        Err(error) if error.outcome() == Outcome::Superseded => continue,
                        result => result?,
                    }
                }
                self.print_step(&step);
                return Ok(());
            }
            bail!("something else keeps changing it")
        };
        attempts.await.with_context(|| format!("cannot {step}"))
    }

    /// Creates a cluster-scoped object, unless it exists.
    pub(super) async fn create(&self, kind: Kind, object: &Value) -> Result<()> {
        let key = revision(object)?.key;
        let step = format!("create {} {key}", kind.name);
        if self.client.get::<Value>(kind, &key).await?.is_none() {
            if self.is_preflight() {
                return self.require_permission("create", kind, &key).await.with_context(|| format!("cannot {step}"));
            }
            if !self.is_dry_run() {
                self.client.create(kind, "", object).await.with_context(|| format!("cannot {step}"))?;
            }
            self.print_step(&step);
        }
        Ok(())
    }

    fn print_step(&self, step: &str) {
        crate::screen::print_line(&format!("{} {step}", if self.is_dry_run() { "would" } else { "done:" }));
    }

    pub(super) async fn wait_until_all(
        &self,
        all: &[ClusterObject],
        state: &str,
        holds: fn(&Value) -> bool,
    ) -> Result<()> {
        for ClusterObject { kind, key, .. } in all.iter().filter(|_| self.mode == Mode::Real) {
            let probe = async || Ok(self.client.get(kind, key).await?.as_ref().is_none_or(holds).then_some(()));
            self.wait_for(&format!("{} {key} to {state}", kind.name), probe).await?;
        }
        Ok(())
    }

    /// Polls `probe` until it gives a value or `--timeout` passes. Errors are retried too, and the last is reported.
    pub(super) async fn wait_for<T>(&self, what: &str, probe: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        loop {
            let result = probe().await;
            if let Ok(Some(found)) = result {
                return Ok(found);
            }
            if started.elapsed() >= self.timeout {
                let gave_up = format!("gave up waiting for {what}; run this command again to resume");
                return result.and_then(|_| bail!("--timeout has passed")).context(gave_up);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
