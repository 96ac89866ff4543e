//! Label and node selectors.

use berth_api::meta::{LabelSelector, Labels, Requirement};

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selects_by(selector, |key| labels.get(key).map(String::as_str))
}

/// For labels that are kept in another form.
pub fn selects_by<'a>(selector: &LabelSelector, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| is_met(requirement, label(&requirement.key)))
}

/// Refuses what Kubernetes would, so that a typo does not quietly select nothing.
pub fn validate(selector: &LabelSelector) -> Result<(), String> {
    for Requirement { key, operator, values } in &selector.match_expressions {
        match (operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => return Err(format!("{operator} on {key:?} needs values")),
            ("Exists" | "DoesNotExist", false) => return Err(format!("{operator} on {key:?} takes no values")),
            _ => return Err(format!("{operator:?} is not In, NotIn, Exists or DoesNotExist")),
        }
    }
    Ok(())
}

/// An operator that Kubernetes does not have is satisfied by nothing.
pub fn satisfies(labels: &Labels, requirement: &Requirement) -> bool {
    is_met(requirement, labels.get(&requirement.key).map(String::as_str))
}

fn is_met(requirement: &Requirement, value: Option<&str>) -> bool {
    let listed = value.is_some_and(|value| requirement.values.iter().any(|it| it == value));
    let compared = || Some(value?.parse::<i64>().ok()?.cmp(&requirement.values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => compared().is_some_and(|order| order.is_gt()),
        "Lt" => compared().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators() {
        let labels = Labels::from([("zone".into(), "a".into()), ("cores".into(), "16".into())]);
        for (key, operator, value, expected) in [
            ("zone", "In", "a", true),
            ("zone", "In", "b", false),
            ("zone", "NotIn", "a", false),
            ("rack", "NotIn", "a", true),
            ("zone", "Exists", "", true),
            ("zone", "DoesNotExist", "", false),
            ("cores", "Gt", "8", true),
            ("cores", "Lt", "16", false),
            ("zone", "Gt", "8", false),
            ("zone", "Like", "a", false),
        ] {
            let requirement = Requirement { key: key.into(), operator: operator.into(), values: vec![value.into()] };
            assert_eq!(satisfies(&labels, &requirement), expected, "{requirement:?}");
        }
    }
}
