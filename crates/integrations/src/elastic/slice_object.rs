//! The writes that make a Workload a slice, and that lower its counts.

use std::sync::Arc;

use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::action::{ActionResult, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::json::items;
use berth_core::write::{Change, Outcome, Write};
use berth_workload::action::{Action, Effects, Step};
use berth_workload::slice::{ELASTIC_ANNOTATION, REPLACEMENT_ANNOTATION, SLICE_NAME_ANNOTATION};
use serde_json::{Value, json};

/// The slice that a new one is to replace.
#[derive(Clone, Debug)]
pub(crate) struct Predecessor {
    pub workload: Key,
    pub chain: Arc<str>,
}

/// Marks a new Workload as a slice. Without a predecessor it begins a chain.
pub(crate) fn mark_as_slice(workload: &mut Value, predecessor: Option<&Predecessor>) {
    let chain = predecessor.map_or_else(|| workload["metadata"]["name"].clone(), |old| json!(old.chain));
    let annotations = &mut workload["metadata"]["annotations"];
    annotations[ELASTIC_ANNOTATION] = json!("true");
    annotations[SLICE_NAME_ANNOTATION] = chain;
    if let Some(Predecessor { workload, .. }) = predecessor {
        annotations[REPLACEMENT_ANNOTATION] = json!(format!("{}/{}", workload.namespace, workload.name));
    }
}

/// The step that gives the pod sets of a slice these counts, in order.
pub(crate) fn set_counts(slice: &Revision, counts: Vec<u32>, effects: Effects) -> Step {
    let handle = WriteHandle { kind: WORKLOAD, target: slice.clone(), is_creation: false };
    let request = Request::Deferred(Box::new(CountsWrite { slice: slice.clone(), counts }));
    Step::Act(Box::new(Action { request, handle, effects }))
}

/// A change of counts. A merge patch replaces the whole list of pod sets, so their templates must be read first.
#[derive(Debug)]
struct CountsWrite {
    slice: Revision,
    counts: Vec<u32>,
}

impl DeferredWrite for CountsWrite {
    fn reads(&self) -> Vec<(Kind, Key)> {
        vec![(WORKLOAD, self.slice.key.clone())]
    }

    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared {
        let stored = objects.iter().flatten().find(|it| it["metadata"]["resourceVersion"] == *self.slice.version);
        let Some(stored) = stored else { return Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded)) };
        let mut pod_sets = items(&stored["spec"]["podSets"]).to_vec();
        for (set, count) in pod_sets.iter_mut().filter_map(Value::as_object_mut).zip(&self.counts) {
            set.insert("count".into(), json!(count));
        }
        let change = Change::Merge(json!({"spec": {"podSets": pod_sets}}));
        Prepared::Write(Write { kind: WORKLOAD, target: self.slice, change })
    }
}
