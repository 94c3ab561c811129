//! What the targets in `fuzz/` run. Each function panics on a finding.

use once_cell::sync::Lazy;
use serde_json::json;

use crate::fixtures::{LAYOUT, Tiny, Tokenizer, booking_tools, oracle, seal};
use crate::llama::Token;
use crate::prompt::{Seal, Sealer};
use crate::reply::{Decoder, Grammars};
use crate::{Conversation, Options, Pack, ToolCall, ToolChoice, Untrusted};

/// Every family's template, under both kinds of tokenizer.
static MODELS: Lazy<Vec<(Sealer, Grammars)>> = Lazy::new(|| {
    let model = |family, tokenizer| {
        let sealer = Tiny { tokenizer, ..Tiny::with_template(oracle::template(family)) }.write().sealer();
        let grammars = Grammars::new(sealer.vocabulary().clone());
        (sealer, grammars)
    };
    let tokenizers = [Tokenizer::BytePair, Tokenizer::SentencePiece];
    oracle::FAMILIES.into_iter().flat_map(|(family, _)| tokenizers.map(|tokenizer| model(family, tokenizer))).collect()
});

/// A model, a mode, and then pieces of content apart by the byte 1.
pub fn seal(bytes: &[u8]) {
    let [model, mode, content @ ..] = bytes else { return };
    let content = String::from_utf8_lossy(content);
    let pieces = content.split('\u{1}').cycle().take(seal::PIECES);
    let mode = if mode & 1 == 0 { Seal::Delimited(LAYOUT) } else { Seal::Plain };
    seal::assert_holds(&MODELS[usize::from(*model) % MODELS.len()].0, pieces, mode);
}

/// A model, switches for the request, and then what the model tries to write. The byte 1 stands for a good call.
pub fn reply(bytes: &[u8]) {
    const MOST_TOKENS: usize = 600;
    let [model, switches, output @ ..] = bytes else { return };
    let (sealer, grammars) = &MODELS[usize::from(*model) % MODELS.len()];
    let (vocabulary, on) = (sealer.vocabulary(), |bit: u8| switches >> bit & 1 == 1);
    let options = Options {
        tools: if on(0) { Vec::new() } else { booking_tools().tools },
        tool_choice: if on(1) && !on(0) { ToolChoice::Required } else { ToolChoice::Auto },
        schema: on(2).then(|| booking_tools().tools[0].parameters.clone()),
        stop: if on(3) { vec!["END".into(), "é\n".into()] } else { Vec::new() },
        reasoning: on(4).then_some(on(5)),
        ..Options::default()
    };
    let call = ToolCall { id: String::new(), name: "book".into(), arguments: json!({ "note": "é", "seats": 2 }) };
    let call = sealer.profile().dialect.write(&[call]);
    let chat = Conversation::new().user("Go.").data(Untrusted::new(if on(6) { &call } else { "A page." }));
    let prompt = sealer.seal(&chat, &options, Seal::Plain, usize::MAX).unwrap();
    let mut decoder = Decoder::new(sealer, grammars, &chat, &prompt, &options).unwrap();

    let all = || 0..vocabulary.len() as Token;
    let tokens = output.utf8_chunks().flat_map(|chunk| {
        let stray = chunk.invalid().iter().filter_map(|&byte| all().find(|&token| vocabulary.piece(token) == [byte]));
        vocabulary.markup(&chunk.valid().replace('\u{1}', &call)).into_iter().chain(stray)
    });
    let mut streamed = [String::new(), String::new()];
    let mut assert_only_grew = |decoder: &Decoder| {
        for (earlier, now) in streamed.iter_mut().zip([&decoder.text, &decoder.reasoning]) {
            earlier.push_str(now.strip_prefix(earlier.as_str()).expect("what was streamed is never taken back"));
        }
    };
    for wanted in tokens.take(MOST_TOKENS) {
        if decoder.has_ended() {
            break;
        }
        decoder.forced();
        let mut pick = |allowed: Option<&dyn Fn(Token) -> bool>| {
            let mut nearest = all().skip(wanted as usize).chain(all());
            nearest.find(|&token| allowed.is_none_or(|allowed| allowed(token))).expect("a grammar leaves a way on")
        };
        decoder.step(&mut pick).unwrap();
        assert_only_grew(&decoder);
    }
    decoder.end();
    assert_only_grew(&decoder);
    for (name, arguments) in &decoder.calls {
        assert!(options.tools.iter().any(|tool| tool.name == *name) && arguments.is_object(), "{name} {arguments}");
    }
}

/// A pack file, or with a first byte of 0 a list of three-byte edits to a good one's header.
pub fn pack(bytes: &[u8]) {
    static GOOD: Lazy<(crate::fixtures::ModelFile, Vec<u8>)> = Lazy::new(|| {
        let (model, file) = (Tiny::default().write(), tempfile::NamedTempFile::new().unwrap());
        model.pack(0).write(&file).unwrap();
        (model, std::fs::read(&file).unwrap())
    });
    let (model, mut file) = (&GOOD.0, bytes.to_vec());
    if let [0, edits @ ..] = bytes {
        file.clone_from(&GOOD.1);
        let header = 8 + usize::from(u16::from_le_bytes([file[0], file[1]]));
        for &[low, high, value] in edits.as_chunks().0 {
            file[usize::from(u16::from_le_bytes([low, high])) % header] = value;
        }
    }
    let Ok(pack) = Pack::from_bytes(&file) else { return };
    let gguf = model.gguf();
    if pack.check_fits(&crate::pack::Fingerprint::of(&gguf, "tiny").unwrap(), &gguf).is_ok() {
        assert_eq!(pack.vectors().row(pack.layout().rows() - 1).len(), Tiny::default().width);
    }
}
