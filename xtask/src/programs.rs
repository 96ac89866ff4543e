//! Provides the control plane and other tools, as links in `programs/` beside the built binaries.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, build_directory, cargo, run};

pub(crate) const FETCHER_MANIFEST: &str = "xtask/fetch/Cargo.toml";

/// A conda-forge package for linux-64.
pub(crate) struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

/// The directory, below `programs/`, of the oldest versions that berth supports.
const OLDEST_DIRECTORY: &str = "oldest";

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
    HELM,
];
const OLDEST_PACKAGES: [Package; 2] = [
    Package {
        file: "kubernetes-server-1.30.3-haa56f51_0.conda",
        sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-helm-3.14.4-h519d9b9_1.conda",
        sha256: "e9f68e3e6d9c9211c7a1c4971ae8aaa7c8449ddb26c92b69c9bb3f833f56f731",
        programs: &["helm"],
    },
];
const NODE_PACKAGES: [Package; 2] = [
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet", "kube-proxy"],
    },
    Package {
        file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
        programs: &["coredns"],
    },
];
const OLDEST_NODE_PACKAGE: Package = Package {
    file: "kubernetes-node-1.30.3-haa56f51_0.conda",
    sha256: "f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e",
    programs: &["kubelet", "kube-proxy"],
};
pub(crate) const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};
pub(crate) const CRANE: Package = Package {
    file: "crane-0.21.6-hfc2019e_0.conda",
    sha256: "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
    programs: &["crane"],
};
pub(crate) const CARGO_DENY: Package = Package {
    file: "cargo-deny-0.19.0-hb17b654_0.conda",
    sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
    programs: &["cargo-deny"],
};

pub(crate) fn provide() -> Result {
    PACKAGES.iter().try_for_each(|package| package.provide().map(drop))
}

/// Provides the oldest Kubernetes and Helm that berth supports.
pub(crate) fn provide_oldest() -> Result {
    OLDEST_PACKAGES.iter().try_for_each(|package| package.provide_in(Path::new(OLDEST_DIRECTORY)).map(drop))
}

/// Provides the kubelet and kube-proxy, in the newest and the oldest version, and the cluster's DNS server.
pub(crate) fn provide_node() -> Result {
    NODE_PACKAGES.iter().try_for_each(|package| package.provide().map(drop))?;
    OLDEST_NODE_PACKAGE.provide_in(Path::new(OLDEST_DIRECTORY)).map(drop)
}

impl Package {
    /// Returns the path of its last program.
    pub(crate) fn provide(&self) -> Result<PathBuf> {
        self.provide_in(Path::new(""))
    }

    fn provide_in(&self, directory: &Path) -> Result<PathBuf> {
        let assets = setting("KUBEBUILDER_ASSETS")
            .map(|path| path.canonicalize().map_err(|error| format!("KUBEBUILDER_ASSETS={}: {error}", path.display())))
            .transpose()?;
        let mut last = PathBuf::new();
        for program in self.programs {
            let name = directory.join(program);
            // Such a directory often holds only etcd, kube-apiserver and kubectl.
            let given = assets.as_ref().map(|assets| assets.join(&name)).filter(|path| path.is_file());
            last = link(&name, &given.map_or_else(|| cached(self, program), Ok)?)?;
        }
        Ok(last)
    }
}

pub(crate) fn find_on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|path| path.join(program)).find(|path| path.is_file())
}

pub(crate) fn link(name: &Path, target: &Path) -> Result<PathBuf> {
    let link = build_directory()?.join("programs").join(name);
    if !fs::read_link(&link).is_ok_and(|present| present == target) {
        fs::create_dir_all(link.parent().ok_or("a link lies in no directory")?)?;
        let fresh = link.with_extension(std::process::id().to_string());
        std::os::unix::fs::symlink(target, &fresh)?;
        fs::rename(fresh, &link)?;
    }
    Ok(link)
}

pub(crate) fn cache() -> Result<PathBuf> {
    let cache = setting("XDG_CACHE_HOME").or_else(|| Some(setting("HOME")?.join(".cache")));
    Ok(std::path::absolute(cache.ok_or("set HOME or XDG_CACHE_HOME")?.join("berth"))?)
}

fn cached(package: &Package, program: &str) -> Result<PathBuf> {
    if (OS, ARCH) != ("linux", "x86_64") {
        return Err(format!("no {program} is pinned for {OS} on {ARCH}; put one in KUBEBUILDER_ASSETS").into());
    }
    let directory = cache()?.join(package.sha256);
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

pub(crate) fn setting(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
