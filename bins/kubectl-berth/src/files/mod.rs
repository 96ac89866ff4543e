//! Reads manifests from YAML and JSON files, including saved output of `kubectl get`.

mod built_in;
mod check;
mod field_path;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::devices::DEVICE_KINDS;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::conversion::{self, OLDER_API_VERSION};
use berth_api::meta::{Kind, KindInfo};
use berth_api::node::NODE;
use berth_quota_rules::Input;
use serde_json::Value;

use crate::work_kinds;

const MAX_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 64;
/// The most YAML nodes in one document. It is large because a document may be a List.
const MAX_NODES: usize = 4_000_000;
/// The most values that the YAML aliases of one document may expand to.
const MAX_ALIASED: usize = 200_000;

pub(crate) struct Manifest {
    /// Where it was read, for error messages, such as `queues.yaml, document 2 (ClusterQueue main)`.
    pub origin: String,
    pub kind: Kind,
    pub object: Value,
}

/// Reads the manifests at `paths`. Each is a file, a directory of files, or `-` for standard input.
pub(crate) fn read(paths: &[PathBuf], validates: bool) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files_at(path).with_context(|| format!("cannot read {}", path.display()))? {
            let name = if file == Path::new("-") { "standard input".into() } else { file.display().to_string() };
            let bytes = bytes_of(&file).with_context(|| format!("cannot read {name}"))?;
            manifests.extend(parse(&name, &bytes, validates)?);
        }
    }
    ensure!(!manifests.is_empty(), "the files hold no objects");
    Ok(manifests)
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known)));
    files.sort();
    Ok(files)
}

fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    let length = source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(u64::try_from(length)? <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}

pub(crate) fn parse(name: &str, mut bytes: &[u8], validates: bool) -> Result<Vec<Manifest>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED },
        with_snippet: false,
    };
    let mut manifests = Vec::new();
    for (index, document) in serde_saphyr::read_with_options::<_, Value>(&mut bytes, options).enumerate() {
        let origin = format!("{name}, document {}", index + 1);
        let mut document = document.with_context(|| origin.clone())?;
        let is_list =
            document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.get("items").is_some();
        if !is_list {
            manifests.push(manifest(origin, document, validates)?);
            continue;
        }
        let items: Option<Vec<Value>> =
            serde_json::from_value(document["items"].take()).with_context(|| format!("{origin}: items"))?;
        for (position, mut item) in items.into_iter().flatten().enumerate() {
            // The items of a list from the API server have no `apiVersion` or `kind` of their own.
            if let (Some(fields), Some(kind)) = (item.as_object_mut(), document["kind"].as_str()) {
                fields.entry("apiVersion").or_insert(document["apiVersion"].clone());
                fields.entry("kind").or_insert(kind.trim_end_matches("List").into());
            }
            manifests.push(manifest(format!("{origin}, item {}", position + 1), item, validates)?);
        }
    }
    Ok(manifests)
}

fn manifest(mut origin: String, object: Value, validates: bool) -> Result<Manifest> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let field = |name: &str| {
        text(&object[name]).with_context(|| format!("{origin}: {name} is missing, so this is not a Kubernetes object"))
    };
    let (api_version, kind) = (field("apiVersion")?, field("kind")?);
    let name = text(&object["metadata"]["name"]).or(text(&object["metadata"]["generateName"]));
    let name = name.with_context(|| format!("{origin}: metadata.name is missing, or is not a string"))?;
    origin += &format!(" ({kind} {name})");
    let read = |mut object: Value| {
        let kind = kind_of(&api_version, &kind)?;
        if validates {
            check::manifest(kind, &object).map_err(|error| anyhow!(error))?;
        }
        if api_version == OLDER_API_VERSION && conversion::KINDS.contains(&kind) {
            object = conversion::convert(object, kind.api_version).map_err(|why| anyhow!(why))?;
        }
        Ok::<_, anyhow::Error>((kind, object))
    };
    let (kind, object) = read(object).with_context(|| origin.clone())?;
    Ok(Manifest { origin, kind, object })
}

fn kind_of(api_version: &str, name: &str) -> Result<Kind> {
    let wanted = if api_version == OLDER_API_VERSION { WORKLOAD.api_version } else { api_version };
    let known = Input::kinds().chain([CLEANUP_POLICY, NODE]).chain(DEVICE_KINDS).chain(work_kinds::built_in());
    let same_name: Vec<_> = known.filter(|kind| kind.name.eq_ignore_ascii_case(name)).collect();
    if let Some(kind) = same_name.iter().find(|kind| (kind.api_version, kind.name) == (wanted, name)) {
        return Ok(kind);
    }
    let other = KindInfo::discovered(api_version, name, &format!("{}s", name.to_lowercase()));
    match same_name.iter().find(|kind| kind.group() == other.group() || !other.group().contains('.')) {
        Some(kind) => {
            bail!("apiVersion and kind: berth reads {} {}, and not {api_version} {name}", kind.api_version, kind.name)
        }
        None if check::is_misspelt(wanted, name) => bail!("kind: {api_version} has no {name}"),
        None => Ok(other),
    }
}
