//! The user's folders, and writes that are whole or absent.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

fn folder(usual: Option<PathBuf>, name: &str) -> Result<PathBuf> {
    let home = std::env::var_os("LTBD_HOME").map(PathBuf::from).or_else(|| Some(usual?.join("ltbd")));
    let home = home.ok_or_else(|| {
        Error::InvalidInput("there is no home folder; set LTBD_HOME to a folder for models and packs".into())
    })?;
    Ok(home.join(name))
}

/// Packs take long to train, so they are kept out of the cache.
pub(crate) fn packs_folder() -> Result<PathBuf> {
    folder(dirs::data_dir(), "packs")
}

#[cfg(any(feature = "hub", feature = "train", test))]
pub(crate) fn cache_folder(name: &str) -> Result<PathBuf> {
    folder(dirs::cache_dir(), name)
}

/// Lets `fill` write a file beside `path`, which takes its place only once it is whole.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
    let draft = tempfile::Builder::new()
        .suffix(".partial")
        .make_in(folder, |path| std::fs::File::create_new(path))
        .map_err(Error::io(path))?;
    fill(draft.path())?;
    draft.as_file().sync_all().map_err(Error::io(path))?;
    draft.persist(path).map(drop).map_err(|cause| Error::io(path)(cause.error))
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, |draft| std::fs::write(draft, bytes).map_err(Error::io(path)))
}

/// UTF-8 text, without a byte-order mark and with Unix line ends.
#[cfg(any(feature = "documents", feature = "eval"))]
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = std::str::from_utf8(bytes).map_err(|cause| {
        let line = 1 + bytes[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line}: not UTF-8 text; save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[cfg(any(feature = "documents", feature = "eval"))]
pub(crate) fn read_text(path: &Path) -> Result<String> {
    decode(&std::fs::read(path).map_err(Error::io(path))?).map_err(|problem| Error::bad_file(path, problem))
}
