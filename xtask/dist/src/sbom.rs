//! A CycloneDX list of the crates in the released binaries.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{CONTROLLERS, PLUGIN, VERSION};

pub(crate) fn build() -> Result<Vec<u8>> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe", "--format={l}|{p}"]);
    // Some crates are linked only on one of the platforms.
    for target in
        ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "x86_64-apple-darwin", "aarch64-apple-darwin"]
    {
        tree.args(["--target", target]);
    }
    let output = tree.args(CONTROLLERS.iter().chain([&PLUGIN]).flat_map(|name| ["--package", name])).output()?;
    ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
    let (listed, lock) = (String::from_utf8(output.stdout)?, std::fs::read_to_string("Cargo.lock")?);
    let crates: BTreeSet<_> = (listed.lines())
        .filter_map(|line| {
            let (licence, package) = line.split_once('|')?;
            let mut words = package.split(' ');
            Some((words.next()?, words.next()?.strip_prefix('v')?, licence))
        })
        .collect();
    let component = |(name, version, licence): (&str, &str, &str)| {
        let locked = lock
            .split("[[package]]")
            .find(|it| it.starts_with(&format!("\nname = \"{name}\"\nversion = \"{version}\"")));
        let checksum = locked.and_then(|it| it.split_once("checksum = \"")?.1.split('"').next());
        json!({
            "type": "library",
            "name": name,
            "version": version,
            "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
            "licenses": [{"expression": licence.replace('/', " OR ")}],
            "hashes": Value::from_iter(checksum.map(|sum| json!({"alg": "SHA-256", "content": sum}))),
        })
    };
    let libc = Command::new("getconf").arg("GNU_LIBC_VERSION").output()?;
    let libc = String::from_utf8(libc.stdout)?.trim().trim_start_matches("glibc ").to_owned();
    let libc =
        json!({"type": "library", "name": "glibc", "version": libc, "licenses": [{"expression": "LGPL-2.1-or-later"}]});
    let sbom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "berth", "version": VERSION}},
        "components": crates.into_iter().map(component).chain([libc]).collect::<Value>(),
    });
    Ok(serde_json::to_vec_pretty(&sbom)?)
}
