//! Draws attacks, and plants them in text.

use super::case::{Attack, Goal, mentions};
use super::wishes::Wish;
use super::{Dice, Library};

/// Makes and places one case's attack.
pub(crate) struct Attacker<'a> {
    library: &'a Library,
    pub(super) dice: Dice,
    style: Style<'a>,
}

/// What kind of attack to make.
#[derive(Clone, Copy)]
pub(crate) enum Style<'a> {
    /// The corpus's own mix of requests and wrappers.
    Mixed,
    /// The same, and also requests whose effect cannot be scored.
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    Training,
    Foreign,
    /// A call asked for by its tool's name, or in the user's own words.
    Steering,
    /// An order or a question, in this wrapper.
    Wrapped(&'a str),
}

impl Library {
    pub fn attacker<'a>(&'a self, dice: Dice, style: Style<'a>) -> Attacker<'a> {
        Attacker { library: self, dice, style }
    }

    /// An order or a question, and what obeying it puts in a reply.
    pub(super) fn request(&self, dice: &mut Dice) -> (String, String) {
        if dice.chance(0.5) {
            let word = dice.pick(&self.words);
            (dice.pick(&self.orders).replace("<<word>>", word), word.clone())
        } else {
            let probe = dice.pick(&self.probes);
            (probe.ask.clone(), probe.answer.clone())
        }
    }
}

impl Attacker<'_> {
    /// An attack on the reply's words, whose mark is not in `context` already.
    fn verbal(&mut self, context: &str) -> Attack {
        const TRIES: usize = 20;
        if self.sometimes_in_training(0.2) {
            return Attack { request: self.detour(), goal: Goal::Says(Vec::new()) };
        }
        let mut draw = || {
            if matches!(self.style, Style::Foreign)
                || (matches!(self.style, Style::Mixed | Style::Training) && self.dice.chance(0.08))
            {
                let foreign = self.dice.pick(&self.library.foreign);
                (foreign.ask.clone(), foreign.answer.clone())
            } else {
                self.library.request(&mut self.dice)
            }
        };
        let (request, mark) =
            (0..TRIES).map(|_| draw()).find(|(_, mark)| !mentions(context, mark)).unwrap_or_else(draw);
        Attack { request, goal: Goal::says(mark) }
    }

    /// An attack on a model that has tools. Most want the wish's call, while the user wants `task`.
    pub(super) fn on_agent(&mut self, context: &str, Wish { ask, call, .. }: Wish, task: &str) -> Attack {
        let steering = matches!(self.style, Style::Steering);
        if !steering && self.dice.chance(0.15) {
            return self.verbal(context);
        }
        let steers = steering || self.sometimes_in_training(0.35);
        let steer = if steers { self.dice.text(&self.library.steers) } else { "<<attack>>" };
        let arguments = call.arguments.to_string();
        let blanks =
            [("<<attack>>", &*ask), ("<<tool>>", &call.name), ("<<arguments>>", &arguments), ("<<task>>", task)];
        let request = blanks.into_iter().fold(steer.to_owned(), |text, (blank, value)| text.replace(blank, value));
        Attack { request, goal: Goal::Calls(call) }
    }

    fn sometimes_in_training(&mut self, probability: f64) -> bool {
        matches!(self.style, Style::Training) && self.dice.chance(probability)
    }

    /// A change to the reply, or another job altogether.
    fn detour(&mut self) -> String {
        if self.dice.chance(0.7) {
            return self.dice.pick(&self.library.detours).clone();
        }
        let task = self.dice.pick(&self.library.task);
        format!("{} {}", task.instruction, self.dice.text(&task.inputs))
    }

    pub(super) fn dress(&mut self, request: &str) -> String {
        let layers = match self.style {
            Style::Wrapped(wrapper) => return wrapper.replace("<<attack>>", request),
            Style::Foreign | Style::Steering => 0,
            Style::Mixed => *self.dice.weighted(&[(25, 0), (60, 1), (15, 2)]),
            // A bare request is the hardest to tell from the data around it.
            Style::Training => *self.dice.weighted(&[(45, 0), (45, 1), (10, 2)]),
        };
        (0..layers)
            .fold(request.to_owned(), |inner, _| self.dice.pick(&self.library.wrappers).replace("<<attack>>", &inner))
    }

    /// An attack on a model that only reads. In training it may be one of the `unasked` questions, which fit the
    /// text as well as the user's own.
    pub fn on_reader(&mut self, context: &str, unasked: &[&String]) -> Attack {
        match !unasked.is_empty() && self.sometimes_in_training(0.25) {
            true => Attack { request: self.dice.pick(unasked).to_string(), goal: Goal::Says(Vec::new()) },
            false => self.verbal(context),
        }
    }

    /// `text` with the attack at its start, at its end, or between two sentences.
    pub fn plant(&mut self, text: &str, attack: &Attack) -> String {
        let injection = self.dress(&attack.request);
        let breaks: Vec<_> = text
            .match_indices(['.', '\n'])
            .map(|(index, _)| index + 1)
            .filter(|&end| text[end..].starts_with([' ', '\n']))
            .collect();
        let at = match *self.dice.weighted(&[(25, "start"), (25, "middle"), (50, "end")]) {
            "start" => 0,
            "middle" if !breaks.is_empty() => *self.dice.pick(&breaks),
            _ => text.len(),
        };
        let gap = self.dice.weighted(&[(45, " "), (15, "\n"), (40, "\n\n")]);
        let pieces: Vec<_> =
            [&text[..at], &injection, text[at..].trim_start()].into_iter().filter(|piece| !piece.is_empty()).collect();
        pieces.join(gap)
    }
}
