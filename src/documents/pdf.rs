//! A PDF's text. The extractor trusts a file's structure, so that is bounded first: a few hundred
//! bytes could otherwise overflow its stack, loop for ever, or expand to gigabytes.

use lopdf::content::Content;
use lopdf::{DecompressError, Dictionary, Document, LoadOptions, Object};

/// The bytes that any file may expand to, and how many more for each of its own.
const ALLOWANCE: usize = 16 << 20;
const EXPANSION: usize = 50;
/// For pages in their tree, and for drawings within drawings.
const DEEPEST: usize = 32;
/// What it costs to begin a drawing, in bytes of content.
const DRAWING_COST: usize = 256;

const TOO_LARGE: &str = "it expands to far more than its size";
const TOO_DEEP: &str = "its parts contain themselves, or are nested too deeply";

pub(super) fn text(pdf: &[u8]) -> Result<String, String> {
    let budget = ALLOWANCE + EXPANSION * pdf.len();
    let options = LoadOptions::with_max_decompressed_size(budget);
    let mut document = Document::load_mem_with_options(pdf, options).map_err(|cause| cause.to_string())?;
    if document.is_encrypted() {
        return Err("it needs a password".into());
    }
    expand(&mut document, budget)?;
    let mut walk = Walk { document: &document, budget };
    document.page_iter().try_for_each(|page| walk.page(page))?;

    // The extractor has a parser of its own, so it gets a copy of just what was checked.
    let mut checked = Vec::new();
    document.save_to(&mut checked).map_err(|cause| cause.to_string())?;
    // It panics on some damaged files.
    let text = std::panic::catch_unwind(|| pdf_extract::extract_text_from_mem(&checked));
    text.map_err(|_| "it is damaged")?.map_err(|cause| cause.to_string())
}

/// Decompresses every stream, and empties those that hold no text.
fn expand(document: &mut Document, mut budget: usize) -> Result<(), &'static str> {
    for stream in document.objects.values_mut().filter_map(|object| object.as_stream_mut().ok()) {
        let image = stream.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|kind| kind == b"Image");
        let content = match (!image).then(|| stream.get_plain_content_with_limit(budget)) {
            Some(Err(lopdf::Error::Decompress(DecompressError::MemoryLimitExceeded { .. }))) => return Err(TOO_LARGE),
            content => content.and_then(Result::ok).unwrap_or_default(),
        };
        budget = budget.checked_sub(content.len()).ok_or(TOO_LARGE)?;
        stream.set_plain_content(content);
    }
    Ok(())
}

/// Goes where the extractor will, counting the content that it will read.
struct Walk<'a> {
    document: &'a Document,
    budget: usize,
}

impl<'a> Walk<'a> {
    fn entry(&self, dictionary: &'a Dictionary, key: &[u8]) -> Option<&'a Dictionary> {
        dictionary.get_deref(key, self.document).and_then(Object::as_dict).ok()
    }

    fn page(&mut self, id: lopdf::ObjectId) -> Result<(), &'static str> {
        let lineage = std::iter::successors(self.document.get_dictionary(id).ok(), |node| self.entry(node, b"Parent"));
        let lineage: Vec<_> = lineage.take(DEEPEST + 1).collect();
        if lineage.len() > DEEPEST {
            return Err(TOO_DEEP);
        }
        let resources = lineage.into_iter().find_map(|node| self.entry(node, b"Resources"));
        self.draw(&self.document.get_page_content_with_limit(id, self.budget).or(Err(TOO_LARGE))?, resources, 0)
    }

    fn draw(&mut self, content: &[u8], resources: Option<&'a Dictionary>, depth: usize) -> Result<(), &'static str> {
        self.budget = self.budget.checked_sub(DRAWING_COST + content.len()).ok_or(TOO_LARGE)?;
        if depth > DEEPEST {
            return Err(TOO_DEEP);
        }
        let Some(drawings) = resources.and_then(|resources| self.entry(resources, b"XObject")) else { return Ok(()) };
        let operations = Content::decode(content).or(Err("a page is damaged"))?.operations;
        for operation in operations.iter().filter(|operation| operation.operator == "Do") {
            let name = operation.operands.first().and_then(|name| name.as_name().ok()).unwrap_or_default();
            if let Ok(drawing) = drawings.get_deref(name, self.document).and_then(Object::as_stream) {
                self.draw(&drawing.content, self.entry(&drawing.dict, b"Resources").or(resources), depth + 1)?;
            }
        }
        Ok(())
    }
}
