//! The AdmissionReview and ConversionReview requests that the API server sends to a webhook.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Name;

/// The most JSON values in one reviewed object. Values are limited as well as bytes, because parsed JSON can take a
/// hundred times the memory of its text.
pub(crate) const MAX_VALUES: usize = 200_000;
/// How many values one JSON object counts as, for the memory that a map takes.
pub(crate) const WEIGHT_OF_A_MAP: usize = 10;

/// The JSON text of a reviewed object, which has been checked to be small enough to parse.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Reviewed(Box<RawValue>);

impl Reviewed {
    pub fn text(&self) -> &str {
        self.0.get()
    }
}

impl TryFrom<Box<RawValue>> for Reviewed {
    type Error = String;

    fn try_from(object: Box<RawValue>) -> Result<Self, String> {
        // Punctuation inside strings counts too, escaped or not, since an annotation may hold JSON that is parsed in
        // turn.
        let text = object.get();
        let maps = text.matches('{').count() + text.matches(r"\u").count();
        match maps * WEIGHT_OF_A_MAP + text.matches([',', '[']).count() {
            _ if !text.contains(r#""kind""#) => Err("an object in the review has no kind".into()),
            ..=MAX_VALUES => Ok(Self(object)),
            _ => Err(format!("an object in the review has more than {MAX_VALUES} values")),
        }
    }
}

/// An AdmissionReview or a ConversionReview.
#[derive(Debug, Deserialize)]
pub struct Review<Request> {
    pub request: Request,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: String,
    pub kind: GroupVersionKind,
    #[serde(default)]
    pub namespace: Name,
    pub user_info: UserInfo,
    /// Whether the object will not be stored, whatever the answer.
    #[serde(default)]
    pub dry_run: bool,
    /// The new object, which is absent for a deletion.
    pub object: Option<Reviewed>,
    /// The stored object, which is absent for a creation.
    pub old_object: Option<Reviewed>,
}

#[derive(Debug, Deserialize)]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub struct ConversionRequest {
    pub uid: String,
    #[serde(rename = "desiredAPIVersion")]
    pub desired_api_version: String,
    pub objects: Vec<Reviewed>,
}
