//! The paths of fields in error messages, as in `spec.template.spec.containers[0].image`.

/// The path of `field` within the object at `path`, which is empty for the manifest itself.
pub(super) fn child_path(path: &str, field: &str) -> String {
    format!("{path}.{field}").trim_matches('.').into()
}

pub(super) fn unknown_field(path: &str) -> String {
    format!("{path}: there is no such field")
}
