//! Delegated authentication and authorization: the API server says who calls, and whether that user may.

use std::pin::pin;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use berth_api::Verbatim;
use berth_api::cluster::CONFIG_MAP;
use berth_api::meta::Labels;
use berth_api::review::UserInfo;
use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::front_proxy::FrontProxy;
use super::status::StatusError;
use crate::direct::{Client, WatchEvent};
use crate::logging::one_line;
use crate::rate_limiter::RateLimiter;
use crate::request::ApiError;
use crate::reviews::{self, Access};
use crate::watch::Source;

const CONFIG_MAP_NAME: &str = "extension-apiserver-authentication";
/// The group that Kubernetes allows everything without asking. The API server checks availability as a member.
const PRIVILEGED_GROUP: &str = "system:masters";
const TOKEN_REVIEWS_PER_SECOND: f64 = 10.0;
const TOKEN_REVIEW_BURST: u32 = 50;

pub(super) struct Delegation {
    client: Client,
    /// The front proxy, or why it is not known.
    front_proxy: RwLock<Result<Arc<FrontProxy>, String>>,
    /// The limit on TokenReviews, which any pod can cause. Requests through the API server need none.
    token_limit: RateLimiter,
}

impl Delegation {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            front_proxy: RwLock::new(Err("it has not been read yet".into())),
            token_limit: RateLimiter::new(TOKEN_REVIEWS_PER_SECOND, Some(TOKEN_REVIEW_BURST)),
        }
    }

    /// The front proxy. The error says why requests through the API server cannot be authenticated.
    pub(super) fn front_proxy(&self) -> Result<Arc<FrontProxy>, String> {
        (self.front_proxy.read().unwrap_or_else(PoisonError::into_inner).clone())
            .map_err(|why| format!("the ConfigMap kube-system/{CONFIG_MAP_NAME} cannot be used: {why}"))
    }

    /// Keeps the front proxy as its ConfigMap has it. While the watch fails, the last one that was read stays.
    pub(super) async fn follow_front_proxy(&self) {
        let source = Source { namespace: "kube-system".into(), ..Source::named(CONFIG_MAP, CONFIG_MAP_NAME) };
        let mut events = pin!(self.client.watch(&source));
        while let Some(event) = events.next().await {
            let read = match event {
                Ok(WatchEvent::All(all)) => front_proxy_in(all.first()),
                Ok(WatchEvent::Stored(config_map)) => front_proxy_in(Some(&*config_map)),
                Ok(WatchEvent::Removed(_)) => front_proxy_in(None),
                Err(_) if self.front_proxy().is_ok() => continue,
                Err(error) => Err(error.to_string()),
            };
            let mut known = self.front_proxy.write().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) = &read
                && known.as_ref().err() != Some(error)
            {
                tracing::warn!(error, "cannot use the ConfigMap kube-system/{CONFIG_MAP_NAME}");
            }
            *known = read;
        }
    }

    pub(super) async fn authenticate(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<UserInfo, StatusError> {
        let front_proxy = self.front_proxy();
        if let Some(user) = front_proxy.as_ref().ok().and_then(|it| it.user(chain, headers)) {
            return Ok(user);
        }
        let unauthorized = || StatusError::new(StatusCode::UNAUTHORIZED, "Unauthorized");
        match (reviews::bearer_token(headers), front_proxy) {
            (Some(_), _) if !self.token_limit.try_reserve(Instant::now()) => {
                Err(StatusError::too_many("too many tokens to review"))
            }
            (Some(token), _) => {
                reviews::user_of(&self.client.inner, token).await.map_err(|it| failed(&it))?.ok_or_else(unauthorized)
            }
            (None, Err(why)) if !chain.is_empty() => Err(StatusError::unavailable(why)),
            (None, _) => Err(unauthorized()),
        }
    }

    /// Succeeds if the user has this access. `what` is the access in words, for the refusal.
    pub(super) async fn authorize(&self, user: &UserInfo, access: Access<'_>, what: &str) -> Result<(), StatusError> {
        if user.groups.iter().any(|group| group == PRIVILEGED_GROUP)
            || reviews::is_allowed(&self.client.inner, user, access).await.map_err(|it| failed(&it))?
        {
            return Ok(());
        }
        Err(StatusError::new(StatusCode::FORBIDDEN, format!("forbidden: User {:?} cannot {what}", user.username)))
    }
}

fn front_proxy_in(config_map: Option<&Verbatim>) -> Result<Arc<FrontProxy>, String> {
    #[derive(Deserialize)]
    struct ConfigMap {
        #[serde(default)]
        data: Labels,
    }
    let ConfigMap { data } = config_map.ok_or("it does not exist")?.read().map_err(|object| object.error)?;
    FrontProxy::read(&data).map(Arc::new).map_err(|error| one_line(error.as_ref()))
}

fn failed(error: &ApiError) -> StatusError {
    tracing::warn!(%error, "cannot review a request for the aggregated API");
    StatusError::unavailable(format!("cannot review the request: {}", reviews::cause(error)))
}
