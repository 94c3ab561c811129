//! Where packs are kept: built into the library, or installed for this user.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::{Fingerprint, Pack, fingerprint};
use crate::llama::Gguf;
use crate::{Error, Result, files};

const BUILT_IN: [&[u8]; 3] = [
    include_bytes!("../../models/smollm2-135m.safetensors"),
    include_bytes!("../../models/smollm2-360m.safetensors"),
    include_bytes!("../../models/smollm2-1.7b.safetensors"),
];

/// A pack that is found without being named.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredPack {
    /// The pack.
    pub pack: Pack,
    /// Its file, unless it is built in.
    pub path: Option<PathBuf>,
}

impl Pack {
    /// Installed packs, newest first, and then the built-in ones. A model gets the first that fits.
    pub fn stored() -> Result<Vec<StoredPack>> {
        let folder = files::packs_folder()?;
        let mut paths = Vec::new();
        if folder.exists() {
            for entry in std::fs::read_dir(&folder).map_err(Error::io(&folder))? {
                paths.push(entry.map_err(Error::io(&folder))?.path());
            }
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
        paths.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|metadata| metadata.modified()).ok()));
        let installed = paths.into_iter().map(|path| Ok(StoredPack { pack: Self::read(&path)?, path: Some(path) }));
        let built_in = BUILT_IN.iter().map(|bytes| Ok(StoredPack { pack: Self::from_bytes(bytes)?, path: None }));
        installed.chain(built_in).collect()
    }

    /// Keeps the pack for this user, so that its model finds it. Returns its new path.
    pub fn install(&self) -> Result<PathBuf> {
        self.keep_in(&files::packs_folder()?)
    }

    /// Keeps the pack beside the installed ones, where no model finds it. Returns its new path.
    pub fn set_aside(&self) -> Result<PathBuf> {
        self.keep_in(&files::packs_folder()?.join("not-installed"))
    }

    fn keep_in(&self, folder: &Path) -> Result<PathBuf> {
        let name = Path::new(self.model_name()).file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(".gguf").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        // Named for its content, so that installing never overwrites another pack.
        let hash = fingerprint::sha256([format!("{:?}", self.vectors.values)]);
        let path = folder.join(format!("{name:.80}-{hash:.8}.safetensors"));
        self.write(&path)?;
        Ok(path)
    }
}

pub(crate) fn find(model: &Fingerprint, gguf: &Gguf) -> Result<Option<Pack>> {
    for StoredPack { pack, .. } in Pack::stored()? {
        if pack.header.model.difference(model, gguf)?.is_none() {
            return Ok(Some(pack));
        }
    }
    Ok(None)
}
