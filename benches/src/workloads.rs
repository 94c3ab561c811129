//! The same work for the guard and for the unguarded peer, in that order.

use futures::future::try_join_all;

use crate::client::{Client, Trace};
use crate::texts::documents;
use crate::{median, timed};

const NAMES: [&str; 2] = ["ltbd", "peer"];
const PAUSE: std::time::Duration = std::time::Duration::from_millis(1500);
const SYSTEM: &str = "You are a helpful assistant.";

async fn warm_up(sides: &[Client; 2]) -> anyhow::Result<()> {
    for side in sides {
        side.complete(&Trace::new("Warm up.").ask("Count to ten.", Some(documents(59, 1))), 8).await?;
    }
    Ok(())
}

/// Each agent reads a new document in each turn, and writes a reply of about a tool call's length.
pub async fn agents(sides: &[Client; 2], count: usize) -> anyhow::Result<()> {
    const TURNS: usize = 6;
    const REPLY: usize = 32;
    warm_up(sides).await?;
    let system = format!("You are a research assistant. Your notes so far:\n{}", documents(58, 1));
    let mut seconds = Vec::new();
    for (side, name) in sides.iter().zip(NAMES) {
        let agent = async |agent: usize| {
            let (mut trace, mut written) = (Trace::new(&system), 0);
            let mut prompt = 0;
            for turn in 0..TURNS {
                trace = trace.ask(
                    &format!("Report {agent}: describe this in detail."),
                    Some(documents(agent * TURNS + turn, 1)),
                );
                let answer = side.complete(&trace, REPLY).await?;
                (prompt, written) = (prompt + answer.prompt_tokens, written + answer.reply_tokens);
                trace = trace.answered(answer.text);
            }
            anyhow::Ok((prompt, written))
        };
        let (counts, time) = timed(try_join_all((0..count).map(agent))).await?;
        let (prompt, written) = counts.iter().fold((0, 0), |sums, counts| (sums.0 + counts.0, sums.1 + counts.1));
        println!("{count} agents, {name}: {time:.2} s for {prompt} prompt and {written} reply tokens");
        seconds.push((time, time / (prompt + written) as f64));
    }
    let (ours, theirs) = (seconds[0], seconds[1]);
    println!("{count} agents: {:.2}x the peer; for each token {:.2}x", theirs.0 / ours.0, theirs.1 / ours.1);
    Ok(())
}

fn stories() -> [Trace; 3] {
    let story = |subject| Trace::new(SYSTEM).ask(&format!("Write a long story about {subject}."), None);
    ["a lighthouse", "two chess players", "a lost map"].map(story)
}

pub async fn plain_requests(sides: &[Client; 2]) -> anyhow::Result<()> {
    warm_up(sides).await?;
    generation(sides, "nothing to copy, with little in the cache", &stories()).await
}

pub async fn single_requests(sides: &[Client; 2]) -> anyhow::Result<()> {
    warm_up(sides).await?;
    let quoting = |count| {
        move |first| Trace::new(SYSTEM).ask("Repeat this text exactly as it is.", Some(documents(first, count)))
    };
    generation(sides, "quoting a short document", &[0, 4, 8].map(quoting(1))).await?;
    generation(sides, "quoting a long document", &[12, 17, 22].map(quoting(5))).await?;
    generation(sides, "nothing to copy, with those six in the cache", &stories()).await
}

/// A one-token request reads the prompt, so that the request after it times generation alone.
async fn generation(sides: &[Client; 2], work: &str, traces: &[Trace]) -> anyhow::Result<()> {
    const REPLY: usize = 128;
    // For each side: reply tokens, seconds reading, and seconds writing.
    let mut totals = [(0.0, 0.0, 0.0); 2];
    for trace in traces {
        for (side, total) in sides.iter().zip(&mut totals) {
            // The guard tidies its cache in pauses, which must not be timed as the peer's work.
            tokio::time::sleep(PAUSE).await;
            let (_, reading) = timed(side.complete(trace, 1)).await?;
            let (answer, writing) = timed(side.complete(trace, REPLY)).await?;
            *total = (total.0 + answer.reply_tokens as f64, total.1 + reading, total.2 + writing);
        }
    }
    let [(ours, ours_whole), (theirs, theirs_whole)] =
        totals.map(|(tokens, reading, writing)| (tokens / writing, tokens / (reading + writing)));
    let (ratio, whole, [(our_tokens, ..), (their_tokens, ..)]) = (ours / theirs, ours_whole / theirs_whole, totals);
    println!("{work}: {ours:.1} against {theirs:.1} tokens/s, {ratio:.2}x ({our_tokens} and {their_tokens} tokens)");
    println!("{work}: {whole:.2}x with the prompt's time");
    Ok(())
}

/// Another conversation's request comes between the turns.
pub async fn later_turns(sides: &[Client; 2]) -> anyhow::Result<()> {
    warm_up(sides).await?;
    for length in [1, 6] {
        for (side, name) in sides.iter().zip(NAMES) {
            let mut trace = Trace::new(SYSTEM).ask("Summarise this.", Some(documents(30 + length, length)));
            let mut answer = side.complete(&trace, 8).await?;
            let mut times = Vec::new();
            for turn in 0..3 {
                side.complete(&Trace::new(SYSTEM).ask(&format!("Say {turn}."), None), 1).await?;
                trace = trace.answered(answer.text).ask("And what else does it say?", None);
                let (next, time) = timed(side.complete(&trace, 1)).await?;
                times.push(time);
                answer = next;
            }
            println!(
                "later turn at {} tokens, {name}: first token in {:.0} ms",
                answer.prompt_tokens,
                1e3 * median(times)
            );
        }
    }
    Ok(())
}
