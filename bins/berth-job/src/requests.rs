//! Carries out one request.

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_core::write::Outcome;
use berth_job_rules::{Companion, Member, Request, Step, Trouble};
use berth_runtime::{Api, ApiError};
use serde_json::Value;

pub(crate) async fn carry_out(api: &Api, request: Request) -> (Outcome, Option<Trouble>) {
    let result = match request {
        Request::Write(write) => return (api.write(write).await.unwrap_or_else(|error| error.outcome()), None),
        Request::Create { kind, namespace, object } => match api.create(kind, &namespace, &object).await {
            Ok(()) => Ok(()),
            Err(error) => return (error.outcome(), Some(Trouble::of_creation(kind, &error.to_string()))),
        },
        Request::Provide { trial_pods, companions } => provide_all(api, &trial_pods, &companions).await,
        Request::Withdraw(companions) => withdraw(api, &companions).await,
        Request::Sweep(key) => return (sweep(api, &key).await.unwrap_or_else(|error| error.outcome()), None),
    };
    result.map_or_else(|trouble| (Outcome::Refused, Some(trouble)), |()| (Outcome::Stored, None))
}

async fn provide_all(api: &Api, trial_pods: &[Value], companions: &[Companion]) -> Result<(), Trouble> {
    for pod in trial_pods {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        if let Some(error) = api.dry_run_create(POD, namespace, pod).await.err().filter(ApiError::is_invalid) {
            return Err(Trouble::of_creation(POD, &error.to_string()));
        }
    }
    for companion in companions {
        let failed = |error: ApiError| companion.trouble(&error.to_string());
        let found: Option<Value> = api.get(companion.kind, &companion.key).await.map_err(failed)?;
        let object = match companion.provide(found.as_ref())? {
            Step::Nothing => continue,
            Step::Write(write) => {
                api.write(write).await.map_err(failed)?;
                continue;
            }
            Step::Create(object) => object,
            Step::CreateWithKeyPair(mut secret) => {
                let keys =
                    tokio::task::spawn_blocking(crate::keys::generate).await.unwrap_or_else(|error| Err(error.into()));
                keys.map_err(|error| companion.trouble(&format!("no key can be made: {error}")))?.add_to(&mut secret);
                secret
            }
        };
        api.create(companion.kind, &companion.key.namespace, &object).await.map_err(failed)?;
    }
    Ok(())
}

async fn withdraw(api: &Api, companions: &[Companion]) -> Result<(), Trouble> {
    for companion in companions {
        let failed = |error: ApiError| companion.trouble(&error.to_string());
        let found: Option<Value> = api.get(companion.kind, &companion.key).await.map_err(failed)?;
        if let Some(write) = companion.withdraw(found.as_ref()) {
            api.write(write).await.map_err(failed)?;
        }
    }
    Ok(())
}

async fn sweep(api: &Api, key: &Key) -> Result<Outcome, ApiError> {
    const MOST_ATTEMPTS: u32 = 5;
    for _ in 0..MOST_ATTEMPTS {
        let Some(write) = api.get::<Pod>(POD, key).await?.and_then(Member::release_stray) else { break };
        match api.write(write).await {
            Err(error) if error.outcome() == Outcome::Superseded => {}
            result => return result,
        }
    }
    Ok(Outcome::Unchanged)
}
