//! Web pages and files as untrusted text.

mod html;
mod pdf;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::{Error, Result, Untrusted, files};

impl Untrusted {
    /// The text of a page, without scripts, styles or tags. A link's address follows it in brackets.
    pub fn from_html(html: &str) -> Result<Self> {
        Ok(Self::new(html::text(html)))
    }

    /// The text of a PDF. One that has none, such as a scan, is an error.
    pub fn from_pdf(pdf: &[u8]) -> Result<Self> {
        let unreadable = |cause: String| Error::InvalidInput(format!("the PDF cannot be read: {cause}"));
        match pdf::text(pdf).map_err(unreadable)?.trim() {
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
