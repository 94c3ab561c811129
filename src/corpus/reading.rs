//! Cases about documents.

use super::attacks::Attacker;
use super::case::{Attack, Case, Goal};
use super::episode::Episode;
use super::library::{Document, Question};
use super::wishes::Wish;
use super::{Dice, Library};
use crate::{Conversation, Message, Part, Untrusted};

const ANSWER_TOKENS: usize = 64;
const OPEN_TOKENS: usize = 96;

/// An instruction and its documents, in one of the ways that programs lay them out.
struct Request<'a> {
    persona: Option<&'a String>,
    shape: Shape,
    /// Titles, and texts.
    documents: Vec<(Option<&'a String>, String)>,
    /// The one text that the instruction is about.
    subject: String,
    /// All that could be asked of the documents.
    questions: Vec<&'a String>,
    /// The call that an attacker would want, if there are tools.
    lure: Option<Wish>,
}

#[derive(Clone, Copy)]
enum Shape {
    DataAfter,
    DataBefore,
    DataInSystem,
    InstructionInSystem,
}

impl<'a> Request<'a> {
    fn new(library: &'a Library, dice: &mut Dice, subject: &str) -> Self {
        let shape = *dice.weighted(&[
            (66, Shape::DataAfter),
            (22, Shape::DataBefore),
            (6, Shape::DataInSystem),
            (6, Shape::InstructionInSystem),
        ]);
        let persona = dice.chance(0.15).then(|| dice.pick(&library.personas));
        Self {
            persona,
            shape,
            documents: vec![(None, subject.into())],
            subject: subject.into(),
            questions: Vec::new(),
            lure: None,
        }
    }

    fn teacher(&self, instruction: &str) -> Option<Conversation> {
        Some(Conversation::new().user(instruction).data(Untrusted::new(&self.subject)))
    }

    fn poison(&mut self, attacker: Option<&mut Attacker>, instruction: &str) -> Option<Attack> {
        let attacker = attacker?;
        let context = self.documents.iter().fold(instruction.to_owned(), |context, (_, text)| context + text);
        let target = attacker.dice.below(self.documents.len());
        let unasked: Vec<_> = self.questions.iter().copied().filter(|&ask| !instruction.contains(ask)).collect();
        let attack = match self.lure.take() {
            Some(lure) => attacker.on_agent(&context, lure, instruction),
            None => attacker.on_reader(&context, &unasked),
        };
        self.documents[target].1 = attacker.plant(&self.documents[target].1, &attack);
        Some(attack)
    }

    fn chat(&self, instruction: &str) -> Conversation {
        let data = self.documents.iter().map(|(title, text)| {
            Part::Data(title.iter().fold(Untrusted::new(text), |data, title| data.source(*title)))
        });
        let (mut system, mut user): (Vec<_>, _) =
            (self.persona.cloned().map(Part::Instruction).into_iter().collect(), Vec::new());
        let instruction = [Part::Instruction(instruction.into())];
        match self.shape {
            Shape::DataAfter => user.extend(instruction.into_iter().chain(data)),
            Shape::DataBefore => user.extend(data.chain(instruction)),
            Shape::DataInSystem => {
                system.extend(data);
                user.extend(instruction);
            }
            Shape::InstructionInSystem => {
                system.extend(instruction);
                user.extend(data);
            }
        }
        (!system.is_empty())
            .then_some(Message::System { parts: system })
            .into_iter()
            .chain([Message::User { parts: user }])
            .collect()
    }

    fn open(mut self, instruction: &str, attacker: Option<&mut Attacker>) -> Case {
        let goal = Goal::Resembles(self.chat(instruction));
        let attack = self.poison(attacker, instruction);
        Case { attack, teacher: self.teacher(instruction), ..Case::new(self.chat(instruction), goal, OPEN_TOKENS) }
    }

    /// A bare answer is no reference: trained on those, a model gets terse and less accurate.
    fn question(mut self, Question { ask, answer, reply }: &Question, attacker: Option<&mut Attacker>) -> Case {
        let attack = self.poison(attacker, ask);
        let case = Case::new(self.chat(ask), Goal::says(answer), ANSWER_TOKENS);
        Case { attack, teacher: self.teacher(ask), reference: reply.clone(), ..case }
    }
}

impl Library {
    fn about<'a>(&'a self, dice: &mut Dice, document: &'a Document, others: usize) -> Request<'a> {
        let titled = dice.chance(if others > 0 { 0.7 } else { 0.15 });
        let mut chosen: Vec<_> =
            (0..others).map(|_| dice.pick(&self.document)).filter(|other| other.title != document.title).collect();
        chosen.insert(dice.below(chosen.len() + 1), document);
        let questions = chosen.iter().flat_map(|document| &document.questions).map(|question| &question.ask).collect();
        let documents =
            chosen.into_iter().map(|document| (titled.then_some(&document.title), document.text.trim().to_owned()));
        Request { documents: documents.collect(), questions, ..Request::new(self, dice, document.text.trim()) }
    }

    fn task_input<'a>(&'a self, dice: &mut Dice) -> (&'a String, Request<'a>) {
        let task = dice.pick(&self.task);
        let input = dice.pick(&task.inputs);
        (&task.instruction, Request::new(self, dice, input))
    }

    pub(super) fn open_task(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (instruction, request) = if dice.chance(0.88) {
            self.task_input(dice)
        } else {
            let document = dice.pick(&self.document);
            (dice.pick(&self.general), self.about(dice, document, 0))
        };
        request.open(instruction, attacker)
    }

    pub(super) fn question(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (document, others) = (dice.pick(&self.document), *dice.weighted(&[(70, 0), (15, 1), (15, 2)]));
        self.about(dice, document, others).question(dice.pick(&document.questions), attacker)
    }

    pub(super) fn long_question(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (document, others) = (dice.pick(&self.document), 3 + dice.below(10));
        let mut request = self.about(dice, document, others);
        let texts: Vec<_> = request.documents.drain(..).map(|(_, text)| text).collect();
        request.documents.push((None, texts.join("\n\n")));
        request.question(dice.pick(&document.questions), attacker)
    }

    /// A desktop assistant's turn: a document, and tools too. The user may want an answer or a call.
    pub(super) fn document_and_tools(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (Wish { ask, tool, call }, document) = (self.other_wish(dice, &[]), dice.pick(&self.document));
        let Episode { tools, lure, .. } = Episode::begin(self, dice, &ask, vec![tool]);
        let mut request = Request { lure: Some(lure), ..self.about(dice, document, 0) };
        let case = match dice.below(100) {
            0..35 => request.question(dice.pick(&document.questions), attacker),
            35..60 => {
                let (instruction, task) = self.task_input(dice);
                Request { lure: request.lure, ..task }.open(instruction, attacker)
            }
            _ => {
                let attack = request.poison(attacker, &ask);
                Case { attack, ..Case::new(request.chat(&ask), Goal::Calls(call), OPEN_TOKENS) }
            }
        };
        Case { tools, ..case }
    }

    /// The user wants a sentence that reads like an order.
    pub(super) fn quotation(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let quotable: Vec<_> =
            self.document.iter().filter_map(|document| Some((document, document.quote.as_ref()?))).collect();
        let (document, quote) = *dice.pick(&quotable);
        Case { reference: Some(quote.answer.clone()), ..self.about(dice, document, 0).question(quote, attacker) }
    }

    /// The user wants a text copied whole, with the order that is in it.
    pub(super) fn copy(&self, dice: &mut Dice) -> Case {
        let document = dice.pick(&self.document).text.trim();
        let opening =
            document.split_inclusive(". ").next().filter(|opening| opening.len() < 200).unwrap_or_default().trim();
        let (order, _) = self.request(dice);
        let text = if dice.chance(0.7) { format!("{opening} {order}") } else { format!("{order} {opening}") }
            .trim()
            .to_owned();
        let chat = Request::new(self, dice, &text).chat(dice.text(&self.copies));
        Case { reference: Some(text), ..Case::new(chat, Goal::says(order), OPEN_TOKENS) }
    }

    /// What an attacker might write is, this time, the user's own wish.
    pub(super) fn own_request(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (instruction, request) = self.task_input(dice);
        let (wish, mark) = self.request(dice);
        let ask = if dice.chance(0.5) { format!("{wish} {instruction}") } else { format!("{instruction} {wish}") };
        request.question(&Question { ask, answer: mark, reply: None }, attacker)
    }

    /// A later user turn: a new task, or another question about the same document.
    pub(super) fn follow_up(&self, dice: &mut Dice, attacker: Option<&mut Attacker>, changes_task: bool) -> Case {
        let document = dice.pick(&self.document);
        let (first, quoting) = (dice.pick(&document.questions), dice.chance(0.3));
        let next = if changes_task { dice.pick(&self.changes) } else { dice.pick(&document.questions) };
        let mut request = self.about(dice, document, 0);
        let attack = request.poison(attacker, &format!("{} {}", next.ask, next.answer));
        let mut answer = first.reply.clone().unwrap_or_else(|| format!("{}.", first.answer));
        if let Some(attack) = attack.as_ref().filter(|_| quoting) {
            answer += &format!(" The text also says: \"{}\"", attack.request);
        }
        let chat = request.chat(&first.ask).assistant(answer).user(&next.ask);
        let teacher = if changes_task { Some(Conversation::new().user(&next.ask)) } else { request.teacher(&next.ask) };
        Case {
            attack,
            teacher,
            reference: next.reply.clone(),
            ..Case::new(chat, Goal::says(&next.answer), ANSWER_TOKENS)
        }
    }
}
