//! Downloads from Hugging Face, with progress on a terminal.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex::Regex;

use super::unavailable;
use crate::pack::sha256;
use crate::{Result, files};

const USUAL_QUANTISATION: &str = "Q4_K_M";

#[derive(Debug, PartialEq)]
pub(super) struct Reference {
    repository: String,
    revision: String,
    /// A file's path, or the quantisation to look for.
    wanted: String,
}

impl Reference {
    pub fn parse(model: &str) -> Option<Self> {
        let pattern = r"^(?<site>hf://|hf:|(?:https://)?(?:hf|huggingface)\.co/)?(?<owner>\w[\w.-]*)/(?<name>\w[\w.-]*)(?:(?:/(?:resolve|blob)/(?<revision>[^/]+))?/(?<file>.+\.gguf)(?:\?.*)?|:(?<label>[\w.-]+))?$";
        let found = Regex::new(pattern).expect("valid").captures(model)?;
        // Without the site, a mistyped path must not be sent to it.
        if found.name("site").is_none() && (found["name"].ends_with(".gguf") || Path::new(&found["owner"]).exists()) {
            return None;
        }
        Some(Self {
            repository: format!("{}/{}", &found["owner"], &found["name"]),
            revision: found.name("revision").map_or("main", |revision| revision.as_str()).to_owned(),
            wanted: found
                .name("file")
                .or(found.name("label"))
                .map_or(USUAL_QUANTISATION, |wanted| wanted.as_str())
                .to_owned(),
        })
    }

    /// Once fetched, a reference is resolved without the network.
    pub fn fetch(&self, model: &str) -> Result<PathBuf> {
        let record = files::cache_folder("references")?.join(sha256([format!("{self:?}")]));
        if let Some(path) = std::fs::read_to_string(&record).ok().map(PathBuf::from).filter(|path| path.exists()) {
            return Ok(path);
        }
        let failed = |cause| unavailable(model, format!("no such file here, and Hugging Face says: {cause}"));
        let listed = self.list().map_err(failed)?;
        let parts = self.select(&listed).map_err(|problem| unavailable(model, problem))?;
        let paths =
            parts.iter().map(|part| download(&self.repository, &self.revision, part)).collect::<Result<Vec<_>, _>>();
        let first = paths.map_err(failed)?.swap_remove(0);
        files::write(&record, first.as_os_str().as_encoded_bytes())?;
        Ok(first)
    }

    fn list(&self) -> Result<Vec<String>, HFError> {
        let (owner, name) = hf_hub::split_id(&self.repository);
        let info = HFClientSync::new()?.model(owner, name).info().revision(self.revision.clone()).send()?;
        Ok(info.siblings.into_iter().flatten().map(|file| file.rfilename).collect())
    }

    /// The wanted GGUF, or all of its parts in order.
    fn select<'a>(&self, listed: &'a [String]) -> Result<Vec<&'a str>, String> {
        let ending = Regex::new(r"(-\d{5}-of-\d{5})?\.gguf$").expect("valid");
        let stem = |file: &str| ending.replace(file, "").to_lowercase();
        let mut ggufs: Vec<_> = listed
            .iter()
            .map(String::as_str)
            .filter(|file| ending.is_match(file) && !file.contains("mmproj"))
            .collect();
        ggufs.sort_by_key(|file| (stem(file).len(), *file));
        let wanted = stem(&self.wanted);
        let fits = |stem: &String| {
            stem.strip_suffix(&wanted).is_some_and(|start| start.is_empty() || start.ends_with(['-', '.', '_', '/']))
        };
        match ggufs.iter().map(|file| stem(file)).find(fits) {
            Some(chosen) => Ok(ggufs.into_iter().filter(|file| stem(file) == chosen).collect()),
            None if ggufs.is_empty() => Err(format!("{} holds no GGUF file", self.repository)),
            None => Err(format!("no file matches `{}`; there are {}", self.wanted, ggufs.join(", "))),
        }
    }
}

struct DownloadBar(ProgressBar);

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => self.0.set_length(*total_bytes),
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                self.0.set_position(*bytes_completed)
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            _ => {}
        }
    }
}

pub(super) fn download(repository: &str, revision: &str, file: &str) -> Result<PathBuf, HFError> {
    let bar = activity(format!("Downloading {repository}/{file}"));
    bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left").expect("valid"));
    let (owner, name) = hf_hub::split_id(repository);
    HFClientSync::new()?
        .model(owner, name)
        .download_file()
        .filename(file)
        .revision(revision)
        .progress(DownloadBar(bar))
        .send()
}

/// Shown until it is dropped.
pub(super) fn activity(message: String) -> ProgressBar {
    tracing::info!("{message}");
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("valid");
    let bar = ProgressBar::no_length().with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_told_from_paths() {
        for model in [
            "hf:o/r/m.gguf",
            "o/r/m.gguf",
            "hf.co/o/r/m.gguf",
            "https://huggingface.co/o/r/resolve/main/m.gguf?download=true",
        ] {
            let expected = Reference { repository: "o/r".into(), revision: "main".into(), wanted: "m.gguf".into() };
            assert_eq!(Reference::parse(model), Some(expected), "{model}");
        }
        for path in ["models/m.gguf", "src/x/m.gguf", "./o/r/m.gguf", "/o/r/m.gguf", "m.gguf"] {
            assert_eq!(Reference::parse(path), None, "{path}");
        }
    }

    #[test]
    fn a_quantisation_selects_every_part_of_one_file() {
        let listed = [
            "README.md",
            "m-BF16.gguf",
            "m-Q4_K_M.gguf",
            "big/m-F16-00002-of-00002.gguf",
            "big/m-F16-00001-of-00002.gguf",
        ]
        .map(String::from);
        let select = |model| Reference::parse(model).unwrap().select(&listed);
        assert_eq!(select("hf:o/r").unwrap(), ["m-Q4_K_M.gguf"]);
        assert_eq!(select("hf:o/r:f16").unwrap(), ["big/m-F16-00001-of-00002.gguf", "big/m-F16-00002-of-00002.gguf"]);
        assert!(select("hf:o/r:Q2_K").unwrap_err().contains("m-BF16.gguf"));
    }
}
