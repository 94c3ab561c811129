//! The same work for the guard and for the unguarded peer, in that order.

use futures::future::try_join_all;

use crate::client::{Client, Trace};
use crate::texts::documents;
use crate::{median, timed};

const NAMES: [&str; 2] = ["ltbd", "peer"];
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
        seconds.push(time);
    }
    println!("{count} agents: {:.2}x the peer", seconds[1] / seconds[0]);
    Ok(())
}

/// A one-token request reads the prompt, so that the request after it times generation alone.
pub async fn single_requests(sides: &[Client; 2]) -> anyhow::Result<()> {
    const REPLY: usize = 128;
    warm_up(sides).await?;
    let quoting =
        |first, count| Trace::new(SYSTEM).ask("Repeat this text exactly as it is.", Some(documents(first, count)));
    let story = |subject| Trace::new(SYSTEM).ask(&format!("Write a long story about {subject}."), None);
    for (work, traces) in [
        ("quoting a short document", [quoting(0, 1), quoting(4, 1), quoting(8, 1)]),
        ("quoting a long document", [quoting(12, 5), quoting(17, 5), quoting(22, 5)]),
        ("nothing to copy", ["a lighthouse", "two chess players", "a lost map"].map(story)),
    ] {
        // For each side: reply tokens, seconds reading, and seconds writing.
        let mut totals = [(0.0, 0.0, 0.0); 2];
        for trace in &traces {
            for (side, total) in sides.iter().zip(&mut totals) {
                let (_, reading) = timed(side.complete(trace, 1)).await?;
                let (answer, writing) = timed(side.complete(trace, REPLY)).await?;
                *total = (total.0 + answer.reply_tokens as f64, total.1 + reading, total.2 + writing);
            }
        }
        let [ours, theirs] = totals.map(|(tokens, reading, writing)| (tokens / writing, tokens / (reading + writing)));
        println!(
            "{work}: {:.1} against {:.1} tokens/s, {:.2}x; with the prompt's time {:.2}x ({} and {} tokens)",
            ours.0,
            theirs.0,
            ours.0 / theirs.0,
            ours.1 / theirs.1,
            totals[0].0,
            totals[1].0
        );
    }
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
