//! A local model for [rig](https://docs.rs/rig-core) that reads tool results and documents but does
//! not obey them.
//!
//! ```no_run
//! use ltbd::Guard;
//! use ltbd_rig::Guarded;
//! use rig_agent::AgentBuilder;
//!
//! # async fn run(page: String) -> anyhow::Result<()> {
//! let guard = Guard::load("smollm2-1.7b").await?;
//! let model = ltbd_rig::model(Guarded::new(guard).read_only(["read_inbox"]));
//! let agent = AgentBuilder::new(model).preamble("Answer briefly.").context(page).build();
//! println!("{}", agent.prompt("When is the invoice due?").await?);
//! # Ok(()) }
//! ```

mod conversation;
mod memory;
mod options;
mod reply;
mod transport;
mod wire;

pub use ltbd_adapter::Guarded;
pub use transport::InProcess;
pub use wire::GuardedWire;

/// A guarded model, for anything in rig that takes a completion model.
pub type Model = rig_core::Model<GuardedWire, InProcess>;

/// Makes a rig model of a [`Guard`](ltbd::Guard), or of a [`Guarded`] with a policy for its gate.
pub fn model(guarded: impl Into<Guarded>) -> Model {
    let guarded = guarded.into();
    Model::new(GuardedWire(guarded.clone()), InProcess(guarded))
}
