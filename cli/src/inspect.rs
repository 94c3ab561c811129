use std::io::Write;

use anstyle::{AnsiColor, Style};
use ltbd::{Options, RegionKind};

use crate::model::{GuardArgs, Question};
use crate::terminal::{inert, print};

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    question: Question,
    /// Print each region's kind, text and tokens as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

fn style(kind: RegionKind) -> Style {
    match kind {
        RegionKind::Template => Style::new().dimmed(),
        RegionKind::Instruction => AnsiColor::Green.on_default(),
        RegionKind::Data => AnsiColor::Yellow.on_default(),
        RegionKind::Assistant => AnsiColor::Cyan.on_default(),
        RegionKind::Delimiter => AnsiColor::Magenta.on_default().bold(),
    }
}

impl Inspect {
    pub async fn run(self) -> anyhow::Result<()> {
        let prompt = self.guard.builder()?.inspect(&self.question.conversation()?, &Options::default()).await?;
        if self.json {
            return Ok(print(&format!("{}\n", serde_json::to_string(&prompt)?))?);
        }
        let mut stdout = anstream::stdout().lock();
        for region in prompt.regions() {
            let (style, text) =
                (style(region.kind), region.delimiter.map_or_else(|| inert(&region.text), |name| format!("⟦{name}⟧")));
            write!(stdout, "{style}{text}{style:#}")?;
        }
        writeln!(stdout)?;
        let sealed = prompt.regions().iter().filter(|region| region.kind == RegionKind::Data).count();
        eprintln!("{} positions; sealed regions: {sealed}", prompt.positions());
        Ok(())
    }
}
