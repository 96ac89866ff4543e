//! The files of a kubeconfig, read and merged by kubectl's rules.
//!
//! Only the entries that are used are decoded, so a stale entry for another cluster does no harm. kube's own reader
//! refuses the whole kubeconfig for such an entry, or for one missing file.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use kube::config::{AuthInfo, Cluster, Context};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// The documents of a kubeconfig, each with its file. The first to define a name, or the current context, wins.
pub(super) struct KubeconfigFiles(Vec<(PathBuf, Document)>);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    current_context: Option<String>,
    contexts: Option<Vec<Value>>,
    clusters: Option<Vec<Value>>,
    users: Option<Vec<Value>>,
}

impl KubeconfigFiles {
    /// Reads those of the files that exist. At least one must.
    pub(super) fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut documents, mut missing) = (Vec::new(), Vec::new());
        for path in paths {
            match std::fs::read(path) {
                Ok(bytes) => documents.extend(parse(path, &bytes)?.into_iter().map(|it| (path.clone(), it))),
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push(path.display().to_string()),
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
            }
        }
        ensure!(missing.len() < paths.len(), "there is no file {}", missing.join(" or "));
        Ok(Self(documents))
    }

    pub(super) fn current_context(&self) -> Option<&str> {
        self.0.iter().filter_map(|(_, document)| document.current_context.as_deref()).find(|name| !name.is_empty())
    }

    pub(super) fn context(&self, name: &str) -> Result<Option<Context>> {
        Ok(self.entry("context", name, |document| &document.contexts)?.map(|(context, _)| context))
    }

    pub(super) fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        Ok(self.entry::<Cluster>("cluster", name, |document| &document.clusters)?.map(|(mut cluster, file)| {
            cluster.certificate_authority.iter_mut().for_each(|path| place_beside(file, path));
            cluster
        }))
    }

    pub(super) fn user(&self, name: &str) -> Result<Option<AuthInfo>> {
        Ok(self.entry::<AuthInfo>("user", name, |document| &document.users)?.map(|(mut user, file)| {
            // A command without a directory is looked up in `PATH`.
            let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|it| it.contains('/'));
            let files = [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), command];
            files.into_iter().flatten().for_each(|path| place_beside(file, path));
            user
        }))
    }

    /// Decodes the first entry of this name in a list, and returns it with its file.
    fn entry<T: DeserializeOwned>(
        &self,
        field: &str,
        name: &str,
        list: impl Fn(&Document) -> &Option<Vec<Value>>,
    ) -> Result<Option<(T, &Path)>> {
        let found = self.0.iter().find_map(|(file, document)| {
            Some((list(document).iter().flatten().find(|entry| entry["name"] == name)?, file))
        });
        let Some((entry, file)) = found else { return Ok(None) };
        // kubectl takes null and the empty string for a field that is not set, and writes both.
        let mut fields = entry[field].as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null() && *value != "");
        let decoded = serde_json::from_value(fields.into());
        Ok(Some((decoded.with_context(|| format!("{field} {name:?} in {} is invalid", file.display()))?, file)))
    }
}

fn parse(path: &Path, mut bytes: &[u8]) -> Result<Vec<Document>> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let documents: Result<_, _> = serde_saphyr::read_with_options(&mut bytes, options).collect();
    // The snippet would quote the lines round the mistake, which may hold a token or a key.
    documents.map_err(|error| anyhow!("cannot parse {}: {}", path.display(), error.without_snippet()))
}

/// Makes a relative path start from the directory of the file that names it.
fn place_beside(file: &Path, path: &mut String) {
    *path = file.with_file_name(&path).display().to_string();
}
