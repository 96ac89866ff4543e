//! The processors that berth is built for on Linux, and the tools that another than this machine's takes.

use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::programs::find_on_path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Architecture {
    /// The name in an image index, and in Debian's packages.
    oci_name: &'static str,
    /// The name in Rust's targets, and in those of GCC and QEMU.
    rust_name: &'static str,
}

impl Architecture {
    pub(crate) const ALL: [Self; 2] =
        [Self { oci_name: "amd64", rust_name: "x86_64" }, Self { oci_name: "arm64", rust_name: "aarch64" }];

    pub(crate) fn parse(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.oci_name == name);
        Ok(found.ok_or_else(|| format!("`{name}` is neither amd64 nor arm64"))?)
    }

    pub(crate) fn native() -> Result<Self> {
        Ok(Self::ALL.into_iter().find(|it| it.is_native()).ok_or("berth is built only on amd64 and arm64")?)
    }

    pub(crate) fn is_native(self) -> bool {
        self.rust_name == std::env::consts::ARCH
    }

    pub(crate) fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.rust_name)
    }

    pub(crate) fn cross_compiler(self) -> Option<String> {
        (!self.is_native()).then(|| format!("{}-linux-gnu-gcc", self.rust_name))
    }

    fn emulator(self) -> Option<String> {
        (!self.is_native()).then(|| format!("qemu-{}", self.rust_name))
    }

    /// The command that runs a program of this architecture on this machine.
    pub(crate) fn command(self, program: &Path) -> Command {
        let Some(emulator) = self.emulator() else { return Command::new(program) };
        let mut command = Command::new(emulator);
        command.arg(program);
        command
    }

    /// Fails if a tool is missing, which the build itself would show only after many minutes.
    pub(crate) fn check_tools(self) -> Result {
        let libraries =
            Command::new("rustc").args(["--print", "target-libdir", "--target", &self.rust_target()]).output()?;
        let has_target = Path::new(String::from_utf8(libraries.stdout)?.trim()).is_dir();
        let has_programs =
            [self.cross_compiler(), self.emulator()].iter().flatten().all(|it| find_on_path(it).is_some());
        if has_target && has_programs {
            return Ok(());
        }
        let (name, target, native) = (self.oci_name, self.rust_target(), Self::native()?.oci_name);
        Err(format!(
            "building for {name} needs a Rust target, a cross compiler and QEMU. On Debian or Ubuntu:\n\n  \
             rustup target add {target}\n  apt-get install crossbuild-essential-{name} qemu-user\n\n\
             To release for this machine's processor alone, add --architecture {native}"
        )
        .into())
    }
}
