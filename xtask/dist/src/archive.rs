//! Archives whose bytes depend only on the names and contents of their files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

#[derive(Default)]
pub(crate) struct Archive(BTreeMap<String, (u32, Vec<u8>)>);

impl Archive {
    pub(crate) fn file(&mut self, name: &str, content: impl Into<Vec<u8>>) -> &mut Self {
        self.0.insert(name.to_owned(), (0o644, content.into()));
        self
    }

    pub(crate) fn program(&mut self, name: &str, content: &[u8]) -> &mut Self {
        self.0.insert(name.to_owned(), (0o755, content.to_owned()));
        self
    }

    pub(crate) fn directory(&mut self, name: &str, source: &Path) -> Result<&mut Self> {
        for entry in std::fs::read_dir(source).with_context(|| format!("cannot read {}", source.display()))? {
            let entry = entry?;
            let (name, path) = (format!("{name}/{}", entry.file_name().display()), entry.path());
            if path.is_dir() {
                self.directory(&name, &path)?
            } else {
                self.file(&name, read(&path)?)
            };
        }
        Ok(self)
    }

    pub(crate) fn tar(&self) -> Result<Vec<u8>> {
        let mut builder = tar::Builder::new(Vec::new());
        let parents = self.0.keys().flat_map(|name| name.match_indices('/').map(|(end, _)| &name[..=end]));
        let directories =
            parents.collect::<BTreeSet<_>>().into_iter().map(|name| (name, EntryType::Directory, 0o755, &[][..]));
        let files =
            self.0.iter().map(|(name, (mode, content))| (name.as_str(), EntryType::Regular, *mode, &content[..]));
        for (name, r#type, mode, content) in directories.chain(files) {
            let mut header = Header::new_ustar();
            header.set_entry_type(r#type);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(content.len() as u64);
            builder.append_data(&mut header, name, content)?;
        }
        Ok(builder.into_inner()?)
    }

    pub(crate) fn tar_gz(&self) -> Result<Vec<u8>> {
        gzip(&self.tar()?)
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
