//! What `why` says of a job whose label names a priority class that its Workload has not got.

use berth_api::kueue::WORKLOAD_PRIORITY_CLASS;
use berth_api::meta::Key;
use berth_integrations::PRIORITY_CLASS_LABEL;

use super::subject::Subject;
use crate::snapshot::Snapshot;

/// A message, with a sentence on the class that is being ignored, if one is.
pub(super) fn noted(message: String, subject: &Subject, snapshot: &Snapshot) -> String {
    let wanted = subject.root_owner.1.metadata.labels.get(PRIORITY_CLASS_LABEL).filter(|it| !it.is_empty());
    let Some((wanted, workload)) = wanted.zip(subject.workload()).filter(|_| !subject.progress.is_finished()) else {
        return message;
    };
    if workload.spec.priority_class_ref.as_ref().is_some_and(|class| class.name == wanted.as_str()) {
        return message;
    }
    let kind = WORKLOAD_PRIORITY_CLASS;
    let are_listed = snapshot.of(kind).next().is_some() && snapshot.failed_list(kind).is_none();
    let cause = match snapshot.get(kind, &Key::new("", wanted)) {
        Some(_) => "which its Workload has not taken on",
        None if are_listed => "which does not exist",
        None => "which its Workload has not taken on; check that it exists",
    };
    let (message, priority) = (message.trim_end_matches('.'), workload.spec.priority.unwrap_or(0));
    format!("{message}. It keeps priority {priority}: its label names {} {wanted}, {cause}", kind.name)
}
