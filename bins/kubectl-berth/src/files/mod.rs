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
/// The fields that hold labels or annotations, or select by them.
const STRING_MAPS: [&str; 4] = ["annotations", "labels", "matchLabels", "nodeSelector"];

pub(crate) struct Manifest {
    /// Where it was read, for error messages, such as `queues.yaml, document 2 (ClusterQueue main)`.
    pub origin: String,
    pub kind: Kind,
    pub object: Value,
}

/// The flags that name manifests, as those of `kubectl apply` do.
#[derive(clap::Args)]
pub(crate) struct FileFlags {
    /// A YAML or JSON file, a directory of them, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,

    /// Also read the directories inside those of -f, at any depth
    #[arg(short = 'R', long)]
    recursive: bool,

    /// Refuse unknown fields and malformed values
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    validate: bool,
}

impl FileFlags {
    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.filename
    }

    pub(crate) fn read(&self) -> Result<Vec<Manifest>> {
        self.read_at(&self.filename)
    }

    /// Reads any paths in the way that the flags ask for.
    pub(crate) fn read_at(&self, paths: &[PathBuf]) -> Result<Vec<Manifest>> {
        if !self.recursive {
            return read(paths, self.validate);
        }
        let files = paths.iter().map(|path| files_at(path, true)).collect::<Result<Vec<_>>>()?;
        read(&files.concat(), self.validate)
    }
}

/// Reads the manifests at `paths`. Each is a file, a directory of files, or `-` for standard input.
pub(crate) fn read(paths: &[PathBuf], validates: bool) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files_at(path, false)? {
            let name = if file == Path::new("-") { "standard input".into() } else { file.display().to_string() };
            let bytes = bytes_of(&file).with_context(|| format!("cannot read {name}"))?;
            manifests.extend(parse(&name, &bytes, validates)?);
        }
    }
    let has_directories = |path: &&PathBuf| entries(path).is_ok_and(|all| all.iter().any(|entry| entry.is_dir()));
    if let Some(path) = paths.iter().filter(|_| manifests.is_empty()).find(has_directories) {
        bail!("the files hold no objects; give -R to read the directories in {} too", path.display());
    }
    ensure!(!manifests.is_empty(), "the files hold no objects");
    Ok(manifests)
}

/// The manifest files at a path, in the order of their names. As in kubectl, a link to a directory is followed only if
/// it is the path itself, so links cannot lead in a circle.
fn files_at(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in entries(path).with_context(|| format!("cannot read {}", path.display()))? {
        let is_manifest = entry.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known));
        match entry.is_dir() {
            true if is_recursive && !entry.is_symlink() => files.extend(files_at(&entry, true)?),
            false if is_manifest => files.push(entry),
            _ => {}
        }
    }
    Ok(files)
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

pub(crate) fn bytes_of(path: &Path) -> Result<Vec<u8>> {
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
        fill_empty_values(&mut object);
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

/// Makes each label or annotation that is written without a value the empty string, as the API server does.
fn fill_empty_values(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(fill_empty_values),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field.as_object_mut().filter(|_| STRING_MAPS.contains(&name.as_str())) {
                    Some(entries) => entries.values_mut().filter(|it| it.is_null()).for_each(|it| *it = "".into()),
                    None => fill_empty_values(field),
                }
            }
        }
        _ => {}
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_label_or_annotation_without_a_value_is_empty() -> Result<()> {
        let job = "
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    note:
spec: {template: {metadata: {labels: {spot: null}}}}";
        let object = &parse("test", job.as_bytes(), true)?[0].object;
        assert_eq!(object["metadata"]["annotations"], json!({"note": ""}));
        assert_eq!(object["spec"]["template"]["metadata"]["labels"], json!({"spot": ""}));
        Ok(())
    }
}
