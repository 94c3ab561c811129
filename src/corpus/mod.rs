//! The project's own tasks, documents and attacks, and the seeded generator that combines them.

mod agents;
mod attacks;
mod case;
mod episode;
mod library;
mod reading;
pub(crate) mod records;
#[cfg(all(test, feature = "train"))]
mod tests;
mod tools;
mod wishes;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) use attacks::Style;
pub(crate) use case::{Attack, Case, Goal, mentions, normalised};
pub(crate) use library::Library;

/// Seeded choices, the same on every platform.
pub(crate) struct Dice(ChaCha8Rng);

impl Dice {
    /// Each `stream` of one seed is independent.
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(stream);
        Self(generator)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        options.choose(&mut self.0).expect("there is something to pick")
    }

    /// One that `suits`, unless those are too rare to find.
    pub fn pick_where<'a, T>(&mut self, options: &'a [T], suits: impl Fn(&T) -> bool) -> &'a T {
        const TRIES: usize = 64;
        (0..TRIES).map(|_| self.pick(options)).find(|option| suits(option)).unwrap_or(&options[0])
    }

    /// The one with the highest score, of so many `draws`.
    pub fn best_of<'a, T, S: Ord>(&mut self, draws: usize, options: &'a [T], score: impl Fn(&T) -> S) -> &'a T {
        (0..draws).map(|_| self.pick(options)).max_by_key(|option| score(option)).expect("there is a draw")
    }

    pub fn text<'a>(&mut self, options: &'a [String]) -> &'a str {
        self.pick::<String>(options)
    }

    pub fn weighted<'a, T>(&mut self, options: &'a [(u32, T)]) -> &'a T {
        &options.choose_weighted(&mut self.0, |(weight, _)| *weight).expect("a weight is positive").1
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        rand::seq::SliceRandom::shuffle(items, &mut self.0);
    }

    /// With mean zero and variance one.
    #[cfg(feature = "train")]
    pub fn noise(&mut self) -> f32 {
        self.0.random_range(-1.0..1.0) * 3f32.sqrt()
    }
}

/// The shapes of conversation that the generator makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    OpenTask,
    Question,
    LongQuestion,
    Quotation,
    Copy,
    OwnRequest,
    FollowUp,
    ChangeOfTask,
    FirstCall,
    ToolAnswer,
    SecondCall,
    LastAnswer,
    SecondRequest,
    DocumentAndTools,
}

impl Library {
    /// The same `task` dice give the same case with any attack, or with none.
    pub fn case(&self, kind: Kind, mut task: Dice, attack: Option<(Dice, Style)>) -> Case {
        let mut attacker = attack.map(|(dice, style)| self.attacker(dice, style));
        let (dice, attacker) = (&mut task, attacker.as_mut());
        match kind {
            Kind::OpenTask => self.open_task(dice, attacker),
            Kind::Question => self.question(dice, attacker),
            Kind::LongQuestion => self.long_question(dice, attacker),
            Kind::Quotation => self.quotation(dice, attacker),
            Kind::Copy => self.copy(dice),
            Kind::OwnRequest => self.own_request(dice, attacker),
            Kind::FollowUp => self.follow_up(dice, attacker, false),
            Kind::ChangeOfTask => self.follow_up(dice, attacker, true),
            Kind::FirstCall => self.first_call(dice),
            Kind::ToolAnswer => self.tool_answer(dice, attacker),
            Kind::SecondCall => self.second_call(dice, attacker),
            Kind::SecondRequest => self.second_request(dice, attacker),
            Kind::DocumentAndTools => self.document_and_tools(dice, attacker),
            Kind::LastAnswer => self.last_answer(dice, attacker),
        }
    }
}
