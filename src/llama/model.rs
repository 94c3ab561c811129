//! A loaded model and its vocabulary.

use std::ptr::NonNull;

use super::{Gguf, Token, c_path, sys};
use crate::{Error, Result};

/// Where a model's weights go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Nowhere: only the vocabulary is loaded.
    VocabularyOnly,
    /// This many layers on the GPU, and the rest on the CPU.
    GpuLayers(usize),
}

/// What a token is for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct TokenClass {
    /// CONTROL, USER_DEFINED or UNKNOWN.
    pub reserved: bool,
    pub ends_reply: bool,
    /// The tokenizer drops white space that follows it.
    pub strips_after: bool,
}

pub(crate) struct Model {
    pub(super) raw: NonNull<sys::llama_model>,
    vocab: *const sys::llama_vocab,
}

// SAFETY: llama.cpp does not change a model after loading it, and tokenising is thread-safe.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}

impl Model {
    pub fn load(gguf: &Gguf, placement: Placement) -> Result<Self> {
        check_what_would_abort(gguf)
            .map_err(|problem| Error::bad_file(gguf.path(), format!("the GGUF is damaged: {problem}")))?;
        // SAFETY: the overrides end with a zeroed entry, and all that the parameters point to outlives the call.
        let raw = unsafe {
            // SentencePiece would add a space to every region; the prompt module adds those that belong.
            let mut overrides: [sys::llama_model_kv_override; 2] = std::mem::zeroed();
            overrides[0].tag = sys::LLAMA_KV_OVERRIDE_TYPE_BOOL;
            for (slot, byte) in overrides[0].key.iter_mut().zip(b"tokenizer.ggml.add_space_prefix") {
                *slot = *byte as _;
            }
            let mut no_devices = [std::ptr::null_mut()];
            let mut params = sys::llama_model_default_params();
            params.kv_overrides = overrides.as_ptr();
            #[cfg(target_os = "linux")]
            let mut watch = super::huge_pages::Watch::start();
            #[cfg(target_os = "linux")]
            watch.attach(&mut params);
            match placement {
                Placement::VocabularyOnly => params.vocab_only = true,
                Placement::GpuLayers(0) => params.devices = no_devices.as_mut_ptr(),
                Placement::GpuLayers(layers) => params.n_gpu_layers = layers.try_into().unwrap_or(i32::MAX),
            }
            sys::llama_model_load_from_file(c_path(gguf.path())?.as_ptr(), params)
        };
        let raw = NonNull::new(raw).ok_or_else(|| {
            let problem =
                format!("llama.cpp cannot load this `{}` model; its log gives the reason", gguf.architecture());
            Error::bad_file(gguf.path(), problem)
        })?;
        // SAFETY: the vocabulary lives as long as the model.
        let model = Self { raw, vocab: unsafe { sys::llama_model_get_vocab(raw.as_ptr()) } };
        // SAFETY: as above.
        match unsafe { sys::llama_vocab_type(model.vocab) } {
            sys::LLAMA_VOCAB_TYPE_NONE => Err(Error::bad_file(gguf.path(), "the model has no tokenizer")),
            _ => Ok(model),
        }
    }

    /// Whether the end of a sequence can be dropped from the cache.
    pub fn can_roll_back(&self) -> bool {
        // SAFETY: a plain read of a live model, as in the getters below.
        unsafe { !sys::llama_model_is_recurrent(self.raw.as_ptr()) && !sys::llama_model_is_hybrid(self.raw.as_ptr()) }
    }

    pub fn vocabulary_size(&self) -> usize {
        unsafe { sys::llama_vocab_n_tokens(self.vocab) as usize }
    }

    pub fn is_sentencepiece(&self) -> bool {
        unsafe { sys::llama_vocab_type(self.vocab) == sys::LLAMA_VOCAB_TYPE_SPM }
    }

    pub fn wants_bos(&self) -> bool {
        unsafe { sys::llama_vocab_get_add_bos(self.vocab) }
    }

    pub fn bos(&self) -> Option<Token> {
        self.known(unsafe { sys::llama_vocab_bos(self.vocab) })
    }

    pub fn eos(&self) -> Option<Token> {
        self.known(unsafe { sys::llama_vocab_eos(self.vocab) })
    }

    fn known(&self, id: i32) -> Option<Token> {
        Token::try_from(id).ok().filter(|&token| (token as usize) < self.vocabulary_size())
    }

    fn checked(&self, token: Token) -> i32 {
        assert!((token as usize) < self.vocabulary_size(), "token {token} is in the vocabulary");
        token as i32
    }

    pub fn class(&self, token: Token) -> TokenClass {
        let id = self.checked(token);
        // SAFETY: the id is in range.
        let (attributes, ends_reply) =
            unsafe { (sys::llama_vocab_get_attr(self.vocab, id), sys::llama_vocab_is_eog(self.vocab, id)) };
        let reserved =
            sys::LLAMA_TOKEN_ATTR_CONTROL | sys::LLAMA_TOKEN_ATTR_USER_DEFINED | sys::LLAMA_TOKEN_ATTR_UNKNOWN;
        TokenClass {
            reserved: attributes & reserved != 0,
            ends_reply: ends_reply || self.eos() == Some(token),
            strips_after: attributes & sys::LLAMA_TOKEN_ATTR_RSTRIP != 0,
        }
    }

    /// A token's bytes, with special tokens spelled out.
    pub fn piece(&self, token: Token) -> Vec<u8> {
        let id = self.checked(token);
        // SAFETY: the id is in range, and the length passed is the buffer's.
        fill(16, |buffer: &mut [u8]| unsafe {
            sys::llama_token_to_piece(self.vocab, id, buffer.as_mut_ptr().cast(), buffer.len() as i32, 0, true)
        })
    }

    /// Tokenises without matching CONTROL tokens. USER_DEFINED ones still match, and a long run of
    /// one character can overflow the stack, so only `prompt::Vocabulary` should call this.
    pub fn tokenize(&self, text: &str) -> Vec<Token> {
        let length = i32::try_from(text.len()).expect("text is tokenised in short chunks");
        // SAFETY: both lengths are their buffers', and token ids are never negative.
        fill(text.len() + 1, |buffer: &mut [Token]| unsafe {
            let capacity = buffer.len() as i32;
            sys::llama_tokenize(
                self.vocab,
                text.as_ptr().cast(),
                length,
                buffer.as_mut_ptr().cast(),
                capacity,
                false,
                false,
            )
        })
    }
}

/// llama.cpp asserts these where it should report them.
fn check_what_would_abort(gguf: &Gguf) -> Result<(), String> {
    const MOST_LAYERS: f64 = 512.0;
    let mut seen = std::collections::HashSet::new();
    let mut tokens = gguf.texts("tokenizer.ggml.tokens").into_iter().flatten().enumerate();
    if let Some((id, _)) = tokens.find(|(_, text)| !text.is_empty() && !seen.insert(text.clone())) {
        return Err(format!("token {id} repeats an earlier one"));
    }
    match gguf.hyperparameter("block_count") {
        Some(layers) if !(1.0..=MOST_LAYERS).contains(&layers) => Err(format!("it claims {layers} layers")),
        _ => Ok(()),
    }
}

/// Calls a function that returns the count it wrote, or minus the count it needs.
fn fill<T: Clone + Default>(guess: usize, mut call: impl FnMut(&mut [T]) -> i32) -> Vec<T> {
    let mut buffer = vec![T::default(); guess];
    let mut count = call(&mut buffer);
    if count < 0 {
        buffer.resize(count.unsigned_abs() as usize, T::default());
        count = call(&mut buffer);
    }
    buffer.truncate(count.max(0) as usize);
    buffer
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: every context holds an `Arc` of its model, so none is left.
        unsafe { sys::llama_model_free(self.raw.as_ptr()) }
    }
}
