//! Label and node selectors.

use berth_api::meta::{LabelSelector, Labels, Requirement};

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    selects_by(selector, |key| labels.get(key).map(String::as_str))
}

/// Like [`selects`], for labels that are looked up through a function.
pub fn selects_by<'a>(selector: &LabelSelector, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| is_met(requirement, label(&requirement.key)))
}

/// Parses a selector in kubectl's syntax, such as `app=a,tier!=b,zone in (x,y),gpu,!spot`.
pub fn parse(text: &str) -> Result<LabelSelector, String> {
    let mut depth = 0_i32;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let terms = text.split(is_separator).filter(|_| !text.trim().is_empty());
    let read = |term: &str| {
        requirement(term.trim())
            .ok_or_else(|| format!("{:?} is not a label requirement such as app=a or tier in (b,c)", term.trim()))
    };
    Ok(LabelSelector { match_expressions: terms.map(read).collect::<Result<_, _>>()?, ..LabelSelector::default() })
}

fn requirement(term: &str) -> Option<Requirement> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    let named = term.strip_prefix('!').map_or(term, str::trim_start);
    let (key, test) = named.split_at(named.find(|character| !is_plain(character)).unwrap_or(named.len()));
    let listed = |word| test.trim_start().strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')');
    let single = |sign| test.trim_start().strip_prefix(sign);
    let (operator, values) = match (term.starts_with('!'), test) {
        (true, "") => ("DoesNotExist", None),
        (true, _) => return None,
        (false, "") => ("Exists", None),
        _ if let Some(values) = single("!=").or(listed("notin")) => ("NotIn", Some(values)),
        _ => ("In", Some(single("==").or(single("=")).or(listed("in"))?)),
    };
    let values: Vec<String> = values.iter().flat_map(|all| all.split(',')).map(|value| value.trim().into()).collect();
    (!key.is_empty() && values.iter().all(|value| value.chars().all(is_plain))).then(|| Requirement {
        key: key.into(),
        operator: operator.into(),
        values,
    })
}

/// Refuses a selector that Kubernetes would refuse, so that a typo does not silently select nothing.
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

/// Refuses label keys and values that Kubernetes would refuse.
pub fn validate_labels(labels: &Labels) -> Result<(), String> {
    for (key, value) in labels {
        validate_key(key)?;
        if !value.is_empty() && !is_label_name(value) {
            return Err(format!("{value:?} is not a valid value for {key}"));
        }
    }
    Ok(())
}

/// Refuses a label key that is not a qualified name.
pub fn validate_key(key: &str) -> Result<(), String> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    if is_valid { Ok(()) } else { Err(format!("{key:?} is not a valid key")) }
}

/// Whether a text is a DNS label, as RFC 1123 defines it.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_lowercase_word(text)
}

/// Whether a text is a DNS subdomain, which the names of most objects must be.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lowercase_word)
}

fn is_lowercase_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Whether `text` starts and ends with a plain byte, and has only those and `punctuation` between.
fn is_word(text: &str, is_plain: fn(&u8) -> bool, punctuation: &[u8]) -> bool {
    let bytes = text.as_bytes();
    [bytes.first(), bytes.last()].into_iter().all(|end| end.is_some_and(is_plain))
        && bytes.iter().all(|byte| is_plain(byte) || punctuation.contains(byte))
}

/// Whether the labels satisfy one requirement. An unknown operator is never satisfied.
pub fn satisfies(labels: &Labels, requirement: &Requirement) -> bool {
    is_met(requirement, labels.get(&requirement.key).map(String::as_str))
}

/// Whether the value of the label that a requirement names satisfies it.
pub fn is_met(requirement: &Requirement, value: Option<&str>) -> bool {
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
    fn selectors_as_kubectl_takes_them() {
        let labels = Labels::from([("zone".into(), "a".into()), ("x.io/cores".into(), "16".into())]);
        for text in ["", "zone=a", "zone == a, x.io/cores", "zone!=b,!rack", "zone in (b, a),rack notin(1,2)"] {
            assert!(selects(&parse(text).unwrap(), &labels), "{text}");
        }
        for text in ["zone=", "zone=a,rack", "!zone", "zone notin (b,a)"] {
            assert!(!selects(&parse(text).unwrap(), &labels), "{text}");
        }
        for text in ["=a", "zone=a,", "zone in a", "zone in (a", "!zone=a", "zone=a b", "zone=(a,b)"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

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
