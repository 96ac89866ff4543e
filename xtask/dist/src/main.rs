//! Packs the chart and built programs for `cargo xtask`, which runs it in the workspace's root.
//!
//! Usage: `berth-dist image OUT DIRECTORY` or `berth-dist release OUT DOWNLOAD_URL DIRECTORY...`. Each directory holds the
//! programs for one platform: the controllers and the plugin for Linux, or the plugin for macOS.

#![forbid(unsafe_code)]

mod archive;
mod image;
mod platform;
mod sbom;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::archive::{Archive, read, sha256};
use crate::platform::{Build, Platform};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONTROLLERS: [&str; 4] = ["berth-eviction", "berth-job", "berth-quota", "berth-ttl"];
const PLUGIN: &str = "kubectl-berth";

type Files = BTreeMap<String, Vec<u8>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let licence = read(Path::new("LICENSE"))?;
    let (out, files) = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["image", out, directory] => {
            let build = Build::read(Path::new(directory), &CONTROLLERS)?;
            (*out, Files::from([image(&[build], &licence)?, chart()?]))
        }
        ["release", out, download_url, directories @ ..] => {
            let mut files = programs(&directories.iter().map(Path::new).collect::<Vec<_>>(), &licence, download_url)?;
            files.extend([chart()?, (format!("berth-{VERSION}.cdx.json"), sbom::build()?)]);
            let sums: String = files.iter().map(|(name, content)| format!("{}  {name}\n", sha256(content))).collect();
            files.insert("SHA256SUMS".into(), sums.into());
            (*out, files)
        }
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

fn image(builds: &[Build], licence: &[u8]) -> Result<(String, Vec<u8>)> {
    Ok((format!("berth-image-{VERSION}.tar"), image::build(builds, licence)?))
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

/// The files of a release that are made of programs: the image, an archive for each platform, and the krew manifest.
fn programs(directories: &[&Path], licence: &[u8], download_url: &str) -> Result<Files> {
    let plugins = Build::read_each(directories, &[PLUGIN])?;
    let for_linux = directories.iter().zip(&plugins).filter(|(_, plugin)| plugin.platform.is_linux());
    let controllers = Build::read_each(&for_linux.map(|(directory, _)| *directory).collect::<Vec<_>>(), &CONTROLLERS)?;

    let mut files = Files::from([image(&controllers, licence)?]);
    for (stem, builds) in [("berth", &controllers), (PLUGIN, &plugins)] {
        for build in builds {
            let mut archive = Archive::default();
            for (name, program) in &build.programs {
                archive.program(name, program);
            }
            files.insert(archive_name(stem, build.platform), archive.file("LICENSE", licence).tar_gz()?);
        }
    }
    let download = |plugin: &Build| {
        let name = archive_name(PLUGIN, plugin.platform);
        krew_platform(
            plugin.platform,
            &format!("{}/{name}", download_url.trim_end_matches('/')),
            &sha256(&files[&name]),
        )
    };
    let manifest = krew_manifest(&plugins.iter().map(download).collect::<String>());
    files.insert("berth.yaml".into(), manifest.into());
    Ok(files)
}

fn archive_name(stem: &str, platform: Platform) -> String {
    format!("{stem}-{VERSION}-{platform}.tar.gz")
}

fn krew_manifest(platforms: &str) -> String {
    format!(
        "apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: v{VERSION}
  shortDescription: Show what batch work is doing, and why
  platforms:
{platforms}"
    )
}

fn krew_platform(Platform { os, architecture }: Platform, uri: &str, checksum: &str) -> String {
    format!(
        "    - selector:
        matchLabels: {{os: {os}, arch: {architecture}}}
      uri: {}
      sha256: {}
      bin: {PLUGIN}
",
        serde_json::json!(uri),
        serde_json::json!(checksum),
    )
}
