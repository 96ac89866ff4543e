//! `cargo xtask`. It uses the standard library alone, so that it compiles in a second or two.

#![forbid(unsafe_code)]

mod architecture;
mod debian;
mod e2e;
mod import_cycles;
mod layering;
mod programs;
mod release;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo            Start a control plane and the controllers, and show work flowing through them
  up              Start the same cluster, print its kubeconfig, and keep it until Ctrl-C
  test [ARGS...]  Run every test; ARGS go to `cargo test`
  e2e             Run the image and the packaged chart on a real kubelet; needs root
  chaos --seed N  Run the controllers under load and faults, and check their promises; see chaos --help
  bench [ARGS...] Measure the release build beside the floor and any peers; see bench --help
  lint            Run rustfmt, clippy, and the checks of layering, imports, licences and sources
  codegen         Write the CRDs, parts of the chart and the reference pages from the source
  image           Build the image for this machine, check it, and put it and the chart into dist/
  release         Build the image for amd64 and arm64, the chart, archives, SBOM and checksums into dist/
    --architecture NAME   Build only for amd64, or only for arm64
    --macos-plugin DIR    Also pack the kubectl-berth in DIR, which was built on macOS; may be repeated
    --download-url URL    Where the archives will be published, for the krew manifest
    --push REGISTRY/PATH  Push the image and the chart there";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        all @ (["demo" | "up"] | ["chaos", ..]) => programs::provide().and_then(|()| become_dev_tool(all)),
        all @ ["codegen"] => become_dev_tool(all),
        ["test", rest @ ..] => test(rest),
        ["e2e"] => e2e::run(),
        ["bench", rest @ ..] => bench(rest),
        ["lint"] => lint(),
        ["image"] => release::image(),
        ["release", options @ ..] => release::release(options),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        other => Err(format!("`{}` is not a command\n\n{USAGE}", other.join(" ")).into()),
    };
    if let Err(error) = result {
        eprintln!("xtask: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(arguments: &[&str]) -> Result {
    programs::provide()?;
    programs::provide_oldest()?;
    if let Err(error) = debian::provide_chromium() {
        eprintln!("xtask: the dashboard's tests will fail: {error}");
    }
    // The black-box tests run the binaries, which `cargo test` alone would leave stale.
    build_all()?;
    run(cargo().args(["test", "--workspace", "--locked"]).args(arguments))
}

fn bench(arguments: &[&str]) -> Result {
    programs::provide()?;
    let directory = release::build(architecture::Architecture::native()?, &["kubectl-berth", "berth-bench"])?;
    if !directory.join("programs").exists() {
        std::os::unix::fs::symlink(build_directory()?.join("programs"), directory.join("programs"))?;
    }
    Err(Command::new(directory.join("berth-bench")).args(arguments).exec().into())
}

fn lint() -> Result {
    for manifest in ["Cargo.toml", programs::FETCHER_MANIFEST] {
        run(cargo().args(["fmt", "--all", "--check", "--manifest-path", manifest]))?;
    }
    layering::check()?;
    import_cycles::check()?;
    let mut deny = Command::new(programs::CARGO_DENY.provide()?);
    run(deny.current_dir(workspace()).env("CARGO", env!("CARGO")).args(["--locked", "check", "licenses", "sources"]))?;
    let strictly = ["--all-targets", "--locked", "--", "--deny", "warnings"];
    run(cargo().args(["clippy", "--workspace"]).args(strictly))?;
    run(programs::fetcher("clippy").args(strictly))
}

/// Replaces this process, so that signals and the exit code need no passing on.
fn become_dev_tool(arguments: &[&str]) -> Result {
    build_all()?;
    Err(Command::new(std::env::current_exe()?.with_file_name("berth-dev")).args(arguments).exec().into())
}

/// A subset would resolve other features, and compile the libraries again.
fn build_all() -> Result {
    run(cargo().args(["build", "--workspace", "--locked"]))
}

fn workspace() -> PathBuf {
    // Cargo sets this for `cargo run` too. The compiled-in value is stale in a target directory that has been copied.
    let own = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&own).join("..")
}

/// Where cargo puts this profile's binaries.
fn build_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().ok_or("xtask lies in no directory")?.to_owned())
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace());
    // `cargo run` sets these for xtask. Build scripts watch some, and would run again on every change of caller.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn run(command: &mut Command) -> Result {
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    match command.status().map_err(|error| format!("cannot run {program}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("`{program} {}` failed ({status})", arguments.join(" ")).into()),
    }
}
