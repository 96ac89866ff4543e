//! A pod that is being built, which plugins edit.

use berth_core::json::{append, object};
use serde_json::{Value, json};

use crate::job_spec::Task;

pub(crate) struct PodDraft<'a> {
    pub metadata: Value,
    pub spec: Value,
    pub task: &'a Task,
    pub index: u32,
}

/// The containers that an edit applies to.
#[derive(Clone, Copy)]
pub(crate) enum Containers {
    Regular,
    WithInit,
}

impl PodDraft<'_> {
    pub(crate) fn containers(&mut self, which: Containers) -> impl Iterator<Item = &mut Value> {
        let is_selected = move |field: &str| {
            field == "containers" || (field == "initContainers" && matches!(which, Containers::WithInit))
        };
        let lists = object(&mut self.spec, &[]).iter_mut().filter(move |(field, _)| is_selected(field));
        lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
    }

    pub(crate) fn add_env(&mut self, which: Containers, variables: &[(&str, String)]) {
        let variables = variables.iter().map(|(name, value)| json!({"name": name, "value": value}));
        self.containers(which).for_each(|container| append(container, "env", variables.clone()));
    }

    pub(crate) fn add_mount(&mut self, which: Containers, mount: &Value) {
        self.containers(which).for_each(|container| append(container, "volumeMounts", [mount.clone()]));
    }

    /// Sets an annotation of the pod, unless it already has a value.
    pub(crate) fn set_default_annotation(&mut self, key: &str, value: &str) {
        if self.metadata["annotations"][key].as_str().is_none_or(str::is_empty) {
            object(&mut self.metadata, &["annotations"]).insert(key.into(), json!(value));
        }
    }

    /// Sets a field of the pod's spec, unless it already has a value.
    pub(crate) fn set_default(&mut self, field: &str, value: &str) {
        if self.spec[field].as_str().is_none_or(str::is_empty) {
            object(&mut self.spec, &[]).insert(field.into(), json!(value));
        }
    }
}
