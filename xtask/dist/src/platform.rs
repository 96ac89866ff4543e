//! The platforms that berth is released for.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::archive::read;

/// An operating system and a processor, with the names that Go, OCI and krew use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Platform {
    pub os: &'static str,
    pub architecture: &'static str,
}

impl Platform {
    /// Reads from a program's header what it was built for, so that nothing can be released under a wrong name.
    fn of_program(program: &[u8]) -> Option<Self> {
        let (os, architecture) = match (program.get(..4)?, program.get(4..8)?, program.get(18..20)?) {
            (b"\x7fELF", _, [0x3e, 0]) => ("linux", "amd64"),
            (b"\x7fELF", _, [0xb7, 0]) => ("linux", "arm64"),
            (MACH_O, [0x07, 0, 0, 1], _) => ("darwin", "amd64"),
            (MACH_O, [0x0c, 0, 0, 1], _) => ("darwin", "arm64"),
            _ => return None,
        };
        Some(Self { os, architecture })
    }

    pub(crate) fn is_linux(self) -> bool {
        self.os == "linux"
    }
}

/// The first bytes of a 64-bit program for macOS.
const MACH_O: &[u8] = &[0xcf, 0xfa, 0xed, 0xfe];

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.os, self.architecture)
    }
}

/// Programs that were all built for one platform.
pub(crate) struct Build {
    pub platform: Platform,
    pub programs: Vec<(&'static str, Vec<u8>)>,
}

impl Build {
    pub(crate) fn read(directory: &Path, names: &[&'static str]) -> Result<Self> {
        let (mut common, mut programs) = (None, Vec::new());
        for name in names {
            let path = directory.join(name);
            let program = read(&path)?;
            let Some(platform) = Platform::of_program(&program) else {
                bail!("{} is not a program for Linux or macOS on amd64 or arm64", path.display());
            };
            let common = *common.get_or_insert(platform);
            ensure!(
                platform == common,
                "{} is for {platform}, but the programs beside it are for {common}",
                path.display()
            );
            programs.push((*name, program));
        }
        let Some(platform) = common else { bail!("no program was named") };
        Ok(Self { platform, programs })
    }

    /// Reads the same programs from each directory. No two may be for the same platform.
    pub(crate) fn read_each(directories: &[&Path], names: &[&'static str]) -> Result<Vec<Self>> {
        let mut builds = Vec::<Self>::new();
        for directory in directories {
            let build = Self::read(directory, names)?;
            let is_new = builds.iter().all(|other| other.platform != build.platform);
            ensure!(is_new, "{} is a second build for {}", directory.display(), build.platform);
            builds.push(build);
        }
        Ok(builds)
    }
}
