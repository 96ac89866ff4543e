//! Usage: `berth-fetch SUBDIR FILE SHA256 DESTINATION PROGRAM...`
//!
//! Downloads one conda-forge package, checks it, and puts the named programs of its `bin/` in `DESTINATION`.

#![forbid(unsafe_code)]

use std::fs::{self, Permissions};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

const CHANNEL: &str = "conda-forge";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [subdir, file, sha256, destination, programs @ ..] = arguments.as_slice() else {
        bail!("usage: berth-fetch SUBDIR FILE SHA256 DESTINATION PROGRAM...");
    };
    let package = download(subdir, file).with_context(|| format!("cannot download {file} from {CHANNEL}"))?;
    let found = hex::encode(Sha256::digest(&package));
    ensure!(found == *sha256, "{file} has the SHA-256 {found}, but {sha256} is pinned");

    let destination = Path::new(destination);
    fs::create_dir_all(destination).with_context(|| format!("cannot create {}", destination.display()))?;
    if file.ends_with(".tar.bz2") {
        return unpack(bzip2::read::BzDecoder::new(package.as_slice()), programs, destination);
    }
    let payload = format!("pkg-{}.tar.zst", file.trim_end_matches(".conda"));
    let mut archive = zip::ZipArchive::new(Cursor::new(package))?;
    unpack(zstd::Decoder::new(archive.by_name(&payload)?)?, programs, destination)
}

fn download(subdir: &str, file: &str) -> Result<Vec<u8>> {
    let channel = Channel::from_str(CHANNEL, &ChannelConfig::default_with_root_dir(std::env::current_dir()?))?;
    let url = channel.base_url.url().join(&format!("{subdir}/{file}"))?;
    #[expect(deprecated, reason = "ring builds with a C compiler alone, and the download is checked by its hash")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .build();
    let config = ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(Duration::from_secs(1800)));
    let body = config.build().new_agent().get(url.as_str()).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style).with_message(file.to_owned());
    let mut package = Vec::new();
    bar.wrap_read(body.into_reader()).read_to_end(&mut package)?;
    bar.finish();
    Ok(package)
}

fn unpack(tarball: impl Read, programs: &[String], destination: &Path) -> Result<()> {
    let mut missing: Vec<&String> = programs.iter().collect();
    for entry in tar::Archive::new(tarball).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let Some(index) = missing.iter().position(|program| path == Path::new("bin").join(program)) else { continue };
        // Renamed into place, so that an interrupted run leaves no half program in the cache.
        let mut partial = tempfile::NamedTempFile::new_in(destination)?;
        io::copy(&mut entry, &mut partial)?;
        partial.as_file().set_permissions(Permissions::from_mode(0o755))?;
        partial.persist(destination.join(missing.swap_remove(index)))?;
    }
    ensure!(missing.is_empty(), "the package lacks {missing:?}");
    Ok(())
}
