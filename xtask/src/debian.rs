//! Programs that conda-forge lacks. They come from the system's apt sources, and are unpacked but not installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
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

/// Starts the unpacked Chromium, with the libraries and the font that were unpacked beside it.
const CHROMIUM_LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
libraries=$root/usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$root/lib/$(uname -m)-linux-gnu"
export FONTCONFIG_FILE="$root/fonts.conf"
exec "$root/usr/lib/chromium/chromium-headless-shell" "$@"
"#;
const CHROMIUM_FONTS: &str = r#"<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
"#;

/// Provides Chromium, for the dashboard's tests. One on the `PATH` is used, if there is any.
pub(crate) fn provide_chromium() -> Result {
    let fetch = || -> Result<PathBuf> {
        let packages = "chromium-headless-shell fonts-inter";
        let download = format!("install --yes --download-only --reinstall --no-install-recommends {packages}");
        let root =
            unpacked("chromium-root", &download).map_err(|error| format!("put chromium on the PATH, since {error}"))?;
        for (name, text) in [("fonts.conf", CHROMIUM_FONTS), ("launch", CHROMIUM_LAUNCHER)] {
            // It is renamed into place, since another run may be using it.
            let fresh = root.join(name).with_extension(std::process::id().to_string());
            fs::write(&fresh, text)?;
            fs::set_permissions(&fresh, fs::Permissions::from_mode(0o755))?;
            fs::rename(fresh, root.join(name))?;
        }
        Ok(root.join("launch"))
    };
    let present = ["chromium-headless-shell", "google-chrome", "chromium"].into_iter().find_map(find_on_path);
    link(Path::new("chromium"), &present.map_or_else(fetch, Ok)?).map(drop)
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
