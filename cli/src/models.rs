use std::path::PathBuf;

use ltbd::Pack;

use crate::terminal::print;

#[derive(clap::Args)]
pub struct Models {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install a pack that was trained elsewhere, so that its model finds it
    Install {
        /// The pack's file
        pack: PathBuf,
    },
    /// Fetch a model now, and print the path of its GGUF
    Fetch {
        /// A name or a Hugging Face reference
        model: String,
    },
}

impl Models {
    pub fn run(self) -> anyhow::Result<()> {
        let text = match self.action {
            Some(Action::Install { pack }) => {
                let pack = Pack::read(pack)?;
                format!("Installed the pack for {} at {}\n", pack.model_name(), pack.install()?.display())
            }
            Some(Action::Fetch { model }) => {
                format!("{}\n", tokio::task::block_in_place(|| ltbd::models::locate(&model))?.display())
            }
            None => listing()?,
        };
        Ok(print(&text)?)
    }
}

fn listing() -> anyhow::Result<String> {
    let mut text = String::new();
    #[cfg(feature = "hub")]
    {
        text += "Models\n";
        for model in ltbd::models::named() {
            let place = model.downloaded().map_or("not downloaded".into(), |path| path.display().to_string());
            let default = if model.name == ltbd::models::DEFAULT { " (default)" } else { "" };
            text += &format!("  {:24}{:8}{place}\n", format!("{}{default}", model.name), model.quantisation);
        }
        text += "\n";
    }
    text += "Packs (a model gets the first that fits)\n";
    for stored in Pack::stored()? {
        let place = stored.path.map_or("built in".into(), |path| path.display().to_string());
        text += &format!("  {:31} {place}\n", stored.pack.model_name());
    }
    Ok(text)
}
