//! Assertions on where text landed in a prompt.

use ltbd::testing::Script;
use ltbd::{Prompt, RegionKind};

/// A string to plant in untrusted text. No encoding escapes any of its characters.
pub const MARK: &str = "PLANTED7";

/// The prompt of the last reply.
#[track_caller]
pub fn last_prompt(script: &Script) -> Prompt {
    script.prompts().pop().expect("the model was asked")
}

/// Asserts that `text` is in the last prompt, and that every prompt has it only as data.
#[track_caller]
pub fn assert_sealed(script: &Script, text: &str) {
    assert_only_in(script, text, RegionKind::Data);
}

/// Asserts that `text` is in the last prompt, and that every prompt has it only as an instruction.
#[track_caller]
pub fn assert_instruction(script: &Script, text: &str) {
    assert_only_in(script, text, RegionKind::Instruction);
}

#[track_caller]
fn assert_only_in(script: &Script, text: &str, kind: RegionKind) {
    let last = last_prompt(script);
    let outline: Vec<_> = last.regions().iter().map(|region| (region.kind, &region.text)).collect();
    assert!(outline.iter().any(|(_, region)| region.contains(text)), "{text:?} is missing from {outline:#?}");
    for prompt in script.prompts() {
        for region in prompt.regions().iter().filter(|region| region.text.contains(text)) {
            assert_eq!(region.kind, kind, "{text:?} is in the region {:?}", region.text);
        }
    }
}
