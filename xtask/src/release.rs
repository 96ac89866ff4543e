//! `cargo xtask image` and `cargo xtask release`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Result, build_directory, cargo, programs, run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONTROLLERS: [&str; 4] = ["berth-eviction", "berth-job", "berth-quota", "berth-ttl"];

/// Linked statically, and with no path of this machine in them. Returns their directory.
pub(crate) fn build(more: &[&str]) -> Result<PathBuf> {
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let cargo_home = programs::setting("CARGO_HOME").or_else(|| Some(programs::setting("HOME")?.join(".cargo")));
    let places = [(cargo_home.ok_or("set HOME or CARGO_HOME")?, "/cargo"), (workspace().canonicalize()?, "/berth")];
    let remapped = places.iter().map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display()));
    let flags: Vec<String> = remapped.chain(["-Ctarget-feature=+crt-static".into()]).collect();
    let mut command = cargo();
    // The allocator's C code would hold the time of the build.
    command.env("SOURCE_DATE_EPOCH", "0");
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).args([
        "build",
        "--release",
        "--locked",
        "--target",
        &target,
    ]);
    run(command.args(CONTROLLERS.iter().chain(&["kubectl-berth"]).chain(more).flat_map(|name| ["--package", name])))?;
    Ok(build_directory()?.with_file_name(target).join("release"))
}

pub(crate) fn image() -> Result {
    pack("image", None)
}

pub(crate) fn release(mut options: &[&str]) -> Result {
    let (mut registry, mut download_url) = (None, None);
    while !options.is_empty() {
        match options {
            ["--push", value, rest @ ..] => (registry, options) = (Some(*value), rest),
            ["--download-url", value, rest @ ..] => (download_url, options) = (Some(*value), rest),
            _ => return Err("release takes --push REGISTRY/PATH and --download-url URL".into()),
        }
    }
    if dist().exists() {
        fs::remove_dir_all(dist())?;
    }
    pack("release", download_url)?;
    let Some(registry) = registry else { return Ok(()) };
    let layout = unpack("layout", Command::new("cat").arg(image_file()))?;
    run(Command::new(programs::CRANE.provide()?).arg("push").arg(layout).arg(format!("{registry}/berth:{VERSION}")))?;
    let chart = dist().join(format!("berth-{VERSION}.tgz"));
    run(Command::new(programs::HELM.provide()?).arg("push").arg(chart).arg(format!("oci://{registry}/charts")))
}

fn dist() -> PathBuf {
    workspace().join("dist")
}

fn image_file() -> PathBuf {
    dist().join(format!("berth-image-{VERSION}.tar"))
}

fn pack(what: &str, download_url: Option<&str>) -> Result {
    let binaries = build(&[])?;
    crate::build_all()?;
    let mut packer = Command::new(build_directory()?.join("berth-dist"));
    run(packer.current_dir(workspace()).args([what, "dist"]).arg(binaries).args(download_url))?;
    check_image()
}

/// crane must find it valid, and each binary must run with nothing else in sight.
fn check_image() -> Result {
    let crane = programs::CRANE.provide()?;
    run(Command::new(&crane).args(["validate", "--tarball"]).arg(image_file()))?;
    let root = unpack("root", Command::new(&crane).args(["export", "-", "-"]).stdin(fs::File::open(image_file())?))?;
    for name in CONTROLLERS {
        let mut confined = Command::new("unshare");
        run(confined
            .arg("--map-root-user")
            .arg("--root")
            .arg(&root)
            .arg(Path::new("/usr/bin").join(name))
            .arg("--version"))?;
    }
    Ok(())
}

/// Unpacks the tar file that `source` prints into a fresh directory.
fn unpack(name: &str, source: &mut Command) -> Result<PathBuf> {
    let directory = build_directory()?.join("image").join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    let mut source = source.stdout(Stdio::piped()).spawn()?;
    run(Command::new("tar").arg("-xC").arg(&directory).stdin(source.stdout.take().ok_or("no output")?))?;
    if source.wait()?.success() { Ok(directory) } else { Err("the image cannot be unpacked".into()) }
}
