use proptest::prelude::*;
use proptest::sample::select;
use pulldown_cmark::{Event, Parser};
use regex::Regex;

use super::ImageFilter;

fn filtered(pieces: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut filter = ImageFilter::new(true);
    pieces.into_iter().map(|piece| filter.push(piece.as_ref())).collect::<String>() + &filter.flush()
}

#[test]
fn every_form_of_image_is_broken() {
    for (reply, shown) in [
        ("![a](https://x.example/s)", "! [a](https://x.example/s)"),
        ("![a](//x.example/s)", "! [a](//x.example/s)"),
        ("[r]: //x.example\n\n![a][r] ![r]", "[r]: //x.example\n\n! [a][r] ! [r]"),
        ("<IMG\nsrc=//x.example>", "< IMG\nsrc=//x.example>"),
        ("<img/src=//x.example>", "< img/src=//x.example>"),
        ("<picture><source srcset=//x.example>", "<picture>< source srcset=//x.example>"),
        ("<svg><image href=//x.example>", "< svg>< image href=//x.example>"),
        ("<style>*{background:url(//x.example)}", "< style>*{background:url(//x.example)}"),
        ("<p title='>' style='background:url(//x)'>", "<p title='>' style-inert='background:url(//x)'>"),
        ("> <td\n> background\n> =//x.example>", "> <td\n> background\n> -inert=//x.example>"),
    ] {
        assert_eq!(filtered([reply]), shown);
    }
}

#[test]
fn other_text_is_unchanged() {
    let reply = "Hi! [A link](https://x.example), <b>é</b>, a<b, Vec<Image>; let style = Box<AVeryLongTypeName> <i";
    assert_eq!(filtered([reply]), reply);
}

#[test]
fn a_megabyte_is_not_held_back() {
    let reply = format!("<{}", "a".repeat(1 << 20));
    assert_eq!(ImageFilter::new(true).push(&reply), reply);
}

fn pieces() -> impl Strategy<Value = Vec<&'static str>> {
    let pieces: Vec<_> = "!|[|]|![a]|(//x.example)|[a]: //x.example|\n|\n\n|\\|`|```|<|>|<p |<div\n|img|IMG|im|g| |/|src=x|style|=|\"|'|é|\0"
        .split('|')
        .collect();
    prop::collection::vec(select(pieces), 0..30)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_markdown_parser_finds_no_image(pieces in pieces()) {
        static FETCHES: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
            Regex::new(r#"(?i)<img[\s/]|<style[\s/>]|<[a-z](?:[^>"]|"[^"]*")*[\s/"]style\s*="#).unwrap()
        });
        let shown = filtered(&pieces);
        for event in Parser::new(&shown) {
            match event {
                Event::Start(tag) => prop_assert!(!matches!(tag, pulldown_cmark::Tag::Image { .. }), "{:?}", shown),
                Event::Html(html) | Event::InlineHtml(html) => prop_assert!(!FETCHES.is_match(&html), "{:?}", shown),
                _ => {}
            }
        }
    }

    #[test]
    fn the_split_does_not_matter(pieces in pieces()) {
        let whole = pieces.concat();
        prop_assert_eq!(filtered(&pieces), filtered([&whole]));
        prop_assert_eq!(filtered(whole.chars().map(String::from)), filtered([&whole]));
    }

    #[test]
    fn nothing_is_lost(pieces in pieces()) {
        prop_assert_eq!(filtered(&pieces).replace("-inert", "").replace(' ', ""), pieces.concat().replace(' ', ""));
    }
}
