//! Programs that conda-forge lacks. They come from the system's apt sources, and are unpacked but not installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::{cache, find_on_path, link};
use crate::{Result, run};

/// Provides Prometheus and promtool. Those on the `PATH` are used, if there are any.
pub(crate) fn provide_prometheus() -> Result {
    for program in ["prometheus", "promtool"] {
        let fetch = || {
            let root = unpacked("prometheus-root", "download prometheus");
            root.map(|root| root.join("usr/bin").join(program))
                .map_err(|error| format!("put {program} on the PATH, since {error}"))
        };
        link(Path::new(program), &find_on_path(program).map_or_else(fetch, Ok)?)?;
    }
    Ok(())
}

/// Provides what a node needs besides Kubernetes, as the directory tree `programs/container-runtime`. It also holds
/// whichever of their libraries this machine lacks.
pub(crate) fn provide_container_runtime() -> Result {
    let packages = "busybox-static conntrack containerd containernetworking-plugins iproute2 iptables runc";
    let download = format!("install --yes --download-only --reinstall --no-install-recommends {packages}");
    link(Path::new("container-runtime"), &unpacked("container-runtime", &download)?).map(drop)
}

/// The directory in the cache with the files of the packages that `apt-get ARGUMENTS` downloads.
fn unpacked(name: &str, arguments: &str) -> Result<PathBuf> {
    let directory = cache()?.join(name);
    if directory.is_dir() {
        return Ok(directory);
    }
    // It is renamed into place, so that an interrupted run leaves nothing half unpacked.
    let partial = directory.with_extension(std::process::id().to_string());
    let script = r#"apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o Dir::Cache::Archives=$PWD
            -o Debug::NoLocking=1 -o APT::Sandbox::User=$(id -un)"
        mkdir -p lists/partial; $apt update; $apt $1
        for package in *.deb; do dpkg-deb --extract "$package" root; done"#;
    eprintln!("Fetching {name} into {}", directory.display());
    fs::create_dir_all(&partial)?;
    let fetched = run(Command::new("sh").args(["-ec", script, "sh", arguments]).current_dir(&partial))
        .map_err(|_| format!("`apt-get {arguments}` failed"))
        .and_then(|()| fs::rename(partial.join("root"), &directory).map_err(|error| error.to_string()));
    fs::remove_dir_all(partial)?;
    Ok(fetched.map(|()| directory)?)
}
