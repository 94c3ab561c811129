use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ltbd::Protection;
use ltbd::gate::AllowTools;
use ltbd_openai::{Endpoint, Marker, Server};

use crate::model::GuardArgs;

#[derive(clap::Args)]
pub struct Serve {
    /// The address to listen on; any but loopback needs an API key
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 8484)]
    port: u16,
    /// The key that clients must send as a bearer token
    #[arg(long, value_name = "KEY", env = "LTBD_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Release calls to these tools even after untrusted data; '*' suits a client that asks its user
    #[arg(long, value_name = "GLOB")]
    allow_tool: Vec<String>,
    /// Also seal from the first OPEN in a message to its last CLOSE
    #[arg(long, num_args = 2, value_names = ["OPEN", "CLOSE"], allow_hyphen_values = true)]
    seal_between: Vec<String>,
    /// Also seal from the first OPEN in a message to the message's end
    #[arg(long, value_name = "OPEN", allow_hyphen_values = true)]
    seal_from: Vec<String>,
    #[command(flatten)]
    guard: GuardArgs,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        // Loading may mean a download, so whatever else can be wrong is found first.
        let approver = AllowTools::new(&self.allow_tool)?;
        let pairs = self.seal_between.as_chunks().0.iter().map(|[start, end]| Marker::between(start, end));
        let markers: Vec<_> =
            pairs.chain(self.seal_from.iter().map(|open| Marker::to_end(open))).collect::<Result<_, _>>()?;
        let endpoint = Endpoint::bind(SocketAddr::new(self.host, self.port), self.api_key).await?;
        let guard = self.guard.builder()?.load().await?;

        let stop = stop_signal()?;
        if guard.protection() == Protection::SealOnly {
            eprintln!("note: seal-only mode: no trained delimiters, so the model may obey data");
        }
        eprintln!("serving {} at {}", guard.model_name(), endpoint.base_url());
        Ok(Server::new(guard).approver(approver).markers(markers).serve(endpoint, stop).await?)
    }
}

/// Listens from the moment of the call, so that no signal is missed before the first poll.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
