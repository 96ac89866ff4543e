//! Sends the engine's requests to the API server.

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_core::write::Outcome;
use berth_job_rules::{AuxiliaryObject, CreationError, EnsureStep, PodRecord, Request};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

pub(crate) async fn carry_out(api: &Api, request: Request) -> (Outcome, Option<CreationError>) {
    let result = match request {
        Request::Write(write) => return (api.write(write).await.unwrap_or_else(|error| error.outcome()), None),
        Request::Create { kind, namespace, object } => match api.create(kind, &namespace, &object).await {
            Ok(()) => Ok(()),
            Err(error) => return (error.outcome(), Some(CreationError::of_creation(kind, &error.to_string()))),
        },
        Request::EnsureAuxiliaryObjects { dry_run_pods, auxiliary_objects } => {
            ensure_auxiliary_objects(api, &dry_run_pods, &auxiliary_objects).await
        }
        Request::DeleteAuxiliaryObjects(auxiliary_objects) => delete_auxiliary_objects(api, &auxiliary_objects).await,
        Request::ReleaseUnwatchedPod(key) => {
            return (release_unwatched_pod(api, &key).await.unwrap_or_else(|error| error.outcome()), None);
        }
    };
    result.map_or_else(|creation_error| (Outcome::Refused, Some(creation_error)), |()| (Outcome::Stored, None))
}

async fn ensure_auxiliary_objects(
    api: &Api,
    dry_run_pods: &[Value],
    auxiliary_objects: &[AuxiliaryObject],
) -> Result<(), CreationError> {
    for pod in dry_run_pods {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        if let Some(error) = api.dry_run_create(POD, namespace, pod).await.err().filter(ApiError::is_invalid) {
            return Err(CreationError::of_creation(POD, &error.to_string()));
        }
    }
    for auxiliary_object in auxiliary_objects {
        let failed = |error: ApiError| auxiliary_object.error(&error.to_string());
        let existing: Option<Value> = api.get(auxiliary_object.kind, &auxiliary_object.key).await.map_err(failed)?;
        let object = match auxiliary_object.ensure(existing.as_ref())? {
            EnsureStep::Nothing => continue,
            EnsureStep::Write(write) => {
                api.write(write).await.map_err(failed)?;
                continue;
            }
            EnsureStep::Create(object) => object,
            EnsureStep::CreateWithKeyPair(mut secret) => {
                let keys =
                    tokio::task::spawn_blocking(crate::keys::generate).await.unwrap_or_else(|error| Err(error.into()));
                keys.map_err(|error| auxiliary_object.error(&format!("an SSH key pair cannot be generated: {error}")))?
                    .add_to(&mut secret);
                secret
            }
        };
        api.create(auxiliary_object.kind, &auxiliary_object.key.namespace, &object).await.map_err(failed)?;
    }
    Ok(())
}

async fn delete_auxiliary_objects(api: &Api, auxiliary_objects: &[AuxiliaryObject]) -> Result<(), CreationError> {
    for auxiliary_object in auxiliary_objects {
        let failed = |error: ApiError| auxiliary_object.error(&error.to_string());
        let existing: Option<Value> = api.get(auxiliary_object.kind, &auxiliary_object.key).await.map_err(failed)?;
        if let Some(write) = auxiliary_object.deletion(existing.as_ref()) {
            api.write(write).await.map_err(failed)?;
        }
    }
    Ok(())
}

/// Removes berth's finalizer from a pod that has left the watch, and tries again after a conflict.
async fn release_unwatched_pod(api: &Api, key: &Key) -> Result<Outcome, ApiError> {
    const MAX_ATTEMPTS: u32 = 5;
    for _ in 0..MAX_ATTEMPTS {
        let Some(write) = api.get::<Pod>(POD, key).await?.and_then(PodRecord::release_if_unwatched) else { break };
        match api.write(write).await {
            Err(error) if error.outcome() == Outcome::Superseded => {}
            result => return result,
        }
    }
    Ok(Outcome::Unchanged)
}
