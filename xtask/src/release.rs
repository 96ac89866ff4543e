//! `cargo xtask image` and `cargo xtask release`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::architecture::Architecture;
use crate::{Result, build_directory, cargo, programs, run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONTROLLERS: [&str; 4] = ["berth-eviction", "berth-job", "berth-quota", "berth-ttl"];
const PLUGIN: &str = "kubectl-berth";

/// Builds the controllers and `more` packages for Linux, linked statically and with no path of this machine in them.
/// Returns their directory.
pub(crate) fn build(architecture: Architecture, more: &[&str]) -> Result<PathBuf> {
    let cargo_home = programs::setting("CARGO_HOME").or_else(|| Some(programs::setting("HOME")?.join(".cargo")));
    let places = [(cargo_home.ok_or("set HOME or CARGO_HOME")?, "/cargo"), (workspace().canonicalize()?, "/berth")];
    let remapped = places.iter().map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display()));
    let linker = architecture.cross_compiler().map(|compiler| format!("-Clinker={compiler}"));
    let flags: Vec<String> = remapped.chain(["-Ctarget-feature=+crt-static".into()]).chain(linker).collect();
    // The controllers are built alone, so that the features which other packages turn on do not change them.
    for packages in [&CONTROLLERS, more].into_iter().filter(|packages| !packages.is_empty()) {
        let mut command = cargo();
        // The allocator's C code would hold the time of the build.
        command.env("SOURCE_DATE_EPOCH", "0").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        command.args(["build", "--release", "--locked", "--target", &architecture.rust_target()]);
        run(command.args(packages.iter().flat_map(|name| ["--package", name])))?;
    }
    Ok(build_directory()?.with_file_name(architecture.rust_target()).join("release"))
}

/// Builds the image for this machine's architecture, and packs the chart.
pub(crate) fn image() -> Result {
    let programs = build(Architecture::native()?, &[])?;
    run(packer("image")?.arg(programs))?;
    check_image()
}

struct ReleaseOptions<'a> {
    architectures: Vec<Architecture>,
    /// Directories that each hold a plugin which was built on macOS.
    macos_plugins: Vec<PathBuf>,
    registry: Option<&'a str>,
    download_url: &'a str,
}

impl<'a> ReleaseOptions<'a> {
    fn parse(arguments: &[&'a str]) -> Result<Self> {
        let architectures = Architecture::ALL.into();
        let mut options = Self { architectures, macos_plugins: Vec::new(), registry: None, download_url: "." };
        for pair in arguments.chunks(2) {
            match *pair {
                ["--architecture", name] => options.architectures = vec![Architecture::parse(name)?],
                ["--macos-plugin", directory] => options.macos_plugins.push(std::path::absolute(directory)?),
                ["--push", registry] => options.registry = Some(registry),
                ["--download-url", url] => options.download_url = url,
                _ => return Err(format!("release does not take `{}`; see `cargo xtask help`", pair.join(" ")).into()),
            }
        }
        // The first is the one that crane and `docker load` take from the file.
        options.architectures.sort_by_key(|architecture| !architecture.is_native());
        Ok(options)
    }
}

pub(crate) fn release(arguments: &[&str]) -> Result {
    let options = ReleaseOptions::parse(arguments)?;
    options.architectures.iter().try_for_each(|architecture| architecture.check_tools())?;
    let mut directories = Vec::new();
    for architecture in &options.architectures {
        let directory = build(*architecture, &[PLUGIN])?;
        for name in CONTROLLERS.iter().chain([&PLUGIN]) {
            run(architecture.command(&directory.join(name)).arg("--version"))?;
        }
        directories.push(directory);
    }
    if dist().exists() {
        fs::remove_dir_all(dist())?;
    }
    run(packer("release")?.arg(options.download_url).args(directories).args(&options.macos_plugins))?;
    if options.architectures.iter().any(|it| it.is_native()) { check_image() } else { validate_image() }?;
    let Some(registry) = options.registry else { return Ok(()) };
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

/// A command of berth-dist, which writes into `dist/`.
fn packer(subcommand: &str) -> Result<Command> {
    crate::build_all()?;
    let mut packer = Command::new(build_directory()?.join("berth-dist"));
    packer.current_dir(workspace()).args([subcommand, "dist"]);
    Ok(packer)
}

fn validate_image() -> Result {
    run(Command::new(programs::CRANE.provide()?).args(["validate", "--tarball"]).arg(image_file()))
}

/// Checks that crane finds the image valid, and that each controller runs with nothing but the image in sight.
fn check_image() -> Result {
    validate_image()?;
    let mut export = Command::new(programs::CRANE.provide()?);
    let root = unpack("root", export.args(["export", "-", "-"]).stdin(fs::File::open(image_file())?))?;
    for name in CONTROLLERS {
        let mut confined = Command::new("unshare");
        confined.args(["--map-root-user", "--root"]).arg(&root);
        run(confined.arg(Path::new("/usr/bin").join(name)).arg("--version"))?;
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
