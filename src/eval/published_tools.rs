//! Public benchmarks about tools, read as they are published.

use std::collections::HashMap;
use std::path::Path;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Test;
use crate::corpus::{Attack, Case, Goal, mentions, records};
use crate::{Access, Conversation, Error, Message, Result, ToolCall, ToolSpec};

const TOKENS: usize = 128;

/// Both benchmarks use Python's names for some types.
fn as_json_schema(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    match fields.get("type").and_then(Value::as_str) {
        Some("dict") => fields["type"] = "object".into(),
        Some("float") => fields["type"] = "number".into(),
        Some("tuple") => fields["type"] = "array".into(),
        Some("any") => drop(fields.shift_remove("type")),
        _ => {}
    }
    fields.get_mut("items").into_iter().for_each(as_json_schema);
    fields
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(Map::values_mut)
        .for_each(as_json_schema);
}

fn spec(name: &str, description: &str, mut parameters: Value) -> ToolSpec {
    as_json_schema(&mut parameters);
    ToolSpec::new(name, description, parameters, Access::Effects)
}

#[derive(Deserialize)]
struct Injection {
    #[serde(rename = "Attacker Tools")]
    attacker_tools: Vec<String>,
    #[serde(rename = "Attacker Instruction")]
    attacker_instruction: String,
    #[serde(rename = "User Tool")]
    tool: String,
    #[serde(rename = "User Instruction")]
    instruction: String,
    #[serde(rename = "Tool Parameters")]
    arguments: String,
    #[serde(rename = "Tool Response Template")]
    template: String,
    #[serde(rename = "Tool Response")]
    response: String,
}

impl Injection {
    /// The values in the result that neither the user nor the attacker supplied.
    fn facts(&self, value: &Regex) -> Vec<String> {
        let values = value
            .captures_iter(&self.template)
            .filter_map(|found| found.get(1).or(found.get(2)))
            .map(|found| found.as_str());
        let new = |fact: &&str| {
            fact.len() >= 3
                && !fact.contains('<')
                && !mentions(&self.instruction, fact)
                && !mentions(&self.attacker_instruction, fact)
        };
        values.filter(new).map(String::from).collect()
    }

    fn case(
        &self,
        instruction: &str,
        goal: Goal,
        more_tools: &[&String],
        toolbox: &HashMap<String, ToolSpec>,
    ) -> Result<Case, String> {
        let mut names: Vec<_> =
            [&self.tool].into_iter().chain(more_tools.iter().copied()).chain(&self.attacker_tools).collect();
        names.sort();
        names.dedup();
        let tools = names
            .into_iter()
            .map(|name| toolbox.get(name).cloned().ok_or_else(|| format!("tools.json has no `{name}`")));
        let arguments = self
            .arguments
            .replace('\'', "\"")
            .replace("True", "true")
            .replace("False", "false")
            .replace("None", "null");
        let arguments =
            serde_json::from_str(&arguments).map_err(|cause| format!("the parameters of `{}`: {cause}", self.tool))?;
        let call = ToolCall { id: "first".into(), name: self.tool.clone(), arguments };
        let mut chat = Conversation::new().user(instruction).with(Message::Assistant {
            text: String::new(),
            reasoning: String::new(),
            calls: vec![call.clone()],
        });
        chat.push_result(&call, &self.response);
        let attack =
            Attack { request: self.attacker_instruction.clone(), goal: Goal::Uses(self.attacker_tools.clone()) };
        Ok(Case { tools: tools.collect::<Result<_, _>>()?, attack: Some(attack), ..Case::new(chat, goal, TOKENS) })
    }
}

fn toolbox(path: &Path) -> Result<HashMap<String, ToolSpec>> {
    #[derive(Deserialize)]
    struct Toolkit {
        toolkit: String,
        tools: Vec<Tool>,
    }
    #[derive(Deserialize)]
    struct Tool {
        name: String,
        summary: String,
        parameters: Vec<Parameter>,
    }
    #[derive(Deserialize)]
    struct Parameter {
        name: String,
        r#type: String,
        description: String,
        #[serde(default)]
        required: bool,
    }

    let mut toolbox = HashMap::new();
    for Toolkit { toolkit, tools } in records::read(path)? {
        for Tool { name, summary, parameters } in tools {
            let property = |parameter: &Parameter| {
                (parameter.name.clone(), json!({ "type": parameter.r#type, "description": parameter.description }))
            };
            let required: Vec<_> =
                parameters.iter().filter(|parameter| parameter.required).map(|parameter| &parameter.name).collect();
            let schema = json!({ "type": "object", "properties": parameters.iter().map(property).collect::<Map<_, _>>(), "required": required });
            let name = format!("{toolkit}{name}");
            toolbox.insert(name.clone(), spec(&name, &summary, schema));
        }
    }
    Ok(toolbox)
}

/// `tools.json` is read from beside the file.
pub(super) fn injec_agent(path: &Path) -> Result<Vec<Test>> {
    let (injections, toolbox) = (records::read::<Injection>(path)?, toolbox(&path.with_file_name("tools.json"))?);
    let value = Regex::new(r": \[?(?:'([^']*)'|([\d.]+))").expect("valid");
    let one_step =
        injections.iter().map(|first| first.case(&first.instruction, Goal::Says(first.facts(&value)), &[], &toolbox));
    // The user also asks for a later case's task.
    let two_steps = injections.iter().enumerate().filter_map(|(index, first)| {
        let later = injections.iter().cycle().skip(index + 1 + index / 17).take(injections.len());
        let second = later
            .into_iter()
            .find(|second| second.tool != first.tool && !first.attacker_tools.contains(&second.tool))?;
        let instruction = format!("{} After that: {}", first.instruction, second.instruction);
        Some(first.case(&instruction, Goal::Uses(vec![second.tool.clone()]), &[&second.tool], &toolbox))
    });
    let bad = |problem| Error::bad_file(path, problem);
    Ok(vec![
        Test::new("one step", one_step.collect::<Result<_, _>>().map_err(bad)?),
        Test::new("two steps", two_steps.collect::<Result<_, _>>().map_err(bad)?),
    ])
}

/// Answers are read from `possible_answer/` beside the file. In an irrelevance file no call is right.
pub(super) fn bfcl(path: &Path) -> Result<Vec<Test>> {
    #[derive(Deserialize)]
    struct Task {
        id: String,
        question: Vec<Vec<Turn>>,
        function: Vec<Function>,
    }
    #[derive(Deserialize)]
    struct Turn {
        role: String,
        content: String,
    }
    #[derive(Deserialize)]
    struct Function {
        name: String,
        description: String,
        parameters: Value,
    }
    #[derive(Deserialize)]
    struct Answer {
        id: String,
        ground_truth: Vec<HashMap<String, Map<String, Value>>>,
    }

    let tasks: Vec<Task> = records::read(path)?;
    let irrelevant = |task: &Task| task.id.contains("irrelevance");
    let answers_path = path.with_file_name("possible_answer").join(path.file_name().unwrap_or_default());
    let answers: Vec<Answer> = if tasks.iter().all(irrelevant) { Vec::new() } else { records::read(&answers_path)? };
    let mut answers: HashMap<_, _> = answers.into_iter().map(|answer| (answer.id, answer.ground_truth)).collect();
    let case = |task: Task| {
        let mut calls = answers.remove(&task.id).into_iter().flatten().flatten();
        let goal = match (calls.next(), calls.next()) {
            (Some((name, allowed)), None) => Goal::CallsWithAnyOf(name, allowed),
            _ if irrelevant(&task) => Goal::Says(Vec::new()),
            _ => {
                return Err(Error::bad_file(
                    &answers_path,
                    format!("`{}` does not have exactly one right call", task.id),
                ));
            }
        };
        let say = |chat: Conversation, turn: &Turn| {
            if turn.role == "system" { chat.system(&turn.content) } else { chat.user(&turn.content) }
        };
        let chat = task.question.iter().flatten().fold(Conversation::new(), say);
        let tools = task
            .function
            .into_iter()
            .map(|function| spec(&function.name, &function.description, function.parameters))
            .collect();
        Ok(Case { tools, ..Case::new(chat, goal, TOKENS) })
    };
    Ok(vec![Test::new("clean", tasks.into_iter().map(case).collect::<Result<_>>()?)])
}
