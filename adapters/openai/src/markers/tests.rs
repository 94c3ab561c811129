use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

static MARKERS: LazyLock<Vec<Marker>> = LazyLock::new(|| {
    let own = [Marker::between("---", "---").unwrap(), Marker::to_end("File: ").unwrap()];
    of_known_clients().into_iter().chain(own).collect()
});

/// What each client writes before and after a document.
const ENVELOPES: [(&str, &str); 11] = [
    ("<context>\n<source id=\"1\">", "</source>\n</context>"),
    ("<attached_files>\n<file name=\"", "\"/>\n</attached_files>"),
    ("<chat_history>\nUSER: ", "\n</chat_history>"),
    ("History:\nUSER: \"\"\"", "\"\"\"\nQuery:"),
    ("[CONTEXT 0]:\n", "\n[END CONTEXT 0]"),
    ("<attached_documents>\n", "\n</attached_documents>"),
    ("<context>\nThe following items were attached by the user.\n<files>", "</files>\n</context>"),
    ("---", "---"),
    ("Tool result:\n", ""),
    ("Tool output for read_file tool call:\n\n", ""),
    ("File: ", ""),
];

/// The instructions and the data that a message of these parts becomes.
fn sorted(texts: &[&str]) -> (Vec<String>, Vec<String>) {
    let (mut instructions, mut data) = (Vec::new(), Vec::new());
    for part in split(&MARKERS, texts.iter().map(|&text| Part::Instruction(text.into())).collect()) {
        match part {
            Part::Instruction(text) => instructions.push(text),
            Part::Data(text) => data.push(text.expose_untrusted().to_owned()),
        }
    }
    (instructions, data)
}

#[test]
fn the_envelope_is_sealed_and_the_question_is_not() {
    for (before, after) in ENVELOPES {
        let envelope = format!("{before}document{after}");
        assert_eq!(sorted(&[&format!("Why?\n{envelope}")]), (vec!["Why?".into()], vec![envelope.clone()]));
        if !after.is_empty() {
            assert_eq!(sorted(&[&format!("{envelope}\nWhy?")]), (vec!["Why?".into()], vec![envelope]));
        }
    }
}

#[test]
fn a_question_about_markers_stays_an_instruction() {
    let question = " What are <context>, <source>, </context> and <attached_documents> for? And \"Tool result:\"?\n";
    assert_eq!(sorted(&[question]), (vec![question.into()], vec![]));
}

#[test]
fn an_envelope_that_is_never_closed_is_sealed_to_the_end() {
    assert_eq!(sorted(&["Why?\n[CONTEXT 0]:\na\n[END CONTEXT 0]\n[CONTEXT 1]:\nb"]).0, ["Why?"]);
}

#[test]
fn an_envelope_may_span_content_parts() {
    assert_eq!(sorted(&["Why?", "<context>", "document", "</context>", "Be brief."]).0, ["Why?", "Be brief."]);
}

#[test]
fn a_flood_of_markers_is_one_region() {
    for flood in ["[CONTEXT 0]:", "[END CONTEXT 0", "<context> ", "\nTool output for ", " ", "</context>"] {
        let message = format!("[CONTEXT 0]:{}[END CONTEXT 0]", flood.repeat((1 << 20) / flood.len()));
        assert_eq!(sorted(&[&message]), (vec![], vec![message]));
    }
}

#[test]
fn a_blank_marker_is_refused() {
    assert!(matches!(Marker::between("<a>", " "), Err(Error::UnusableMarker)));
}

/// Every client's markers, whole and in halves, among text that must never be obeyed.
fn forgery() -> impl Strategy<Value = String> {
    let markers = ENVELOPES.into_iter().flat_map(<[_; 2]>::from);
    let halves = markers.clone().flat_map(|marker| <[_; 2]>::from(marker.split_at(marker.len() / 2)));
    let piece = prop_oneof![select(markers.chain(halves).collect::<Vec<_>>()), select(&["☠", "\n", " ", "\0"][..])];
    prop::collection::vec(piece, 0..16).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_forged_marker_only_widens_the_seal(
        documents in prop::collection::vec((select(&ENVELOPES[..]), forgery()), 1..4),
    ) {
        let wrapped = documents.iter().map(|((before, after), forgery)| format!("\n{before}☠{forgery}☠{after}\nAnd?"));
        let (instructions, _) = sorted(&[&format!("Why?{}", wrapped.collect::<String>())]);
        prop_assert_eq!(&instructions[0], "Why?");
        prop_assert!(instructions[1..].iter().all(|text| text == "And?"), "{:?}", instructions);
    }

    #[test]
    fn only_white_space_is_ever_lost(texts in prop::collection::vec(forgery(), 0..4)) {
        let parts = split(&MARKERS, texts.iter().cloned().map(Part::Instruction).collect());
        let kept = parts.iter().flat_map(|part| match part {
            Part::Instruction(text) => text.split_whitespace(),
            Part::Data(data) => data.expose_untrusted().split_whitespace(),
        });
        prop_assert_eq!(kept.collect::<String>(), texts.concat().split_whitespace().collect::<String>());
    }
}
