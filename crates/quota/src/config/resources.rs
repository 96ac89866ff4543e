//! The section `resources` of the Configuration file.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::pod::ResourceList;
use berth_core::quantity::Quantity;
use berth_workload::resource_rules::{ResourceRules, Transformation};
use berth_workload::resources::PODS;
use serde::Deserialize;

use super::device_class_mappings;
use super::error::ConfigError;
use super::section::Section;
use crate::settings::Settings;

#[derive(PartialEq, Deserialize)]
enum QuotaCheckStrategy {
    BlockUndeclared,
    IgnoreUndeclared,
}

/// An entry of `transformations`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TransformationEntry {
    input: Name,
    strategy: Option<String>,
    outputs: Option<ResourceList>,
    multiply_by: Option<Name>,
}

pub(super) fn read(section: &mut Section, settings: &mut Settings) -> Result<(), ConfigError> {
    let rules = ResourceRules {
        excluded_prefixes: section.take("excludeResourcePrefixes")?.unwrap_or_default(),
        transformations: transformations(section)?,
        ignores_undeclared: section.take("quotaCheckStrategy")? == Some(QuotaCheckStrategy::IgnoreUndeclared),
        device_class_mappings: device_class_mappings::read(section)?,
    };
    if rules.ignores_undeclared && !rules.excluded_prefixes.is_empty() {
        return Err(
            section.invalid("quotaCheckStrategy", "IgnoreUndeclared cannot be used with excludeResourcePrefixes")
        );
    }
    settings.admission.resources = Arc::new(rules);
    settings.jobs.resources = settings.admission.resources.clone();
    Ok(())
}

fn transformations(section: &mut Section) -> Result<BTreeMap<Name, Transformation>, ConfigError> {
    let entries: Vec<TransformationEntry> = section.take("transformations")?.unwrap_or_default();
    let mut by_input = BTreeMap::new();
    for (index, TransformationEntry { input, strategy, outputs, multiply_by }) in entries.into_iter().enumerate() {
        let invalid =
            |field: &str, problem: &str| section.invalid(&format!("transformations[{index}].{field}"), problem);
        let replaces_input = match strategy.as_deref().unwrap_or_default() {
            "" | "Retain" => false,
            "Replace" => true,
            _ => return Err(invalid("strategy", "must be Retain or Replace")),
        };
        let output = |(name, text): (Name, _)| match Quantity::try_from(&text) {
            _ if name == PODS => Err(invalid("outputs", "the resource pods counts pods, and cannot be an output")),
            Ok(each) => Ok((name, each)),
            Err(error) => Err(invalid(&format!("outputs.{name}"), &error.to_string())),
        };
        let outputs = outputs.into_iter().flatten().map(output).collect::<Result<_, _>>()?;
        if by_input.insert(input.clone(), Transformation { replaces_input, outputs, multiply_by }).is_some() {
            return Err(invalid("input", &format!("{input} is the input of an earlier transformation")));
        }
    }
    Ok(by_input)
}
