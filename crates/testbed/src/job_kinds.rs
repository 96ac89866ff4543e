//! The registry of job kinds, as the chart reads it.

use berth_integrations::JobKind;
use berth_integrations::registry::JOB_KINDS;
use serde_json::json;

/// A Helm template that gives the kinds as a JSON list. The chart's RBAC and webhook rules range over it.
pub(crate) fn chart_template() -> String {
    let row = |JobKind { kind, suspend_field, locks_template, .. }: &JobKind| {
        let row = json!({
            "group": kind.group(),
            "version": kind.version(),
            "resource": kind.plural,
            "suspendField": suspend_field.steps().collect::<Vec<_>>(),
            "locksTemplate": locks_template,
        });
        format!("  {row}")
    };
    let rows = JOB_KINDS.iter().map(row).collect::<Vec<_>>().join(",\n");
    let notice = "{{/* Written by `cargo xtask codegen` from the registry of job kinds. Do not edit. */}}";
    format!("{notice}\n{{{{- define \"berth.jobKinds\" -}}}}\n[\n{rows}\n]\n{{{{- end -}}}}\n")
}
