//! The keys of `config.kueue.x-k8s.io/v1beta1` that mean something else than in v1beta2, or are not in it.

use berth_api::frameworks::POD;
use berth_api::meta::LabelSelector;
use berth_core::duration;
use berth_integrations::JobSettings;
use serde_json::{Map, Value};

use super::error::ConfigError;
use super::section::Section;

pub(super) const API_VERSION: &str = "config.kueue.x-k8s.io/v1beta1";

/// What a file of v1beta1 says that none of v1beta2 can.
#[derive(Default)]
pub(super) struct Remainder {
    /// Whether `waitForPodsReady` is off, as it is by default in this version.
    pub lacks_pods_ready: bool,
    /// The selectors of `integrations.podOptions`, for namespaces and for pods.
    pod_options: [Option<LabelSelector>; 2],
}

/// Rewrites a file of v1beta1 into one of v1beta2.
pub(super) fn convert(file: &mut Section) -> Result<Remainder, ConfigError> {
    let mut remainder = Remainder::default();
    // Kueue has stopped writing the status that this key sized.
    file.fields.remove("queueVisibility");
    keep_if_enabled(file, "fairSharing")?;
    match keep_if_enabled(file, "waitForPodsReady")? {
        Some(fields) => {
            for (key, default) in [("timeout", Value::from("5m")), ("blockAdmission", Value::from(true))] {
                if fields.get(key).is_none_or(Value::is_null) {
                    fields.insert(key.into(), default);
                }
            }
            if fields["timeout"].as_str().and_then(|text| duration::parse(text).ok()).is_some_and(|it| it.is_zero()) {
                return Err(file.invalid("waitForPodsReady.timeout", "must be more than 0"));
            }
        }
        None => remainder.lacks_pods_ready = true,
    }
    if let Some(Value::Object(fields)) = file.fields.get_mut("integrations") {
        let mut integrations = Section { path: "integrations.".into(), fields: std::mem::take(fields) };
        integrations.within("podOptions", |options| {
            remainder.pod_options = [options.selector("namespaceSelector")?, options.selector("podSelector")?];
            Ok(())
        })?;
        *fields = integrations.fields;
    }
    Ok(remainder)
}

/// Takes `enable` out of a block, and drops the block unless that is true. Returns the block if it stays.
fn keep_if_enabled<'a>(file: &'a mut Section, key: &str) -> Result<Option<&'a mut Map<String, Value>>, ConfigError> {
    let mut block = Section { path: format!("{key}."), fields: file.take(key)?.unwrap_or_default() };
    if block.take::<bool>("enable")? == Some(true) {
        file.fields.insert(key.into(), block.fields.into());
    }
    Ok(file.fields.get_mut(key).and_then(Value::as_object_mut))
}

impl Remainder {
    /// Refuses `podOptions` that spare pods which name no queue. Kueue v0.19 ignores the key, but older releases did not,
    /// and without it every pod of the managed namespaces would be gated.
    pub(super) fn check_pod_options(&self, jobs: &JobSettings) -> Result<(), ConfigError> {
        let [namespaces, pods] = &self.pod_options;
        let narrows =
            |selector: &Option<LabelSelector>| selector.as_ref().is_some_and(|it| *it != LabelSelector::default());
        let key = match (narrows(namespaces) && *namespaces != jobs.managed_namespaces, narrows(pods)) {
            (true, _) => "namespaceSelector",
            (_, true) => "podSelector",
            _ => return Ok(()),
        };
        if !(jobs.manages_unlabelled_jobs && jobs.queues(POD)) {
            return Ok(());
        }
        Err(ConfigError::Invalid {
            key: format!("integrations.podOptions.{key}"),
            problem:
                "it would be ignored, and manageJobsWithoutQueueName would then hold the pods that it leaves out. \
                      Remove it, and choose the namespaces with managedJobsNamespaceSelector"
                    .into(),
        })
    }
}
