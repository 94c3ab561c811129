use std::fmt;
use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::Error;

/// A socket that is safe to serve on: it is on loopback, or has an API key.
pub struct Endpoint {
    pub(crate) listener: TcpListener,
    pub(crate) api_key: Option<String>,
    address: SocketAddr,
}

impl Endpoint {
    /// Listens on `address`; port 0 picks a free one. With a key, clients must send it as a bearer token.
    pub async fn bind(address: SocketAddr, api_key: Option<String>) -> Result<Self, Error> {
        match &api_key {
            None if !address.ip().is_loopback() => return Err(Error::KeyRequired(address.ip())),
            Some(key) if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(Error::UnusableKey);
            }
            _ => {}
        }
        let failed = |cause| Error::Listen { address, cause };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, api_key })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What to give an OpenAI client, such as `http://127.0.0.1:8484/v1`.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }
}

/// Leaves out the key.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("address", &self.address).finish_non_exhaustive()
    }
}
