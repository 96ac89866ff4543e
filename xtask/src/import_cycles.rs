//! Checks that the modules of a crate do not import each other in a circle.
//!
//! At each level of the module tree the siblings must have an order, each with all that lies below it. Their parent's own
//! file counts as one more sibling. A re-export is an import too, so an item is imported from where it is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::{Result, workspace};

/// The crates that are checked.
const CHECKED: &[&str] = &[
    "bins/berth-quota",
    "crates/admission",
    "crates/devices",
    "crates/integrations",
    "crates/job",
    "crates/ledger",
    "crates/provisioning",
    "crates/quota",
    "crates/topology",
    "crates/workload",
];

/// A module's path from its crate's root.
type Module = Vec<String>;

pub(crate) fn check() -> Result {
    let mut found = Vec::new();
    for name in CHECKED {
        let mut sources = BTreeMap::new();
        read_sources(&workspace().join(name).join("src"), &[], &mut sources)?;
        found.extend(find_cycle(&sources).map(|cycle| format!("modules of {name} import each other: {cycle}")));
    }
    if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
}

fn read_sources(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) -> Result {
    for entry in std::fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let module =
            if ["lib", "main", "mod"].contains(&&*name) { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            read_sources(&path, &module, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, std::fs::read_to_string(&path)?);
        }
    }
    Ok(())
}

/// One circle, as in `a -> b -> a`.
fn find_cycle(sources: &BTreeMap<Module, String>) -> Option<String> {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, source) in sources {
        for target in paths(source).iter().filter_map(|path| resolve(path, module, sources)).filter(|it| it != module) {
            let shared = module.iter().zip(&target).take_while(|(one, other)| one == other).count();
            let sibling = |module: &[String]| match module.get(..=shared) {
                Some(child) => child.join("::"),
                None => [module, &["self".into()]].concat().join("::"),
            };
            imports.entry(sibling(module)).or_default().insert(sibling(&target));
        }
    }
    // Once every module that imports nothing has been dropped, over and over, each one left leads into a circle.
    while let Some(leaf) =
        imports.iter().find(|(_, to)| !to.iter().any(|it| imports.contains_key(it))).map(|it| it.0.clone())
    {
        imports.remove(&leaf);
    }
    let mut walk = vec![imports.keys().next()?.as_str()];
    loop {
        let next = imports.get(*walk.last()?)?.iter().find(|it| imports.contains_key(*it))?;
        if let Some(start) = walk.iter().position(|seen| seen == next) {
            return Some(format!("{} -> {next}", walk[start..].join(" -> ")));
        }
        walk.push(next);
    }
}

/// Every path that a file's code names, with the groups of `use` declarations spread out. Unit tests are left out.
fn paths(source: &str) -> Vec<Vec<String>> {
    let lines = source.lines().take_while(|line| *line != "#[cfg(test)]");
    let code = lines.map(|line| line.split("//").next().unwrap_or_default()).collect::<Vec<_>>().join(" ");
    // The path of a visibility imports nothing.
    let code = code.replace("pub(in crate::", "pub(in ");
    let (mut found, mut groups) = (Vec::new(), Vec::<String>::new());
    for piece in code.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let path = format!("{}{word}", groups.last().map_or("", String::as_str));
        if piece.ends_with("::{") {
            groups.push(path);
            continue;
        }
        if !word.is_empty() && path.contains("::") {
            found.push(path.split("::").map(String::from).collect());
        }
        if piece.ends_with('}') {
            groups.pop();
        }
    }
    found
}

/// The module of this crate that a path leads into, if any.
fn resolve(path: &[String], from: &Module, sources: &BTreeMap<Module, String>) -> Option<Module> {
    let mut module = from.clone();
    for (position, step) in path.iter().enumerate() {
        match step.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if sources.contains_key(&[&module[..], std::slice::from_ref(step)].concat()) => module.push(step.clone()),
            _ if position == 0 => return None,
            _ => break,
        }
    }
    Some(module)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle(files: &[(&str, &str)]) -> Option<String> {
        let module = |path: &str| path.split('/').filter(|step| !step.is_empty()).map(String::from).collect();
        find_cycle(&files.iter().map(|(path, source)| (module(path), source.to_string())).collect())
    }

    #[test]
    fn a_circle_is_found_however_its_imports_are_written() {
        let with =
            |b| cycle(&[("", "mod a; pub use a::A;"), ("a", "use crate::b::B;"), ("b", b), ("b/c", ""), ("d", "")]);
        assert_eq!(with("use crate::d::D; use std::{a::A};\n// crate::a::A\n#[cfg(test)]\nuse crate::a::A;"), None);
        assert_eq!(with("pub(in crate::a) struct B;"), None);
        for import in ["use crate::a::A;", "use super::{d::{D, E}, a::A};", "fn f() { crate::a::g() }"] {
            assert_eq!(with(import).as_deref(), Some("a -> b -> a"), "{import}");
        }
        assert_eq!(with("use crate::A;").as_deref(), Some("a -> b -> self -> a"));
    }

    #[test]
    fn a_module_counts_with_all_below_it_and_its_own_file_counts_as_a_child() {
        let nested = [("a", ""), ("a/x", "use crate::b::B;"), ("a/y", ""), ("b", "use crate::a::y::Y;")];
        assert_eq!(cycle(&nested).as_deref(), Some("a -> b -> a"));
        let mutual = [("a", "fn f() { x::g() }"), ("a/x", "use super::A;")];
        assert_eq!(cycle(&mutual).as_deref(), Some("a::self -> a::x -> a::self"));
    }
}
