//! Run in the workspace's root, by `cargo xtask`:
//! `berth-dist chart OUT`, `berth-dist image OUT BINARIES` or `berth-dist release OUT BINARIES [DOWNLOAD_URL]`.

#![forbid(unsafe_code)]

mod archive;
mod image;
mod sbom;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::archive::{Archive, read, sha256};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONTROLLERS: [&str; 4] = ["berth-eviction", "berth-job", "berth-quota", "berth-ttl"];
const PLUGIN: &str = "kubectl-berth";

type Files = BTreeMap<String, Vec<u8>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (out, files) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["chart", out] => (out, Files::from([chart()?])),
        ["image", out, binaries] => (out, Files::from([image(Path::new(binaries))?])),
        ["release", out, binaries] => (out, release(Path::new(binaries), ".")?),
        ["release", out, binaries, url] => (out, release(Path::new(binaries), url)?),
        _ => bail!("run this through `cargo xtask`"),
    };
    std::fs::create_dir_all(out)?;
    for (name, content) in files {
        let path = Path::new(out).join(name);
        std::fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        println!("{}", path.display());
    }
    Ok(())
}

/// As Go and OCI name it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

fn image(binaries: &Path) -> Result<(String, Vec<u8>)> {
    Ok((format!("berth-image-{VERSION}.tar"), image::build(binaries)?))
}

fn chart() -> Result<(String, Vec<u8>)> {
    let header = std::fs::read_to_string("deploy/chart/Chart.yaml")?;
    for field in ["version", "appVersion"] {
        ensure!(
            header.lines().any(|line| line == format!("{field}: {VERSION}")),
            "Chart.yaml's {field} is not {VERSION}"
        );
    }
    let packed = Archive::default().directory("berth", Path::new("deploy/chart"))?.tar_gz()?;
    Ok((format!("berth-{VERSION}.tgz"), packed))
}

fn release(binaries: &Path, download_url: &str) -> Result<Files> {
    let mut files = Files::from([image(binaries)?, chart()?, (format!("berth-{VERSION}.cdx.json"), sbom::build()?)]);
    let name = |stem: &str| format!("{stem}-{VERSION}-linux-{}.tar.gz", architecture());
    for (stem, programs) in [("berth", &CONTROLLERS[..]), (PLUGIN, &[PLUGIN])] {
        let mut archive = Archive::default();
        archive.file("LICENSE", read(Path::new("LICENSE"))?);
        programs.iter().try_for_each(|program| archive.program(program, &binaries.join(program)).map(drop))?;
        files.insert(name(stem), archive.tar_gz()?);
    }
    let uri = format!("{}/{}", download_url.trim_end_matches('/'), name(PLUGIN));
    files.insert("berth.yaml".into(), krew_manifest(&uri, &sha256(&files[&name(PLUGIN)])).into());
    let sums: String = files.iter().map(|(name, content)| format!("{}  {name}\n", sha256(content))).collect();
    files.insert("SHA256SUMS".into(), sums.into());
    Ok(files)
}

fn krew_manifest(uri: &str, checksum: &str) -> String {
    format!(
        "apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: v{VERSION}
  shortDescription: Show what batch work is doing, and why
  platforms:
    - selector:
        matchLabels: {{os: linux, arch: {}}}
      uri: {}
      sha256: {checksum}
      bin: {PLUGIN}
",
        architecture(),
        serde_json::json!(uri),
    )
}
