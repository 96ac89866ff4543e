//! The Commands that wait for each Job, oldest first.

use std::collections::HashMap;

use berth_api::meta::{Key, Revision};
use berth_api::volcano::{COMMAND, Command, VOLCANO_JOB};
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Outcome, Propagation};
use jiff::Timestamp;

use super::action::RequestPurpose;
use super::sender::RequestSender;

#[derive(Default)]
pub(super) struct CommandStore {
    /// The key is the namespace and name of the target Job.
    by_job: HashMap<Key, Vec<CommandEntry>>,
}

struct CommandEntry {
    command: Command,
    deletion: PendingWrite,
}

impl CommandStore {
    /// Stores a Command that targets a Volcano Job, and returns that Job's key. Any other Command is ignored.
    pub(super) fn insert(&mut self, command: Command) -> Option<Key> {
        if (&*command.target.api_version, &*command.target.kind) != (VOLCANO_JOB.api_version, VOLCANO_JOB.name) {
            return None;
        }
        let job = Key::new(&command.metadata.namespace, &command.target.name);
        let entries = self.by_job.entry(job.clone()).or_default();
        entries.push(CommandEntry { command, deletion: PendingWrite::default() });
        // Two Commands are often created within one second, so the resourceVersion breaks ties.
        entries.sort_by_key(|CommandEntry { command: Command { metadata, .. }, .. }| {
            let created_at = metadata.creation_timestamp.as_ref().and_then(|time| time.get());
            (created_at, metadata.resource_version.parse::<u128>().ok())
        });
        Some(job)
    }

    /// Forgets a Command, and returns the key of the Job that it targeted.
    pub(super) fn remove(&mut self, key: &Key) -> Option<Key> {
        let (job, entries) = self.by_job.iter_mut().find(|(job, entries)| {
            job.namespace == key.namespace && entries.iter().any(|entry| entry.command.metadata.key() == *key)
        })?;
        entries.retain(|entry| entry.command.metadata.name != key.name);
        let job = job.clone();
        if entries.is_empty() {
            self.by_job.remove(&job);
        }
        Some(job)
    }

    /// The oldest Command for a Job, unless the one that was executed last still exists.
    ///
    /// The Job stores the UID of only that one. If another's finalizer keeps it, it must hold the rest back, or it
    /// would be executed again.
    pub(super) fn next(&self, job: &Revision, executed_uid: &str) -> Option<&Command> {
        let commands = self.by_job.get(&job.key)?.iter().map(|entry| &entry.command);
        let mut commands = commands.filter(|command| targets(command, job));
        if commands.clone().any(|command| *command.metadata.uid == *executed_uid) { None } else { commands.next() }
    }

    /// Deletes those of a Job's Commands that `is_done` selects.
    pub(super) fn delete(&mut self, job: &Revision, is_done: impl Fn(&Command) -> bool, sender: &mut RequestSender) {
        for CommandEntry { command, deletion } in self.by_job.get_mut(&job.key).into_iter().flatten() {
            if targets(command, job)
                && is_done(command)
                && !command.metadata.is_deleting()
                && sender.try_begin(deletion)
            {
                let change = Change::Delete(Propagation::Background);
                sender.write(COMMAND, &command.metadata.revision(), change, RequestPurpose::Command);
            }
        }
    }

    pub(super) fn complete_deletion(&mut self, job: &Key, target: &Revision, outcome: Outcome, now: Timestamp) {
        let mut entries = self.by_job.get_mut(job).into_iter().flatten();
        if let Some(entry) = entries.find(|entry| entry.command.metadata.revision() == *target) {
            entry.deletion.complete(outcome, now);
        }
    }

    pub(super) fn forget_requests(&mut self) {
        self.by_job.values_mut().flatten().for_each(|entry| entry.deletion = PendingWrite::default());
    }
}

/// Whether a Command is for this Job, and not for an earlier one of the same name.
fn targets(command: &Command, job: &Revision) -> bool {
    command.target.uid.is_empty() || *command.target.uid == *job.uid
}
