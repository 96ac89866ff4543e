//! The flags with which a controller runs, as its Deployment shows them.

use serde_json::Value;

use crate::json::items;

/// Every value of a flag, from the first container's arguments or else its `BERTH_*` variable. A flag without a value
/// gives `true`.
pub fn flag_values<'a>(deployment: &'a Value, flag: &str) -> Vec<&'a str> {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    let words: Vec<_> = words.filter_map(Value::as_str).collect();
    let given = words.iter().enumerate().filter_map(|(index, word)| {
        match word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)? {
            "" => Some(words.get(index + 1).filter(|next| !next.starts_with('-')).map_or("true", |next| next)),
            rest => rest.strip_prefix('='),
        }
    });
    let variable = format!("BERTH_{}", flag.replace('-', "_").to_uppercase());
    let set = items(&container["env"]).iter().find(|it| it["name"] == variable).and_then(|it| it["value"].as_str());
    let given: Vec<_> = given.collect();
    let values = if given.is_empty() { Vec::from_iter(set) } else { given };
    values.into_iter().flat_map(|value| value.split(',')).collect()
}
