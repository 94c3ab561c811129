use std::io;
use std::net::{IpAddr, SocketAddr};

/// Why a server could not be set up or kept running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Other machines could reach the address, and there is no key.
    #[error("{0} is not a loopback address, so it needs an API key (`--api-key`, or LTBD_API_KEY)")]
    KeyRequired(IpAddr),
    /// No client could send the key.
    #[error("the API key must be one or more visible ASCII characters, with no spaces")]
    UnusableKey,
    /// A marker would match everywhere, or is too long to compile.
    #[error("a marker must hold more than white space, and be at most a few kilobytes long")]
    UnusableMarker,
    /// The socket failed.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// Where the server was to listen.
        address: SocketAddr,
        /// What the system reported.
        cause: io::Error,
    },
}
