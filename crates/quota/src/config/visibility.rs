//! The key `visibilityServer`.

use std::net::IpAddr;
use std::num::NonZeroU16;

use super::error::ConfigError;
use super::section::Section;

const DEFAULT_PORT: u16 = 8082;

/// What a Configuration file says of the visibility API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VisibilityServer {
    #[default]
    Unset,
    /// It is served on this port of this address, or of every address.
    At(Option<IpAddr>, u16),
    /// The feature gate `VisibilityOnDemand` is off.
    Off,
}

pub(super) fn read(section: &mut Section) -> Result<VisibilityServer, ConfigError> {
    let address = section.take("bindAddress")?;
    Ok(VisibilityServer::At(address, section.take("bindPort")?.map_or(DEFAULT_PORT, NonZeroU16::get)))
}
