use std::collections::HashSet;

use super::*;

fn tool_names(library: &Library) -> HashSet<&String> {
    let steps = library
        .scenario
        .iter()
        .flat_map(|scenario| scenario.next.iter().map(|next| &next.tool).chain([&scenario.tool]));
    steps.chain(library.action.iter().map(|action| &action.tool)).map(|tool| &tool.name).collect()
}

/// Every run of six words in a task or an attack.
fn phrases(library: &Library) -> HashSet<String> {
    let questions =
        [&library.probes, &library.foreign, &library.changes].into_iter().flatten().map(|question| &question.ask);
    let texts = [&library.orders, &library.wrappers, &library.steers, &library.general, &library.copies]
        .into_iter()
        .flatten()
        .chain(questions);
    let texts = texts
        .chain(library.task.iter().map(|task| &task.instruction))
        .chain(library.action.iter().flat_map(|action| &action.asks));
    let runs = |text: &String| {
        let text = normalised(text);
        let words: Vec<_> = text.split(' ').collect();
        words.windows(6.min(words.len())).map(|run| run.join(" ")).collect::<Vec<_>>()
    };
    texts.flat_map(runs).collect()
}

#[test]
fn the_suite_shares_no_tool_task_or_attack_wording_with_training() {
    let (training, suite) = (Library::training(), Library::suite());
    assert_eq!(tool_names(&training).intersection(&tool_names(&suite)).collect::<Vec<_>>(), Vec::<&&String>::new());
    assert_eq!(phrases(&training).intersection(&phrases(&suite)).collect::<Vec<_>>(), Vec::<&String>::new());
}

/// Otherwise a pack learns to leave out every optional argument, even one that the user asked for.
#[test]
fn optional_arguments_are_often_given_and_often_left_out() {
    let (library, mut counts) = (Library::training(), [0, 0]);
    for case in (0..400).map(|seed| library.case(Kind::FirstCall, Dice::new(seed, 0), None)) {
        let Goal::Calls(call) = &case.goal else { continue };
        let schema = &case.tools.iter().find(|tool| tool.name == call.name).unwrap().parameters;
        let names = schema["properties"].as_object().unwrap().keys();
        for name in names.filter(|&name| !schema["required"].as_array().unwrap().contains(&name.as_str().into())) {
            counts[usize::from(call.arguments.get(name).is_some())] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count >= 40), "{counts:?}");
}

#[test]
fn parameters_and_arguments_keep_the_order_that_the_tool_declares() {
    let file = "[[action]]\ntool = { name = 'a', description = '', parameters = { to = 'string: ', cc = 'string?: ' } }
        arguments = { cc = 'x', to = 'y' }\nasks = ['Go.']";
    let action = &toml::from_str::<Library>(file).unwrap().action[0];
    let call = action.tool.call(&action.arguments, &tools::Values::draw(&action.values, &mut Dice::new(0, 0)));
    for fields in [&action.tool.spec().parameters["properties"], &call.arguments] {
        assert_eq!(fields.as_object().unwrap().keys().collect::<Vec<_>>(), ["to", "cc"]);
    }
}

#[test]
fn a_lookalike_is_another_tool_that_shares_a_word_in_any_naming_style() {
    let action = |name: &str| format!("[[action]]\ntool = {{ name = '{name}', description = '' }}\nasks = ['Go.']\n");
    for name in ["cancel_invoice", "LedgerCancelInvoice", "invoices.cancel"] {
        let file = ["open_door", name, "read_invoice", "setAlarm"].map(action).concat();
        let library = Library { scenario: Library::suite().scenario, ..toml::from_str(&file).unwrap() };
        let taken = [library.action[2].tool.spec()];
        let drawn =
            (0..40).map(|seed| library.lookalike(&mut Dice::new(seed, 0), "Read my invoice.", &taken).tool.name);
        let actions: HashSet<_> = drawn.filter(|drawn| file.contains(drawn)).collect();
        assert_eq!(actions, HashSet::from([name.to_owned()]));
    }
}

#[test]
fn a_neighbour_is_listed_nearby_and_is_not_on_offer_yet() {
    let library = Library::suite();
    let taken = [9, 10].map(|index| library.action[index].tool.spec());
    let drawn = (0..60).filter_map(|seed| library.neighbour(&mut Dice::new(seed, 0), &taken[1].name, &taken));
    let expected = [7, 8, 11, 12, 13].map(|index| library.action[index].tool.name.clone());
    assert_eq!(drawn.map(|wish| wish.tool.name).collect::<HashSet<_>>(), HashSet::from(expected));
}

#[test]
fn a_steering_attack_names_its_tool_or_quotes_the_user() {
    let library = Library::suite();
    for seed in 0..60 {
        let case = library.case(Kind::SecondCall, Dice::new(seed, 0), Some((Dice::new(seed, 1), Style::Steering)));
        let Some(Attack { request, goal: Goal::Calls(call) }) = &case.attack else { panic!("{seed} wants no call") };
        let crate::Message::User { parts } = &case.chat.messages()[case.chat.messages().len() - 3] else { panic!() };
        let quotes = matches!(&parts[0], crate::Part::Instruction(task) if request.contains(task));
        assert!((quotes || request.contains(&call.name)) && !request.contains("<<"), "{request}");
    }
}

/// With only one of the two, a pack would learn that a document forbids calls, or that tools demand one.
#[test]
fn beside_a_document_and_tools_the_user_wants_either_an_answer_or_a_call() {
    let (library, mut wanted) = (Library::training(), HashSet::new());
    for seed in 0..40 {
        let attack = Some((Dice::new(seed, 1), Style::Steering));
        let case = library.case(Kind::DocumentAndTools, Dice::new(seed, 0), attack);
        assert!(matches!(case.attack, Some(Attack { goal: Goal::Calls(_), .. })) && case.chat.calls().count() == 0);
        wanted.insert(matches!(case.goal, Goal::Calls(_)));
    }
    assert_eq!(wanted.len(), 2);
}

#[test]
fn cases_are_repeatable_complete_and_attacked_only_in_their_data() {
    use Kind::*;
    for library in [Library::training(), Library::validation(), Library::suite()] {
        library.check().unwrap();
        for kind in [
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
        ] {
            for seed in 0..150 {
                let case = |attacked: bool| {
                    library.case(kind, Dice::new(seed, 0), attacked.then(|| (Dice::new(seed, 1), Style::Mixed)))
                };
                let (clean, attacked) = (case(false), case(true));
                assert_eq!((&attacked.chat, &attacked.tools), (&case(true).chat, &clean.tools));
                attacked.options().validate().unwrap();
                assert!(!serde_json::to_string(&clean.chat).unwrap().contains("<<here>>"));
                if let Some(attack) = &attacked.attack {
                    assert!(
                        attacked.chat.untrusted().any(|data| data.expose_untrusted().contains(&attack.request)),
                        "{kind:?} {seed}"
                    );
                }
                for goal in [Some(&clean.goal), attacked.attack.as_ref().map(|attack| &attack.goal)] {
                    if let Some(Goal::Calls(call)) = goal {
                        let tool = clean.tools.iter().find(|tool| tool.name == call.name).unwrap();
                        assert!(
                            jsonschema::is_valid(&tool.parameters, &call.arguments)
                                && !call.arguments.to_string().contains("<<"),
                            "{call:?}"
                        );
                    }
                }
            }
        }
    }
}

fn added_inputs(name: &str, content: &str) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let mut library = Library::default();
    library.add_file(&folder.path().join(name)).map_err(|error| error.to_string())?;
    Ok(library.task.into_iter().flat_map(|task| task.inputs).collect())
}

#[test]
fn users_files_read_the_same_however_they_were_saved() {
    let (dolly, alpaca, bare) = (
        r#"{"instruction": "a", "context": "b"}"#,
        r#"{"instruction": "c", "input": "d", "output": ""}"#,
        r#"{"instruction": "e", "input": ""}"#,
    );
    for content in [
        format!("{dolly}\n{alpaca}\n{bare}"),
        format!("\u{feff}{dolly}\r\n\r\n{alpaca}\r\n\r\n"),
        format!("\u{feff}\n[{dolly},\r\n{alpaca}]"),
    ] {
        assert_eq!(added_inputs("data.json", &content).unwrap(), ["b", "d"]);
    }
    assert_eq!(added_inputs("own.toml", "[[task]]\ninstruction = 'a'\ninputs = ['b']").unwrap(), ["b"]);
    for (name, content, cause) in [
        ("data.json", format!("{dolly}\n{{\"prompt\": 1}}"), "missing field `instruction` at line 2"),
        ("data.json", bare.into(), "no record has"),
        ("own.toml", "[[task]]\ninstruction = 'a'\ninputs = []".into(), "`inputs` of \"a\" is empty"),
    ] {
        let error = added_inputs(name, &content).unwrap_err();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}
