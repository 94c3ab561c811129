//! What sets each architecture apart. Biases, extra norms and fused matrices show in the tensors.

use crate::llama::Gguf;
use crate::llama::graph::{Activation, Rope};
use crate::{Error, Result, TRAINABLE};

/// How one layer sees positions.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub rope: Option<Rope>,
    /// A sliding window's length.
    pub window: Option<usize>,
}

pub(crate) struct Architecture {
    pub width: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_width: usize,
    pub(super) feed_forward: usize,
    pub(super) epsilon: f32,
    pub(super) activation: Activation,
    /// Applies to token rows, and not to supplied vectors.
    pub token_scale: f32,
    /// Applies to both.
    pub(super) input_scale: f32,
    pub(super) attention_scale: f32,
    pub(super) residual_scale: f32,
    pub(super) logit_scale: f32,
    /// The tensor that divides the rotary frequencies.
    pub(super) rope_factors: &'static str,
    pub(super) layers: Vec<Reach>,
}

impl Architecture {
    /// `context` is the size that the model is served with, which can change its rotary factors.
    pub fn of(gguf: &Gguf, context: usize) -> Result<Self> {
        let name = gguf.architecture();
        let unsupported = |what: String| {
            Error::Training(format!(
                "{what} is not supported; the trainer supports dense models of {}",
                TRAINABLE.join(", ")
            ))
        };
        if !TRAINABLE.contains(&name.as_str()) {
            return Err(unsupported(format!("the `{name}` architecture")));
        }
        let float = |key: &str| gguf.hyperparameter(key).map(|value| value as f32).filter(|&value| value > 0.0);
        let count = |key: &str| float(key).map(|value| value as usize);
        let required =
            |key: &str| count(key).ok_or_else(|| unsupported(format!("a model without one `{key}` for all layers")));
        if let Some(key) = ["expert_count", "final_logit_softcapping"].into_iter().find(|key| float(key).is_some()) {
            return Err(unsupported(format!("a model with `{key}`")));
        }

        let (width, heads, depth) =
            (required("embedding_length")?, required("attention.head_count")?, required("block_count")?);
        let head_width = count("attention.key_length").unwrap_or(width / heads);
        let original_context =
            count("rope.scaling.original_context_length").map_or_else(|| required("context_length"), Ok)?;
        let scaling = gguf.text(&format!("{name}.rope.scaling.type")).unwrap_or_default();
        let rope = Rope {
            dimensions: count("rope.dimension_count").unwrap_or(head_width),
            halves: matches!(name.as_str(), "qwen2" | "qwen3" | "gemma3" | "phi3"),
            base: float("rope.freq_base").unwrap_or(10_000.0),
            scale: float("rope.scaling.factor").filter(|_| scaling != "none").map_or(1.0, f32::recip),
            magnitude: float("rope.scaling.attn_factor").unwrap_or(1.0),
            yarn: (scaling == "yarn").then_some(original_context),
        };
        let mut this = Self {
            width,
            heads,
            kv_heads: count("attention.head_count_kv").unwrap_or(heads),
            head_width,
            feed_forward: required("feed_forward_length")?,
            epsilon: float("attention.layer_norm_rms_epsilon").unwrap_or(1e-5),
            activation: Activation::Silu,
            token_scale: 1.0,
            input_scale: 1.0,
            attention_scale: (head_width as f32).sqrt().recip(),
            residual_scale: 1.0,
            logit_scale: 1.0,
            rope_factors: match gguf.tensors().contains_key("rope_freqs.weight") {
                true => "rope_freqs",
                false if context > original_context => "rope_factors_long",
                false => "rope_factors_short",
            },
            layers: vec![Reach { rope: Some(rope), window: None }; depth],
        };

        match name.as_str() {
            "smollm3" => this.layers.iter_mut().skip(3).step_by(4).for_each(|layer| layer.rope = None),
            "gemma3" => {
                this.activation = Activation::Gelu;
                this.token_scale = (width as f32).sqrt();
                // The 27B, which llama.cpp also knows by its depth.
                if depth == 62 {
                    this.attention_scale = ((width / heads) as f32).sqrt().recip();
                }
                let period = count("attention.sliding_window_pattern").unwrap_or(6);
                let rope = Some(Rope { base: float("rope.freq_base_swa").unwrap_or(10_000.0), scale: 1.0, ..rope });
                if let window @ Some(_) = count("attention.sliding_window") {
                    (1..)
                        .zip(&mut this.layers)
                        .filter(|(place, _)| place % period != 0)
                        .for_each(|(_, layer)| *layer = Reach { rope, window });
                }
            }
            "granite" => {
                this.input_scale = float("embedding_scale").unwrap_or(1.0);
                this.attention_scale = float("attention.scale").unwrap_or(this.attention_scale);
                this.residual_scale = float("residual_scale").unwrap_or(1.0);
                this.logit_scale = float("logit_scale").map_or(1.0, f32::recip);
                if gguf.hyperparameter("rope.scaling.finetuned") == Some(0.0) {
                    this.layers.iter_mut().for_each(|layer| layer.rope = None);
                }
            }
            _ => {}
        }
        Ok(this)
    }
}
