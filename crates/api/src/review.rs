//! What the API server sends to a webhook.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Name;

/// An AdmissionReview or a ConversionReview.
#[derive(Debug, Deserialize)]
pub struct Review<Request> {
    pub request: Request,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: String,
    pub kind: GroupKind,
    #[serde(default)]
    pub namespace: Name,
    pub user_info: UserInfo,
    /// Absent from a deletion.
    pub object: Option<Box<RawValue>>,
    /// Absent from a creation.
    pub old_object: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
}

#[derive(Debug, Deserialize)]
pub struct ConversionRequest {
    pub uid: String,
    #[serde(rename = "desiredAPIVersion")]
    pub desired_api_version: String,
    pub objects: Vec<Value>,
}
