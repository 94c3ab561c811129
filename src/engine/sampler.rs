use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;

use crate::Sampling;
use crate::llama::Token;

/// How many of the latest tokens the penalties look at.
const PENALTY_WINDOW: i32 = 64;
/// llama.cpp draws a fresh seed for this value.
const RANDOM_SEED: u32 = u32::MAX;

/// Picks tokens from logits.
pub(crate) trait Chooser: Send {
    /// Picks among the allowed tokens, without committing to the pick.
    fn choose(&mut self, logits: &[f32], allowed: Option<&dyn Fn(Token) -> bool>) -> Token;
    fn accept(&mut self, token: Token);
}

/// llama.cpp's samplers; plain greedy decoding needs none.
pub(crate) struct Sampler(Option<LlamaSampler>);

impl Sampler {
    pub fn new(sampling: &Sampling, vocabulary_size: usize) -> Self {
        let Sampling { temperature, top_k, top_p, min_p, repeat_penalty, frequency_penalty, presence_penalty, seed } =
            *sampling;
        let mut chain = Vec::new();
        if (repeat_penalty, frequency_penalty, presence_penalty) != (1.0, 0.0, 0.0) {
            chain.push(LlamaSampler::penalties(
                vocabulary_size as i32,
                PENALTY_WINDOW,
                repeat_penalty,
                frequency_penalty,
                presence_penalty,
            ));
        }
        if temperature > 0.0 {
            chain.extend([
                LlamaSampler::top_k(top_k.try_into().unwrap_or(0)),
                LlamaSampler::top_p(top_p, 1),
                LlamaSampler::min_p(min_p, 1),
                // Any lower, and the scaled logits overflow.
                LlamaSampler::temp(temperature.max(1e-6)),
                LlamaSampler::dist(seed.map_or(RANDOM_SEED, |seed| seed % RANDOM_SEED)),
            ]);
        } else if !chain.is_empty() {
            chain.push(LlamaSampler::greedy());
        }
        Self((!chain.is_empty()).then(|| LlamaSampler::chain_simple(chain)))
    }
}

impl Chooser for Sampler {
    fn choose(&mut self, logits: &[f32], allowed: Option<&dyn Fn(Token) -> bool>) -> Token {
        if let (None, None) = (&self.0, allowed) {
            return likeliest(logits);
        }
        let candidates = (0..)
            .zip(logits)
            .filter(|&(token, logit)| logit.is_finite() && allowed.is_none_or(|allowed| allowed(token)));
        let candidates = candidates.map(|(token, &logit)| LlamaTokenData::new(LlamaToken(token as i32), logit, 0.0));
        let mut candidates = LlamaTokenDataArray::from_iter(candidates, false);
        if candidates.data.is_empty() {
            return 0;
        }
        match &mut self.0 {
            Some(chain) => candidates.apply_sampler(chain),
            None => candidates.apply_sampler(&mut LlamaSampler::greedy()),
        }
        candidates.selected_token().map_or(0, |token| token.0 as Token)
    }

    fn accept(&mut self, token: Token) {
        if let Some(chain) = &mut self.0 {
            chain.accept(LlamaToken(token as i32));
        }
    }
}

/// Skips whole stretches that cannot win, a test that vectorises.
fn likeliest(logits: &[f32]) -> Token {
    const STRETCH: usize = 64;
    let mut best = (0, f32::NEG_INFINITY);
    for (start, stretch) in (0..).step_by(STRETCH).zip(logits.chunks(STRETCH)) {
        if stretch.iter().fold(false, |better, &logit| better | (logit > best.1)) {
            best = (start..)
                .zip(stretch)
                .fold(best, |best, (token, &logit)| if logit > best.1 { (token, logit) } else { best });
        }
    }
    best.0
}
