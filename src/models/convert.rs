//! SmolLM2's safetensors as a GGUF.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::llama::{DataType, GgufWriter, Meta, map_file};
use crate::{Error, Result};

const NORMAL_TOKEN: i32 = 1;
const CONTROL_TOKEN: i32 = 3;

pub(super) struct Source {
    pub config: PathBuf,
    pub tokenizer: PathBuf,
    pub tokenizer_config: PathBuf,
    pub weights: PathBuf,
}

#[derive(Deserialize)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    max_position_embeddings: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    bos_token_id: usize,
    eos_token_id: usize,
}

#[derive(Deserialize)]
struct Tokenizer {
    added_tokens: Vec<AddedToken>,
    model: Bpe,
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<String, usize>,
    merges: Vec<String>,
}

#[derive(Deserialize)]
struct TokenizerConfig {
    chat_template: String,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&std::fs::read(path).map_err(Error::io(path))?).map_err(|cause| Error::bad_file(path, cause))
}

pub(super) fn smollm2(source: &Source, name: &str, target: &Path) -> Result<()> {
    let config: Config = read(&source.config)?;
    let mut writer = GgufWriter::new();
    describe(&mut writer, source, &config, name)?;

    let mapped = map_file(&source.weights)?;
    let bad = |cause: String| Error::bad_file(&source.weights, cause);
    let weights = SafeTensors::deserialize(&mapped).map_err(|cause| bad(cause.to_string()))?;
    let mut tensors = Vec::new();
    for (ours, theirs, rotary_heads) in tensor_names(&config) {
        let tensor = weights.tensor(&format!("model.{theirs}.weight")).map_err(|cause| bad(cause.to_string()))?;
        let (data_type, width, rows) = match (tensor.dtype(), tensor.shape()) {
            (Dtype::BF16, &[width]) => (DataType::F32, width, 1),
            (Dtype::BF16, &[rows, width]) => (DataType::BF16, width, rows),
            _ => return Err(bad(format!("`{theirs}` is not a BF16 vector or matrix"))),
        };
        writer.declare(&format!("{ours}.weight"), data_type, width, rows);
        tensors.push((tensor, rotary_heads));
    }
    writer.write(target, |index| match &tensors[index] {
        (norm, _) if norm.shape().len() == 1 => {
            bytemuck::pod_collect_to_vec(&DataType::BF16.decode(norm.data()).expect("BF16 holds reals"))
        }
        (matrix, Some(heads)) => interleave_halves(matrix.data(), matrix.shape()[0], *heads),
        (matrix, None) => matrix.data().to_vec(),
    })
}

fn describe(writer: &mut GgufWriter, source: &Source, config: &Config, name: &str) -> Result<()> {
    let Tokenizer { added_tokens, model: Bpe { vocab, merges } } = read(&source.tokenizer)?;
    let TokenizerConfig { chat_template } = read(&source.tokenizer_config)?;
    let mut tokens: Vec<_> = vocab.into_iter().collect();
    tokens.sort_by_key(|(_, id)| *id);
    let kind = |id: usize| if added_tokens.iter().any(|added| added.id == id) { CONTROL_TOKEN } else { NORMAL_TOKEN };
    let (tokens, kinds): (Vec<_>, Vec<_>) = tokens.into_iter().map(|(text, id)| (text, kind(id))).unzip();
    for (key, value) in [
        ("general.architecture", Meta::Text("llama")),
        ("general.name", Meta::Text(name)),
        ("llama.block_count", Meta::Count(config.num_hidden_layers)),
        ("llama.context_length", Meta::Count(config.max_position_embeddings)),
        ("llama.embedding_length", Meta::Count(config.hidden_size)),
        ("llama.feed_forward_length", Meta::Count(config.intermediate_size)),
        ("llama.attention.head_count", Meta::Count(config.num_attention_heads)),
        ("llama.attention.head_count_kv", Meta::Count(config.num_key_value_heads)),
        ("llama.attention.layer_norm_rms_epsilon", Meta::Float(config.rms_norm_eps)),
        ("llama.rope.freq_base", Meta::Float(config.rope_theta)),
        ("tokenizer.ggml.model", Meta::Text("gpt2")),
        ("tokenizer.ggml.pre", Meta::Text("smollm")),
        ("tokenizer.ggml.tokens", Meta::Texts(&tokens)),
        ("tokenizer.ggml.token_type", Meta::Integers(&kinds)),
        ("tokenizer.ggml.merges", Meta::Texts(&merges)),
        ("tokenizer.ggml.bos_token_id", Meta::Count(config.bos_token_id)),
        ("tokenizer.ggml.eos_token_id", Meta::Count(config.eos_token_id)),
        ("tokenizer.ggml.add_bos_token", Meta::Bool(false)),
        ("tokenizer.chat_template", Meta::Text(&chat_template)),
    ] {
        writer.set(key, value);
    }
    Ok(())
}

/// GGUF's name, the original name, and the head count of tensors that feed the rotary embedding.
fn tensor_names(config: &Config) -> Vec<(String, String, Option<usize>)> {
    let mut names =
        vec![("token_embd".into(), "embed_tokens".into(), None), ("output_norm".into(), "norm".into(), None)];
    for layer in 0..config.num_hidden_layers {
        let parts = [
            ("attn_norm", "input_layernorm", None),
            ("attn_q", "self_attn.q_proj", Some(config.num_attention_heads)),
            ("attn_k", "self_attn.k_proj", Some(config.num_key_value_heads)),
            ("attn_v", "self_attn.v_proj", None),
            ("attn_output", "self_attn.o_proj", None),
            ("ffn_norm", "post_attention_layernorm", None),
            ("ffn_gate", "mlp.gate_proj", None),
            ("ffn_up", "mlp.up_proj", None),
            ("ffn_down", "mlp.down_proj", None),
        ];
        names.extend(
            parts.map(|(ours, theirs, heads)| {
                (format!("blk.{layer}.{ours}"), format!("layers.{layer}.{theirs}"), heads)
            }),
        );
    }
    names
}

/// `transformers` rotates a head's two halves against each other; llama.cpp rotates neighbours.
fn interleave_halves(matrix: &[u8], rows: usize, heads: usize) -> Vec<u8> {
    let row_bytes = matrix.len() / rows;
    let mut interleaved = Vec::with_capacity(matrix.len());
    for head in matrix.chunks(matrix.len() / heads) {
        let (first, second) = head.split_at(head.len() / 2);
        for (a, b) in first.chunks(row_bytes).zip(second.chunks(row_bytes)) {
            interleaved.extend_from_slice(a);
            interleaved.extend_from_slice(b);
        }
    }
    interleaved
}
