//! The two types of value that Kubernetes adds to CEL for devices: quantities and semantic versions.

use std::any::Any;
use std::cmp::Ordering;

use berth_core::quantity::Quantity;
use cel::ExecutionError;
use cel::common::types::{DYN_TYPE, Kind, Type};
use cel::common::value::{StaticVal, Val};
use semver::Version;

/// The longest text that is read as a quantity or a version. It is more than an attribute can hold.
const MOST_BYTES: usize = 128;

pub(super) static QUANTITY_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");
pub(super) static VERSION_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Semver");

#[derive(Clone, Debug)]
pub(super) enum Scalar {
    Quantity(Quantity),
    Version(Version),
}

impl Scalar {
    pub(super) fn quantity(text: &str) -> Result<Self, ExecutionError> {
        let parsed = Some(text).filter(|text| text.len() <= MOST_BYTES).and_then(|text| text.parse().ok());
        parsed.map(Self::Quantity).ok_or_else(|| ExecutionError::function_error("quantity", "it is not a quantity"))
    }

    pub(super) fn version(text: &str) -> Result<Self, ExecutionError> {
        let parsed = Some(text).filter(|text| text.len() <= MOST_BYTES).and_then(|text| Version::parse(text).ok());
        parsed.map(Self::Version).ok_or_else(|| ExecutionError::function_error("semver", "it is not a version"))
    }

    /// Like [`Self::version`], but it allows a leading `v`, leading zeros, and no minor or patch number.
    pub(super) fn loose_version(text: &str) -> Result<Self, ExecutionError> {
        let without_zeros = |part: &str| match part.trim_start_matches('0') {
            rest if rest.len() < part.len() && !rest.starts_with(|it: char| it.is_ascii_digit()) => format!("0{rest}"),
            rest => rest.to_owned(),
        };
        let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(without_zeros).collect();
        if !parts.concat().contains(['+', '-']) {
            parts.resize(3, "0".into());
        }
        Self::version(&parts.join("."))
    }

    /// `None` for a quantity and a version.
    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Quantity(own), Self::Quantity(other)) => Some(own.cmp(other)),
            (Self::Version(own), Self::Version(other)) => Some(own.cmp_precedence(other)),
            _ => None,
        }
    }
}

impl Val for Scalar {
    fn get_type(&self) -> &Type {
        match self {
            Self::Quantity(_) => &QUANTITY_TYPE,
            Self::Version(_) => &VERSION_TYPE,
        }
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().and_then(|other| self.compare(other)) == Some(Ordering::Equal)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Scalar {}
