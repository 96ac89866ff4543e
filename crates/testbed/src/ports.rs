//! Ports for the servers that the testbed starts.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Result, bail};

use crate::lock;

/// The ports that are given out. They are below the ephemeral range, where an outgoing connection might take one before
/// its server binds it.
const PORTS: Range<u16> = 10_000..32_000;
const BLOCK_SIZE: u16 = 100;

/// A source of ports that gives each out once. A server leaves its port unbound for seconds while it starts or
/// restarts, so a port that can be bound may still be spoken for.
struct Ports {
    /// One locked file for each block of ports, which keeps other processes from using that block.
    claims: Vec<File>,
    unused: Range<u16>,
}

impl Ports {
    const fn new() -> Self {
        Self { claims: Vec::new(), unused: 0..0 }
    }

    fn take(&mut self) -> Result<u16> {
        loop {
            match self.unused.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()) {
                Some(port) => return Ok(port),
                None => self.claim_block()?,
            }
        }
    }

    fn claim_block(&mut self) -> Result<()> {
        let folder = std::env::temp_dir().join(format!("berth-ports-{}", rustix::process::getuid().as_raw()));
        fs::create_dir_all(&folder)?;
        // A random order, since a testbed of another user does not see these locks.
        let mut blocks: Vec<u16> = PORTS.step_by(BLOCK_SIZE.into()).collect();
        fastrand::shuffle(&mut blocks);
        for first in blocks {
            let claim = File::create(folder.join(first.to_string()))?;
            if claim.try_lock().is_ok() {
                self.claims.push(claim);
                self.unused = first..first + BLOCK_SIZE;
                return Ok(());
            }
        }
        bail!("no port is free")
    }
}

/// A free port, which no testbed is given again while this process runs.
pub fn free_port() -> Result<u16> {
    static SOURCE: Mutex<Ports> = Mutex::new(Ports::new());
    lock(&SOURCE).take()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_port_is_given_out_twice_though_none_is_bound() {
        let mut sources = [Ports::new(), Ports::new()];
        let ports: BTreeSet<u16> = (0..4000).map(|turn| sources[turn % 2].take().unwrap()).collect();
        assert_eq!(ports.len(), 4000);
    }
}
