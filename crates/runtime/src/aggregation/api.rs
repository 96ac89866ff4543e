//! What a program supplies in order to serve an aggregated API.

use berth_api::meta::{Key, Kind, Scope};
use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;

use super::status::StatusError;

/// An API group whose resources each have one subresource, which can only be read.
pub struct ApiGroup {
    pub name: &'static str,
    /// The versions, the preferred one first.
    pub versions: &'static [&'static str],
    /// The kinds whose names and scopes the resources have.
    pub resources: &'static [Kind],
    pub subresource: &'static str,
    /// The kind of every answer.
    pub kind: &'static str,
    /// What the chart calls its port, its webhook entry and its ClusterRole, such as `visibility`.
    pub short_name: &'static str,
}

/// A request for the subresource of one object.
pub struct SubresourceRequest {
    pub version: &'static str,
    pub resource: Kind,
    pub key: Key,
    pub query: String,
}

/// The handler of an aggregated API's requests.
pub trait AggregatedApi: Send + Sync + 'static {
    fn group(&self) -> &'static ApiGroup;

    /// Answers an authorized request with JSON.
    fn get(&self, request: SubresourceRequest) -> BoxFuture<'_, Result<String, StatusError>>;
}

impl ApiGroup {
    /// The request that a URL makes, if it names the subresource of an object.
    pub(super) fn subresource_request(&self, url: &http::Uri) -> Option<SubresourceRequest> {
        let segments =
            url.path().strip_prefix("/apis/")?.split('/').map(|it| percent_decode_str(it).decode_utf8().ok());
        let segments = segments.collect::<Option<Vec<_>>>()?;
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, namespace, plural, name, subresource) = match segments[..] {
            _ if segments.contains(&"") => return None,
            [group, version, plural, name, subresource] => (group, version, "", plural, name, subresource),
            [group, version, "namespaces", namespace, plural, name, subresource] => {
                (group, version, namespace, plural, name, subresource)
            }
            _ => return None,
        };
        let is_named = |kind: &Kind| kind.plural == plural && (kind.scope == Scope::Cluster) == namespace.is_empty();
        let request = SubresourceRequest {
            version: self.versions.iter().copied().find(|it| *it == version)?,
            resource: self.resources.iter().copied().find(is_named)?,
            key: Key::new(namespace, name),
            query: url.query().unwrap_or_default().to_owned(),
        };
        (group == self.name && subresource == self.subresource).then_some(request)
    }
}
