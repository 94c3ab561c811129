//! Reads a JSON array or JSON Lines file.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result, files};

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let text = files::read_text(path)?;
    let records = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(&text),
        false => serde_json::Deserializer::from_str(&text).into_iter().collect(),
    };
    let records: Vec<T> = records.map_err(|cause| Error::bad_file(path, cause))?;
    if records.is_empty() {
        return Err(Error::bad_file(path, "it holds no records"));
    }
    Ok(records)
}
