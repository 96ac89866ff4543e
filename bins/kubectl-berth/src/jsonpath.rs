//! kubectl's JSONPath templates, for `-o jsonpath` and `--sort-by`. The paths in them are rewritten in the syntax of RFC
//! 9535, which a library evaluates.

use std::str::FromStr;

use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

use crate::screen;

/// The most brackets and parentheses in a path, and the most ranges that are open at once. The time and the stack that
/// parsing takes grow with them.
const MAX_DEPTH: usize = 6;

/// A path such as `.items[?(@.phase=="Queued")].name`.
#[derive(Clone, Debug)]
pub(crate) struct Path {
    query: JpQuery,
    /// Whether it begins with `$`, and so starts at the whole document even inside a range.
    is_absolute: bool,
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let relative = text.strip_prefix(['$', '@']).unwrap_or(text);
        let query = parse_json_path(&format!("${}", in_standard_syntax(relative)?));
        let query = query.map_err(|_| format!("{text:?} is not a path such as .items[*].name"))?;
        Ok(Self { query, is_absolute: text.starts_with('$') })
    }
}

impl Path {
    pub(crate) fn find<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        js_path_process(&self.query, value).into_iter().flatten().map(|found| found.val()).collect()
    }
}

/// Rewrites each `.field` as `['field']`, since kubectl allows more in a field's name, as in `.gpus.nvidia\.com/gpu`.
fn in_standard_syntax(path: &str) -> Result<String, String> {
    let (mut standard, mut characters, mut depth) = (String::new(), path.chars().peekable(), 0_usize);
    let (mut quote, mut previous) = (None, '$');
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', Some(_)) => match characters.next() {
                Some('.') => standard.push('.'),
                escaped => standard.extend(['\\'].into_iter().chain(escaped)),
            },
            (_, Some(open)) => {
                quote.take_if(|_| character == open);
                standard.push(character);
            }
            ('.', None) if !previous.is_ascii_digit() => {
                let is_descent = characters.next_if_eq(&'.').is_some();
                let mut name = String::new();
                while let Some(next) = characters.next_if(|it| !it.is_whitespace() && !".,[]()=!<>&|'\"".contains(*it))
                {
                    name.extend(if next == '\\' { characters.next() } else { Some(next) });
                }
                standard += if is_descent { ".." } else { "" };
                match &*name {
                    "" => {}
                    "*" => standard += "[*]",
                    _ => standard += &format!("['{name}']"),
                }
            }
            _ => {
                match character {
                    '\'' | '"' => quote = Some(character),
                    '[' | '(' => depth += 1,
                    ']' | ')' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                if depth > MAX_DEPTH {
                    return Err(format!("a path may be at most {MAX_DEPTH} brackets deep"));
                }
                standard.push(character);
            }
        }
        previous = character;
    }
    Ok(standard)
}

/// A template such as `{range .items[*]}{.name}{"\n"}{end}`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Values(Path),
    Range(Path, Template),
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        let (mut parts, mut open_ranges) = (Vec::new(), Vec::new());
        while let Some((text, after)) = rest.split_once('{') {
            parts.push(Part::Text(text.into()));
            let action;
            (action, rest) = split_action(after).ok_or("a { is not closed")?;
            let action = action.trim();
            let range = action.strip_prefix("range").filter(|path| path.starts_with([' ', '.', '$', '@']));
            if let Some(path) = range {
                open_ranges.push((path.trim_start().parse()?, std::mem::take(&mut parts)));
                if open_ranges.len() > MAX_DEPTH {
                    return Err(format!("at most {MAX_DEPTH} ranges may be inside each other"));
                }
            } else if action == "end" {
                let (path, outer) = open_ranges.pop().ok_or("{end} has no {range}")?;
                let body = Self(std::mem::replace(&mut parts, outer));
                parts.push(Part::Range(path, body));
            } else if action.starts_with(['"', '\'']) {
                parts.push(Part::Text(unquoted(action).ok_or_else(|| format!("{action} is not a quoted text"))?));
            } else if !action.is_empty() {
                parts.push(Part::Values(action.parse()?));
            }
        }
        parts.push(Part::Text(rest.into()));
        open_ranges.is_empty().then_some(Self(parts)).ok_or_else(|| "{range} has no {end}".into())
    }
}

/// Splits `text` at the first `}` that is not in quotes.
fn split_action(text: &str) -> Option<(&str, &str)> {
    let (mut characters, mut quote) = (text.char_indices(), None);
    while let Some((index, character)) = characters.next() {
        match (character, quote) {
            ('\\', _) => _ = characters.next(),
            ('}', None) => return Some((&text[..index], &text[index + 1..])),
            ('"' | '\'', None) => quote = Some(character),
            _ => _ = quote.take_if(|open| *open == character),
        }
    }
    None
}

fn unquoted(literal: &str) -> Option<String> {
    match literal.strip_prefix('\'') {
        Some(rest) => {
            let inner = rest.strip_suffix('\'')?.replace("\\'", "'").replace('"', "\\\"");
            serde_json::from_str(&format!("\"{inner}\"")).ok()
        }
        None => serde_json::from_str(literal).ok(),
    }
}

impl Template {
    /// The template's text for a document. A field that is null counts as absent, since the API server leaves such
    /// fields out of what kubectl sees.
    pub(crate) fn render(&self, mut document: Value) -> String {
        remove_nulls(&mut document);
        let mut text = String::new();
        self.append(&document, &document, &mut text);
        text
    }

    fn append(&self, document: &Value, current: &Value, text: &mut String) {
        let find = |path: &Path| path.find(if path.is_absolute { document } else { current });
        let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), screen::escape_line);
        for part in &self.0 {
            match part {
                Part::Text(literal) => *text += literal,
                Part::Values(path) => *text += &find(path).into_iter().map(shown).collect::<Vec<_>>().join(" "),
                Part::Range(path, body) => find(path).into_iter().for_each(|item| body.append(document, item, text)),
            }
        }
    }
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_print_what_kubectl_prints() {
        let document = json!({"kind": "List", "items": [
            {"name": "a", "phase": "Queued", "place": 2, "share": 0.5, "tags": ["x", "y"], "gpus": {"nvidia.com/gpu": "8"}},
            {"name": "b", "phase": "Active", "place": null, "share": 1.5, "tags": ["z"], "note": "1\u{1b}[2J\n"},
            {"name": "c.d}", "phase": "Queued", "place": 11, "v1": {"max-size": true}},
        ]});
        for (template, expected) in [
            ("{.items[*].name}", "a b c.d}"),
            ("kind is {.kind}, { $.items[0].name }!", "kind is List, a!"),
            (r#"{range .items[*]}{.name}{"\t"}{.place}{'\n'}{end}"#, "a\t2\nb\t\nc.d}\t11\n"),
            ("{range .items[:2]}{@.name}:{range .tags[*]}[{@}{$.kind}]{end} {end}", "a:[xList][yList] b:[zList] "),
            (r#"{.items[?(@.phase=="Queued")].name}"#, "a c.d}"),
            ("{.items[?(@.name == 'c.d}')].place}", "11"),
            ("{.items[?(@.phase!='Queued')].name}", "b"),
            ("{.items[?(@.place>2)].name} {.items[?(@.share<1.25)].name}", "c.d} a"),
            ("{.items[?(@.place)].place}", "2 11"),
            (r"{.items[0].gpus.nvidia\.com/gpu} {.items[0].gpus['nvidia\.com/gpu']}", "8 8"),
            (r#"{.items[?(@.gpus.nvidia\.com/gpu=="8")].name}"#, "a"),
            ("{.items[-1].v1.max-size} {.items[-1:].place} {.items[0]['name','phase']}", "true 11 a Queued"),
            ("{..tags[0]} {.items[0].gpus.*} {.items.*.phase}", "x z 8 Queued Active Queued"),
            ("{.items[0].tags} {.items[0].gpus}", r#"["x","y"] {"nvidia.com/gpu":"8"}"#),
            ("{.items[1].note}", r"1\u{1b}[2J\n"),
            (r#"{.missing}{"}"}"#, "}"),
        ] {
            let rendered = template.parse::<Template>().map(|template| template.render(document.clone()));
            assert_eq!(rendered.as_deref(), Ok(expected), "{template}");
        }
    }

    #[test]
    fn a_mistake_in_a_template_is_named() {
        for (template, words) in [
            ("{.items", "not closed"),
            ("{range .items[*]}{.name}", "has no {end}"),
            ("{end}", "has no {range}"),
            ("{.items[}", "is not a path"),
            ("{items}", "is not a path"),
            (r#"{"a" b}"#, "not a quoted text"),
            (&format!("{{.a[?{}]}}", "(".repeat(10_000)), "brackets deep"),
            (&"{range .a}".repeat(10_000), "inside each other"),
        ] {
            let error = template.parse::<Template>().unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
