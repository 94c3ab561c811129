//! How the model describes itself to rig, which reshapes each request to suit.

use ltbd::{Conversation, Event, Options};
use ltbd_adapter::Guarded;
use rig_core::completion::options::{OptionFields, OptionMap};
use rig_core::completion::{Accepts, CompletionRequest, ProviderCapabilities, ReplayTarget};
use rig_core::error::EncodeError;
use rig_core::message::Api;
use rig_core::operation::Completion;
use rig_core::wire::{Capabilities, Descriptor, Mode, Wire};

use crate::reply::{EventDecoder, GuardReport};
use crate::{conversation, options};

const PROVIDER: &str = "ltbd";

/// The half of a [`Model`](crate::Model) that translates requests and replies.
#[derive(Clone, Debug)]
pub struct GuardedWire(pub(crate) Guarded);

impl Wire for GuardedWire {
    type Op = Completion;
    type Payload = (Conversation, Options);
    type Frame = Event;
    type Event = Event;
    type Decoder<'id> = EventDecoder;
    type Reassembler = GuardReport;

    fn describe(&self) -> Descriptor<'_> {
        let capabilities = ProviderCapabilities::new().with_native_output_tool_composition(true);
        Descriptor::new(PROVIDER).model(self.model()).capabilities(Capabilities::completion(capabilities)).replay(self)
    }

    fn encode(&self, request: CompletionRequest, _: Mode) -> Result<Self::Payload, EncodeError> {
        let options = options::translate(&self.0, &request).map_err(EncodeError::request)?;
        let chat = conversation::translate(request.chat_history, &request.documents).map_err(EncodeError::request)?;
        Ok((chat, options))
    }

    fn decoder<'id>(&self) -> Self::Decoder<'id> {
        EventDecoder
    }
}

impl ReplayTarget for GuardedWire {
    fn api(&self) -> Api {
        Api::from_static(PROVIDER)
    }

    fn provider(&self) -> &str {
        PROVIDER
    }

    fn model(&self) -> &str {
        self.0.guard().model_name()
    }

    /// Everything, so that what the model cannot read is refused here and not dropped by rig.
    fn accepts(&self, _: &str) -> Accepts {
        Accepts::ALL
    }

    fn map_options(&self, _: &CompletionRequest, fields: OptionFields<'_>) -> OptionMap {
        options::support(fields)
    }

    /// Otherwise a request without tools has its earlier results rewritten as the user's words.
    fn declares_tools(&self, _: &CompletionRequest) -> bool {
        true
    }

    /// Otherwise documents are moved into the history.
    fn takes_documents(&self) -> bool {
        true
    }
}
