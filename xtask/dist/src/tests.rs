use std::io::Read;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

// The first 20 bytes of programs for each platform.
const LINUX_AMD64: &[u8] = b"\x7fELF\x02\x01\x01\x03\0\0\0\0\0\0\0\0\x03\0\x3e\0";
const LINUX_ARM64: &[u8] = b"\x7fELF\x02\x01\x01\x03\0\0\0\0\0\0\0\0\x02\0\xb7\0";
const DARWIN_AMD64: &[u8] = b"\xcf\xfa\xed\xfe\x07\0\0\x01\x03\0\0\0\x02\0\0\0\x12\0\0\0";
const DARWIN_ARM64: &[u8] = b"\xcf\xfa\xed\xfe\x0c\0\0\x01\0\0\0\0\x02\0\0\0\x12\0\0\0";

fn directory_with(program: &[u8], names: &[&str]) -> Result<TempDir> {
    let directory = tempfile::tempdir()?;
    names.iter().try_for_each(|name| std::fs::write(directory.path().join(name), program))?;
    Ok(directory)
}

fn linux_build(program: &[u8]) -> Result<TempDir> {
    directory_with(program, &[&CONTROLLERS[..], &[PLUGIN]].concat())
}

fn pack(directories: &[&TempDir]) -> Result<Files> {
    programs(&directories.iter().map(|it| it.path()).collect::<Vec<_>>(), b"licence", "https://example.com/v1/")
}

fn unpack(tar: impl Read) -> Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.display().to_string();
        entry.read_to_end(files.entry(name).or_default())?;
    }
    Ok(files)
}

fn unpack_gzip(bytes: &[u8]) -> Result<Files> {
    unpack(flate2::read::GzDecoder::new(bytes))
}

#[test]
fn the_index_leads_each_architecture_to_its_own_programs() -> Result<()> {
    let files =
        pack(&[&linux_build(LINUX_AMD64)?, &directory_with(DARWIN_ARM64, &[PLUGIN])?, &linux_build(LINUX_ARM64)?])?;
    let layout = unpack(&files[&format!("berth-image-{VERSION}.tar")][..])?;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap_or_default().trim_start_matches("sha256:");
        let content = &layout[&format!("blobs/sha256/{digest}")];
        assert_eq!(json!([sha256(content), content.len()]), json!([digest, descriptor["size"]]));
        content
    };
    let document = |descriptor: &Value| serde_json::from_slice::<Value>(blob(descriptor));
    let index = document(&serde_json::from_slice::<Value>(&layout["index.json"])?["manifests"][0])?;
    assert_eq!(index["manifests"].as_array().map(Vec::len), Some(2));
    for (position, (architecture, program)) in [("amd64", LINUX_AMD64), ("arm64", LINUX_ARM64)].into_iter().enumerate()
    {
        let image = &index["manifests"][position];
        assert_eq!(image["platform"], json!({"os": "linux", "architecture": architecture}));
        let manifest = document(image)?;
        assert_eq!(document(&manifest["config"])?["architecture"], architecture);
        assert_eq!(unpack_gzip(blob(&manifest["layers"][0]))?["usr/bin/berth-quota"], program);
    }
    Ok(())
}

#[test]
fn krew_finds_the_plugin_of_each_platform() -> Result<()> {
    let macos = [directory_with(DARWIN_AMD64, &[PLUGIN])?, directory_with(DARWIN_ARM64, &[PLUGIN])?];
    let files = pack(&[&linux_build(LINUX_AMD64)?, &linux_build(LINUX_ARM64)?, &macos[0], &macos[1]])?;
    let manifest: Value = serde_saphyr::from_slice(&files["berth.yaml"])?;
    let expected = [
        ("linux", "amd64", LINUX_AMD64),
        ("linux", "arm64", LINUX_ARM64),
        ("darwin", "amd64", DARWIN_AMD64),
        ("darwin", "arm64", DARWIN_ARM64),
    ];
    for (position, (os, architecture, program)) in expected.into_iter().enumerate() {
        let platform = &manifest["spec"]["platforms"][position];
        assert_eq!(platform["selector"]["matchLabels"], json!({"os": os, "arch": architecture}));
        let name = platform["uri"].as_str().and_then(|uri| uri.strip_prefix("https://example.com/v1/"));
        let archive = &files[name.context("the address is wrong")?];
        assert_eq!(platform["sha256"], sha256(archive));
        assert_eq!(unpack_gzip(archive)?[PLUGIN], program);
    }
    Ok(())
}

#[test]
fn programs_that_are_mixed_up_are_refused() -> Result<()> {
    let (amd64, mixed) = (linux_build(LINUX_AMD64)?, linux_build(LINUX_AMD64)?);
    std::fs::write(mixed.path().join("berth-ttl"), LINUX_ARM64)?;
    for (directories, words) in [
        (&[&mixed][..], "berth-ttl is for linux-arm64"),
        (&[&amd64, &amd64], "a second build for linux-amd64"),
        (&[&amd64, &directory_with(b"", &[PLUGIN])?], "is not a program"),
        (&[&directory_with(DARWIN_ARM64, &[PLUGIN])?], "no build for Linux"),
    ] {
        let said = pack(directories).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(said.contains(words), "expected {words:?}, got {said:?}");
    }
    Ok(())
}
