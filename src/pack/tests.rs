use tempfile::NamedTempFile;

use super::*;
use crate::fixtures::{ModelFile, Tiny, Tokenizer};
use crate::llama::{Quantisation, quantise};

fn wide() -> Tiny {
    Tiny { width: 256, ..Tiny::default() }
}

fn quantised(model: &ModelFile, to: Quantisation) -> ModelFile {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    quantise(&model.0, &path, to).unwrap();
    ModelFile(path)
}

fn load_error(model: &ModelFile, pack: Pack) -> String {
    model.builder().pack(pack).load_blocking().unwrap_err().to_string()
}

#[test]
fn a_pack_fits_every_quantisation_of_its_model_and_no_other_model() {
    let forms = |tiny: Tiny| {
        let original = tiny.write();
        [Quantisation::F32, Quantisation::F16, Quantisation::Q8_0, Quantisation::Q4KM]
            .map(|to| quantised(&original, to))
    };
    let (own, others) = (forms(wide()), forms(Tiny { seed: 1, ..wide() }));
    for pack in own.iter().map(|model| model.pack(0)) {
        own.iter().for_each(|model| drop(model.builder().pack(pack.clone()).context(64).load_blocking().unwrap()));
        others.iter().for_each(|model| assert!(load_error(model, pack.clone()).contains("weights differ")));
    }
}

#[test]
fn a_mismatch_names_the_difference() {
    let pack = Tiny::default().write().pack(0);
    for (other, difference) in [
        (wide(), "2 layers of width 256"),
        (Tiny { tokenizer: Tokenizer::SentencePiece, ..Tiny::default() }, "tokenizers differ"),
        (Tiny::with_template("{{ messages[0].content }}"), "chat templates differ"),
    ] {
        assert!(load_error(&other.write(), pack.clone()).contains(difference));
    }
}

#[test]
fn a_model_without_a_pack_is_told_what_to_do() {
    let error = |architecture| {
        Tiny { architecture, ..Tiny::default() }.write().builder().load_blocking().unwrap_err().to_string()
    };
    assert!(error("qwen3").contains("ltbd train --model /"));
    assert!(error("mamba").contains("--seal-only") && !error("mamba").contains("ltbd train"));
}

#[test]
fn a_pack_survives_a_round_trip_and_no_truncation_of_it_is_accepted() {
    let (pack, file) = (Tiny::default().write().pack(7), NamedTempFile::new().unwrap());
    pack.write(file.path()).unwrap();
    let read = Pack::read(file.path()).unwrap();
    assert_eq!((read.vectors(), read.layout(), read.training()), (pack.vectors(), pack.layout(), pack.training()));
    let bytes = std::fs::read(file.path()).unwrap();
    for length in (0..bytes.len()).step_by(97) {
        assert!(Pack::from_bytes(&bytes[..length]).unwrap_err().to_string().contains("truncated"));
    }
}

#[test]
fn a_damaged_or_newer_pack_is_refused() {
    let file = NamedTempFile::new().unwrap();
    Tiny::default().write().pack(7).write(file.path()).unwrap();
    let bytes = std::fs::read(file.path()).unwrap();
    let error = |from: &[u8], to: &[u8]| {
        let (mut bytes, at) = (bytes.clone(), bytes.windows(from.len()).rposition(|window| window == from).unwrap());
        bytes[at..at + to.len()].copy_from_slice(to);
        Pack::from_bytes(&bytes).unwrap_err().to_string()
    };
    assert!(error(b"version\":\"1", b"version\":\"2").contains("upgrade ltbd"));
    assert!(error(b"delimiter\\\":2", b"delimiter\\\":3").contains("do not match"));
    assert!(error(&bytes[bytes.len() - 4..], &f32::NAN.to_le_bytes()).contains("finite"));
}

#[test]
fn a_missing_or_truncated_model_is_named_as_such() {
    let model = Tiny::default().write();
    let bytes = std::fs::read(&model.0).unwrap();
    let error = || model.builder().seal_only().load_blocking().unwrap_err().to_string();
    for (length, cause) in [
        (bytes.len() - 64, "truncated"),
        (bytes.len() / 2, "truncated"),
        (100, "truncated"),
        (2, "not a GGUF"),
        (0, "not a GGUF"),
    ] {
        std::fs::write(&model.0, &bytes[..length]).unwrap();
        assert!(error().contains(cause), "{length}: {}", error());
    }
    std::fs::remove_file(&model.0).unwrap();
    assert!(error().contains("no such file"));
}
