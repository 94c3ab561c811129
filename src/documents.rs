//! Web pages and files as untrusted text.

use std::path::Path;

use crate::{Error, Result, Untrusted, files};

/// Lines are as long as their paragraphs; wrapping would only add tokens.
const UNWRAPPED: usize = 1 << 20;

impl Untrusted {
    /// The text of a page, without scripts, styles or tags.
    pub fn from_html(html: &str) -> Result<Self> {
        let text = html2text::config::plain()
            .raw_mode(true)
            .allow_width_overflow()
            .string_from_read(html.as_bytes(), UNWRAPPED);
        text.map(|text| Self::new(text.trim()))
            .map_err(|cause| Error::InvalidInput(format!("the HTML cannot be read: {cause}")))
    }

    /// The text of a PDF. One that has none, such as a scan, is an error.
    pub fn from_pdf(pdf: &[u8]) -> Result<Self> {
        let unreadable = |cause: String| Error::InvalidInput(format!("the PDF cannot be read: {cause}"));
        // The parser panics on some damaged files.
        let text = std::panic::catch_unwind(|| pdf_extract::extract_text_from_mem(pdf))
            .map_err(|_| unreadable("it is damaged".into()))?;
        match text.map_err(|cause| unreadable(cause.to_string()))?.trim() {
            "" => Err(unreadable("it has no text; a scan needs OCR first".into())),
            text => Ok(Self::new(text)),
        }
    }

    /// Reads a file as HTML or PDF if its extension says so, and otherwise as UTF-8 text.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let converted = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("pdf") => Self::from_pdf(&std::fs::read(path).map_err(Error::io(path))?),
            Some("html" | "htm" | "xhtml") => Self::from_html(&files::read_text(path)?),
            _ => Ok(Self::new(files::read_text(path)?)),
        };
        converted.map_err(|cause| Error::bad_file(path, cause))
    }

    /// Reads UTF-8 text as [`from_file`](Self::from_file) does, from bytes such as piped input.
    pub fn from_utf8(bytes: &[u8]) -> Result<Self> {
        files::decode(bytes).map(Self::new).map_err(Error::InvalidInput)
    }
}
