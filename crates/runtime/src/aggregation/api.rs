//! What a program supplies in order to serve an aggregated API.

use berth_api::meta::{Key, Kind, Scope};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::Method;
use percent_encoding::percent_decode_str;

use super::status::StatusError;

/// An API group that answers questions, and stores nothing.
pub struct ApiGroup {
    pub name: &'static str,
    /// The versions, the preferred one first.
    pub versions: &'static [&'static str],
    pub endpoints: &'static [Endpoint],
    /// The end of the name of the chart's ClusterRole that owns its APIServices, such as `visibility`. Each group has its
    /// own, so that a rollback to a release without the group withdraws it.
    pub owner: &'static str,
}

/// One thing that can be asked of a group.
pub struct Endpoint {
    /// The kind whose name and scope the resource has.
    pub resource: Kind,
    pub subresource: Option<&'static str>,
    pub verb: Verb,
    /// The kind of its answers.
    pub kind: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    /// A question that has a body, as a SubjectAccessReview does.
    Create,
}

/// A request for one endpoint. That for [`Verb::Create`] has no name.
pub struct ResourceRequest {
    pub version: &'static str,
    pub endpoint: &'static Endpoint,
    pub key: Key,
    pub query: String,
    pub body: Bytes,
}

/// The handler of an aggregated API's requests.
pub trait AggregatedApi: Send + Sync + 'static {
    fn group(&self) -> &'static ApiGroup;

    /// Answers an authorized request with JSON.
    fn answer(&self, request: ResourceRequest) -> BoxFuture<'_, Result<String, StatusError>>;
}

impl Verb {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create => "create",
        }
    }

    pub(super) fn method(self) -> Method {
        match self {
            Self::Get => Method::GET,
            Self::Create => Method::POST,
        }
    }
}

impl Endpoint {
    /// Its name in discovery and in RBAC, such as `localqueues/pendingworkloads`.
    pub(super) fn name(&self) -> String {
        [self.resource.plural].into_iter().chain(self.subresource).collect::<Vec<_>>().join("/")
    }
}

impl ApiGroup {
    /// The request that a URL makes, if it names an endpoint. It has no body yet.
    pub(super) fn resource_request(&self, url: &http::Uri) -> Option<ResourceRequest> {
        let segments =
            url.path().strip_prefix("/apis/")?.split('/').map(|it| percent_decode_str(it).decode_utf8().ok());
        let segments = segments.collect::<Option<Vec<_>>>()?;
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, namespace, rest) = match segments[..] {
            _ if segments.contains(&"") => return None,
            [group, version, "namespaces", namespace, ref rest @ ..] => (group, version, namespace, rest),
            [group, version, ref rest @ ..] => (group, version, "", rest),
            _ => return None,
        };
        let (verb, plural, name, subresource) = match *rest {
            [plural] => (Verb::Create, plural, "", None),
            [plural, name] => (Verb::Get, plural, name, None),
            [plural, name, subresource] => (Verb::Get, plural, name, Some(subresource)),
            _ => return None,
        };
        let is_named = |it: &&Endpoint| {
            (it.verb, it.resource.plural, it.subresource) == (verb, plural, subresource)
                && (it.resource.scope == Scope::Cluster) == namespace.is_empty()
        };
        let request = ResourceRequest {
            version: self.versions.iter().copied().find(|it| *it == version)?,
            endpoint: self.endpoints.iter().find(is_named)?,
            key: Key::new(namespace, name),
            query: url.query().unwrap_or_default().to_owned(),
            body: Bytes::new(),
        };
        (group == self.name).then_some(request)
    }
}
