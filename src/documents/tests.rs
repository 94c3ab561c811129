use lopdf::{Dictionary, Document, Object, Stream, dictionary};

use crate::Untrusted;

fn page_text(html: &str) -> String {
    Untrusted::from_html(html).unwrap().expose_untrusted().to_owned()
}

#[test]
fn a_page_keeps_its_words_and_their_structure() {
    let html = "<title>T</title><script>if (a<b) run()</script><h2> Fish\n &amp; <b>chip</b>s</h2><!-- no -->\
                <p>See <a href='/menu'>the menu</a>, 2 < 3<br>10<sup>3</sup><img alt='A plate'>\
                <ol start=4><li>Cod<li><p>Hake</ol><ul><li></li></ul><table><tr><th>A<th>B<tr><td>1</td> <td>2</td></table>\
                <pre>a\n  b</pre>";
    let expected =
        "# Fish & chips\n\nSee the menu (/menu), 2 < 3\n10^3 A plate\n\n4. Cod\n\n5. Hake\n\nA | B\n1 | 2\n\na\n  b";
    assert_eq!(page_text(html), expected);
}

#[test]
fn nesting_adds_nothing_to_a_pages_text() {
    for tag in ["<div>", "<blockquote>", "<table><tr><td>", "<b>", "<ul>"] {
        assert_eq!(page_text(&format!("{}deep", tag.repeat(100_000))), "deep");
    }
}

/// One page, which may draw `/0`. Each drawing is named by its index.
fn pdf(page: &[u8], drawings: &[&str], more: Dictionary) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let mut named = Dictionary::new();
    for (index, drawing) in drawings.iter().enumerate() {
        let stream = Stream::new(dictionary! { "Subtype" => "Form" }, drawing.as_bytes().to_vec());
        named.set(index.to_string(), document.add_object(stream));
    }
    let font = dictionary! { "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica" };
    let (tree, content) = (TREE, document.add_object(Stream::new(Dictionary::new(), page.to_vec())));
    let page = document.add_object(dictionary! { "Type" => "Page", "Parent" => tree, "Contents" => content });
    let mut pages = dictionary! {
        "Type" => "Pages", "Kids" => vec![page.into()], "Count" => 1,
        "MediaBox" => [0, 0, 300, 200].map(Object::from).to_vec(),
        "Resources" => dictionary! { "XObject" => named, "Font" => dictionary! { "F" => font } },
    };
    pages.extend(&more);
    let root = document.add_object(dictionary! { "Type" => "Catalog", "Pages" => tree });
    document.trailer.set("Root", root);
    document.objects.insert(tree, pages.into());
    document.max_id = tree.0;
    document.compress();
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

const TREE: lopdf::ObjectId = (99, 0);

#[test]
fn text_inside_a_pdfs_drawings_is_read() {
    let file = pdf(b"/0 Do", &["/1 Do", "BT /F 12 Tf 20 100 Td (Fish and chips) Tj ET"], Dictionary::new());
    assert_eq!(Untrusted::from_pdf(&file).unwrap().expose_untrusted(), "Fish and chips");
}

#[test]
fn a_pdf_that_would_never_end_is_refused() {
    let doubling: Vec<_> = (1..31).map(|next| format!("/{next} Do /{next} Do")).chain([String::new()]).collect();
    for (file, cause) in [
        (pdf(b"/0 Do", &["/0 Do"], Dictionary::new()), "contain themselves"),
        (pdf(b"", &[], dictionary! { "Parent" => TREE }), "contain themselves"),
        (pdf(b"/0 Do", &doubling.iter().map(String::as_str).collect::<Vec<_>>(), Dictionary::new()), "expands"),
        (pdf(&vec![b' '; 20 << 20], &[], Dictionary::new()), "expands"),
    ] {
        let error = Untrusted::from_pdf(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
