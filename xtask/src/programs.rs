//! Provides the programs of the local control plane, as links in `programs/` beside the built binaries.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Result, build_directory, cargo, run};

pub(crate) const FETCHER_MANIFEST: &str = "xtask/fetch/Cargo.toml";

/// A conda-forge package for linux-64.
struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PACKAGES: [Package; 4] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
];

pub(crate) fn provide() -> Result {
    let assets = setting("KUBEBUILDER_ASSETS")
        .map(|path| path.canonicalize().map_err(|error| format!("KUBEBUILDER_ASSETS={}: {error}", path.display())))
        .transpose()?;
    let links = build_directory()?.join("programs");
    fs::create_dir_all(&links)?;
    for package in &PACKAGES {
        for program in package.programs {
            // Such a directory often holds only etcd, kube-apiserver and kubectl.
            let given = assets.as_ref().map(|assets| assets.join(program)).filter(|path| path.is_file());
            let target = given.map_or_else(|| cached(package, program), Ok)?;
            let link = links.join(program);
            if fs::read_link(&link).is_ok_and(|present| present == target) {
                continue;
            }
            let fresh = link.with_extension(std::process::id().to_string());
            std::os::unix::fs::symlink(target, &fresh)?;
            fs::rename(fresh, link)?;
        }
    }
    Ok(())
}

fn cached(package: &Package, program: &str) -> Result<PathBuf> {
    if (OS, ARCH) != ("linux", "x86_64") {
        return Err(format!("no {program} is pinned for {OS} on {ARCH}; put one in KUBEBUILDER_ASSETS").into());
    }
    let cache = setting("XDG_CACHE_HOME").or_else(|| Some(setting("HOME")?.join(".cache")));
    let directory = std::path::absolute(cache.ok_or("set HOME or XDG_CACHE_HOME")?.join("berth").join(package.sha256))?;
    if !directory.join(program).is_file() {
        eprintln!("Fetching {} into {}", package.file, directory.display());
        let mut fetch = fetcher("run");
        fetch.args(["--locked", "--", "linux-64", package.file, package.sha256]).arg(&directory).args(package.programs);
        run(&mut fetch)?;
    }
    Ok(directory.join(program))
}

/// A cargo command on the fetcher, which is a workspace of its own.
pub(crate) fn fetcher(subcommand: &str) -> Command {
    let mut command = cargo();
    command.args([subcommand, "--manifest-path", FETCHER_MANIFEST, "--target-dir", "target/fetch"]);
    command
}

fn setting(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
