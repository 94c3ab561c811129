//! The trainer's speed on a fixed shape of example, for comparison with other frameworks.

use std::time::Instant;

use super::{Loss, batch_gradient};
use crate::corpus::Dice;
use crate::llama::Token;
use crate::network::{Network, Sample};
use crate::pack::Vectors;
use crate::prompt::Input;
use crate::{GuardBuilder, Result};

const BATCH: usize = 8;
const PROMPT: usize = 200;
const REPLY: usize = 64;
const SLOTS: [usize; 4] = [24, 44, 46, 194];

/// Times steps of eight random examples, each a 200-token prompt with two 64-token replies. This blocks.
#[doc(hidden)]
pub fn examples_per_second(model: &GuardBuilder, steps: usize) -> Result<f64> {
    let (gguf, fingerprint) = model.open()?;
    let network = Network::load(&gguf, model.context_size(&gguf)?, model.hardware()?)?;
    let mut dice = Dice::new(0, 0);
    let vectors = Vectors {
        width: fingerprint.width,
        values: (0..SLOTS.len() * fingerprint.width).map(|_| 0.1 * dice.noise()).collect(),
    };
    let mut tokens = |count: usize| (0..count).map(|_| dice.below(256) as Token).collect::<Vec<_>>();
    let mut seconds = Vec::new();
    for _ in 0..=steps {
        let sample = |_| {
            let mut prompt: Vec<_> = tokens(PROMPT).into_iter().map(Input::Token).collect();
            (0..).zip(SLOTS).for_each(|(slot, position)| prompt[position] = Input::Slot(slot));
            Sample::at_slots(prompt, [tokens(REPLY), tokens(REPLY)])
        };
        let start = Instant::now();
        batch_gradient(&network, (0..BATCH).map(sample).collect(), &vectors, Loss { lambda: 0.5, beta: 0.1 })?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    // The first step warms up.
    seconds[1..].sort_by(f64::total_cmp);
    Ok(BATCH as f64 / seconds[steps.div_ceil(2)])
}
