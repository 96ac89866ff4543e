//! Sends the engine's requests to the API server.

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_core::write::Outcome;
use berth_job_rules::{
    AuxiliaryObject, CreationError, EnsureStep, KeyPair, PodRecord, Request, SecretDryRun, SshSecret,
};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

pub(crate) async fn carry_out(api: &Api, request: Request) -> (Outcome, Option<CreationError>) {
    let result = match request {
        Request::Write(write) => return (api.write(write).await.unwrap_or_else(|error| error.outcome()), None),
        Request::Create { kind, namespace, object } => match api.create(kind, &namespace, &object).await {
            Ok(()) => Ok(()),
            Err(error) => return (error.outcome(), Some(CreationError::of_creation(kind, &error.to_string()))),
        },
        Request::EnsureAuxiliaryObjects { dry_run_pods, auxiliary_objects, ssh_secret } => {
            ensure_auxiliary_objects(api, &dry_run_pods, &auxiliary_objects, ssh_secret.as_deref()).await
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
    ssh_secret: Option<&SshSecret>,
) -> Result<(), CreationError> {
    for pod in dry_run_pods {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        if let Some(error) = api.dry_run_create(POD, namespace, pod).await.err().filter(ApiError::is_invalid) {
            return Err(CreationError::of_creation(POD, &error.to_string()));
        }
    }
    for auxiliary_object in auxiliary_objects {
        let step = auxiliary_object.ensure(read(api, auxiliary_object).await?.as_ref())?;
        take_step(api, auxiliary_object, step).await?;
    }
    match ssh_secret {
        Some(ssh_secret) => ensure_ssh_secret(api, ssh_secret).await,
        None => Ok(()),
    }
}

/// Creates the Secret if it is missing. Its ConfigMap is written first, as the record that the name was free.
async fn ensure_ssh_secret(api: &Api, ssh_secret: &SshSecret) -> Result<(), CreationError> {
    let config_map = read(api, &ssh_secret.config_map).await?;
    let config_map_step = ssh_secret.config_map.ensure(config_map.as_ref())?;
    let mut manifest = ssh_secret.manifest();
    let must_create = ssh_secret.needs_dry_run(config_map.as_ref())
        && ssh_secret.must_create(config_map.as_ref(), dry_run_secret(api, &ssh_secret.secret, &manifest).await?)?;
    if !must_create {
        return take_step(api, &ssh_secret.config_map, config_map_step).await;
    }
    key_pair(ssh_secret).await?.add_to(&mut manifest);
    take_step(api, &ssh_secret.config_map, config_map_step).await?;
    take_step(api, &ssh_secret.secret, EnsureStep::Create(manifest)).await
}

async fn dry_run_secret(api: &Api, secret: &AuxiliaryObject, manifest: &Value) -> Result<SecretDryRun, CreationError> {
    match api.dry_run_create(secret.kind, &secret.key.namespace, manifest).await {
        Ok(()) => Ok(SecretDryRun::Accepted),
        // The code 409 does not tell this from a conflict on a ResourceQuota.
        Err(ApiError::Status { message, .. }) if message.ends_with("already exists") => Ok(SecretDryRun::AlreadyExists),
        Err(error) if error.is_forbidden() => Ok(SecretDryRun::Forbidden(error.to_string())),
        Err(error) => Err(secret.error(&error.to_string())),
    }
}

async fn key_pair(ssh_secret: &SshSecret) -> Result<KeyPair, CreationError> {
    if let Some(keys) = &ssh_secret.given_keys {
        return Ok(keys.clone());
    }
    let keys = tokio::task::spawn_blocking(crate::keys::generate).await.unwrap_or_else(|error| Err(error.into()));
    keys.map_err(|error| ssh_secret.secret.error(&format!("an SSH key pair cannot be generated: {error}")))
}

async fn delete_auxiliary_objects(api: &Api, auxiliary_objects: &[AuxiliaryObject]) -> Result<(), CreationError> {
    for auxiliary_object in auxiliary_objects {
        if let Some(write) = auxiliary_object.deletion(read(api, auxiliary_object).await?.as_ref()) {
            take_step(api, auxiliary_object, EnsureStep::Write(write)).await?;
        }
    }
    Ok(())
}

async fn read(api: &Api, object: &AuxiliaryObject) -> Result<Option<Value>, CreationError> {
    api.get(object.kind, &object.key).await.map_err(|error| object.error(&error.to_string()))
}

async fn take_step(api: &Api, object: &AuxiliaryObject, step: EnsureStep) -> Result<(), CreationError> {
    let result = match step {
        EnsureStep::Nothing => Ok(()),
        EnsureStep::Write(write) => api.write(write).await.map(drop),
        EnsureStep::Create(manifest) => api.create(object.kind, &object.key.namespace, &manifest).await,
    };
    result.map_err(|error| object.error(&error.to_string()))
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
