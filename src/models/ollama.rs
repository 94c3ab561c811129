//! Finds a model that Ollama has already pulled.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(super) fn store() -> PathBuf {
    // The second is where Linux's system service keeps them.
    let usual =
        [dirs::home_dir().unwrap_or_default().join(".ollama/models"), "/usr/share/ollama/.ollama/models".into()];
    let existing = || usual.iter().find(|store| store.join("manifests").is_dir()).unwrap_or(&usual[0]).clone();
    std::env::var_os("OLLAMA_MODELS").map_or_else(existing, PathBuf::from)
}

pub(super) fn locate(name: &str, store: &Path) -> Result<PathBuf, String> {
    let (repository, tag) = name.rsplit_once(':').unwrap_or((name, "latest"));
    let implied = ["registry.ollama.ai/library", "registry.ollama.ai", ""][repository.matches('/').count().min(2)];
    let path = store.join("manifests").join(implied).join(repository).join(tag);
    let manifest = std::fs::read(&path)
        .map_err(|cause| format!("{}: {cause}; run `ollama pull {name}`, or set OLLAMA_MODELS", path.display()))?;
    let manifest: Value = serde_json::from_slice(&manifest).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let weights = manifest["layers"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|layer| layer["mediaType"] == "application/vnd.ollama.image.model");
    let digest = weights.and_then(|layer| layer["digest"].as_str()).ok_or("its manifest lists no local weights")?;
    Ok(store.join("blobs").join(digest.replace(':', "-")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_its_weights() {
        let store = tempfile::tempdir().unwrap();
        let manifest = br#"{"layers": [{"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:aa"},
                                       {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:bb"}]}"#;
        for (name, path) in [
            ("tiny", "registry.ollama.ai/library/tiny/latest"),
            ("team/tiny:1b", "registry.ollama.ai/team/tiny/1b"),
            ("hf.co/team/tiny:Q8_0", "hf.co/team/tiny/Q8_0"),
        ] {
            crate::files::write(&store.path().join("manifests").join(path), manifest).unwrap();
            assert_eq!(locate(name, store.path()), Ok(store.path().join("blobs/sha256-bb")));
        }
        assert!(locate("absent", store.path()).unwrap_err().contains("ollama pull absent"));
    }
}
