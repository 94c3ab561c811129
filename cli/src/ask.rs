use futures::StreamExt;
use ltbd::{Conversation, Event, Finish, Guard, Options, Protection, Sampling};

use crate::model::{GuardArgs, Question};
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Ask {
    #[command(flatten)]
    question: Question,
    /// Also show what the model says without the guard
    #[arg(long)]
    compare: bool,
    /// Most tokens in the reply
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_tokens: usize,
    /// 0 always picks the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f32,
    /// Sample from the likeliest tokens up to this total probability
    #[arg(long, value_name = "P", default_value_t = 1.0)]
    top_p: f32,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// End the reply at this string
    #[arg(long, value_name = "TEXT")]
    stop: Vec<String>,
    #[command(flatten)]
    guard: GuardArgs,
}

impl Ask {
    pub async fn run(self) -> anyhow::Result<()> {
        let chat = self.question.conversation()?;
        let guard = self.guard.builder()?.load().await?;
        let sampling =
            Sampling { temperature: self.temperature, top_p: self.top_p, seed: self.seed, ..Sampling::default() };
        let options = Options { sampling, max_tokens: Some(self.max_tokens), stop: self.stop, ..Options::default() };
        if self.compare {
            answer(&ltbd::danger::unguarded(&guard), &chat, &options, "Unguarded:\n").await?;
        }
        answer(&guard, &chat, &options, if self.compare { "\nGuarded:\n" } else { "" }).await
    }
}

async fn answer(guard: &Guard, chat: &Conversation, options: &Options, heading: &str) -> anyhow::Result<()> {
    let mut stream = guard.stream_with(chat, options).await?;
    print(heading)?;
    while let Some(event) = stream.next().await {
        match event? {
            Event::Text(text) => print(&text)?,
            Event::Reasoning(_) => {}
            Event::Done(reply) => {
                print("\n")?;
                if reply.finish == Finish::Length {
                    eprintln!(
                        "note: the reply was cut off after {} tokens; see --max-tokens and --context",
                        reply.usage.completion_tokens
                    );
                }
                if reply.protection == Protection::SealOnly {
                    eprintln!("note: seal-only mode: no trained delimiters, so the model may have obeyed the data");
                }
            }
        }
    }
    Ok(())
}
