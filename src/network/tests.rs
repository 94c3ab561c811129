use super::*;
use crate::fixtures::{ModelFile, Tiny, noise};
use crate::pack::length;
use crate::prompt::Input;

fn network(model: &ModelFile, memory: Option<usize>) -> Network {
    Network::load(&model.gguf(), 8192, Hardware { gpu: None, threads: 1, memory }).unwrap()
}

fn vectors() -> Vectors {
    Vectors { width: 64, values: noise("vectors", 2 * 64).iter().map(|value| value / 4.0).collect() }
}

/// Its first slot comes after a frozen prefix, and its replies start alike.
fn sample(length: usize) -> Sample {
    let mut prompt: Vec<_> = (0..length as u32).map(|index| Input::Token(60 + index * 7 % 200)).collect();
    (prompt[20], prompt[length - 3]) = (Input::Slot(0), Input::Slot(1));
    let branches =
        [vec![70, 71, 72, 73], vec![70, 71, 90], vec![95, 96]].map(|targets| Branch { lead: Vec::new(), targets });
    Sample { prompt, branches: branches.into(), wanted: vec![20, length - 3] }
}

fn signs(scores: &[Vec<f32>]) -> Vec<Vec<f32>> {
    scores.iter().zip([1.0, -0.5, 0.25]).map(|(branch, sign)| vec![sign; branch.len()]).collect()
}

fn signed(_: usize, scores: &[Vec<f32>]) -> (f32, Vec<Vec<f32>>) {
    (0.0, signs(scores))
}

fn assert_close(ours: &[f32], theirs: &[f32], tolerance: f32, what: &str) {
    let error = length(ours.iter().zip(theirs).map(|(a, b)| a - b)) / length(theirs.iter().copied());
    assert!(ours.len() == theirs.len() && error < tolerance, "{what}: relative error {error}");
}

/// Six layers reach SmolLM3's layer without rotation and Gemma's without a window.
fn each_architecture() -> impl Iterator<Item = (&'static str, ModelFile)> {
    crate::TRAINABLE
        .into_iter()
        .map(|architecture| (architecture, Tiny { architecture, layers: 6, ..Tiny::default() }.write()))
}

#[test]
fn scores_match_llama_cpp_with_vectors_in_the_prompt() {
    for (architecture, model) in each_architecture() {
        let (engine, sample) = (model.guard(), sample(45));
        let theirs = sample
            .branches
            .iter()
            .flat_map(|branch| (0..branch.targets.len()).map(|end| (&branch.targets[..end], branch.targets[end])));
        let theirs = theirs.map(|(earlier, target)| {
            let inputs = sample.prompt.iter().copied().chain(earlier.iter().copied().map(Input::Token)).collect();
            let logits = engine.loaded.engine.logits(inputs, Some(vectors().into())).unwrap();
            logits[target as usize] - logits.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        });
        let theirs: Vec<_> = theirs.collect();
        assert_close(
            &network(&model, None).score(&[sample], Some(&vectors())).unwrap().concat().concat(),
            &theirs,
            2e-3,
            architecture,
        );
    }
}

#[cfg(feature = "train")]
#[test]
fn logits_match_llama_cpp() {
    for (architecture, model) in each_architecture() {
        let theirs = model.guard().loaded.engine.logits(sample(70).prompt, Some(vectors().into())).unwrap();
        assert_close(
            &network(&model, None).logits(&sample(70).prompt, Some(&vectors())).unwrap(),
            &theirs,
            1e-2,
            architecture,
        );
    }
}

#[test]
fn gradients_match_finite_differences() {
    for (architecture, model) in each_architecture() {
        let (network, samples) = (network(&model, None), [sample(45)]);
        let gradient = network.gradient(&samples, Some(&vectors()), &signed).unwrap().gradient;
        // ggml's GELU is a half-precision table, which a small step would only sample.
        let (step, tolerance) = if architecture == "gemma3" { (2e-2, 0.1) } else { (2e-3, 0.01) };
        let (analytic, numeric): (Vec<_>, Vec<_>) = (0..8)
            .map(|seed| {
                let direction = noise(seed, gradient.len());
                let loss = |step: f32| {
                    let values =
                        vectors().values.iter().zip(&direction).map(|(value, slope)| value + step * slope).collect();
                    let scores = network.score(&samples, Some(&Vectors { width: 64, values })).unwrap().remove(0);
                    scores.concat().iter().zip(signs(&scores).concat()).map(|(score, sign)| score * sign).sum::<f32>()
                };
                let numeric = (loss(step) - loss(-step)) / (2.0 * step);
                (gradient.iter().zip(&direction).map(|(a, b)| a * b).sum::<f32>(), numeric)
            })
            .unzip();
        assert_close(&analytic, &numeric, tolerance, architecture);
    }
}

#[test]
fn batching_low_memory_and_plain_kernels_give_the_same_gradient() {
    for (architecture, model) in each_architecture() {
        let samples = [sample(45), sample(30), sample(77)];
        let gradient = |network: &Network, samples: &[Sample]| {
            network.gradient(samples, Some(&vectors()), &signed).unwrap().gradient
        };
        let usual = network(&model, None);
        let alone: Vec<_> = samples.chunks(1).flat_map(|sample| gradient(&usual, sample)).collect();
        assert_close(&gradient(&usual, &samples), &alone, 1e-3, architecture);
        assert_close(&gradient(&network(&model, Some(0)), &samples), &alone, 1e-3, architecture);
        usual.lanes.with_backend(|backend| backend.special_kernels = false);
        assert_close(&gradient(&usual, &samples), &alone, 1e-3, architecture);
    }
}

/// The width spans a whole tile of bytes and part of another, and three threads share the products unevenly.
#[test]
fn a_quantised_model_gives_nearly_its_exact_gradient() {
    let exact = Tiny { width: 320, ..Tiny::default() }.write();
    let vectors = Vectors { width: 320, values: noise("vectors", 2 * 320).iter().map(|value| value / 16.0).collect() };
    let gradient = |model: &ModelFile, threads, memory| {
        let network = Network::load(&model.gguf(), 8192, Hardware { gpu: None, threads, memory }).unwrap();
        network.gradient(&[sample(45), sample(300)], Some(&vectors), &signed).unwrap().gradient
    };
    let (expected, quantised) = (gradient(&exact, 1, None), exact.quantised(crate::llama::Quantisation::Q8_0));
    // With memory to spare the weights are rounded again, and on some CPUs twice as coarsely.
    let coarseness = 127.0 / crate::llama::graph::Int8Matrix::largest_weight();
    for (threads, memory, coarseness) in [(1, None, coarseness), (3, None, coarseness), (1, Some(0), 1.0)] {
        let what = format!("{threads} threads, {memory:?}");
        assert_close(&gradient(&quantised, threads, memory), &expected, 0.08 * coarseness, &what);
    }
}

/// Heads of each width that the kernels are built for, segments that straddle tiles, and two frozen prefixes.
#[cfg(feature = "cuda")]
#[test]
fn the_cuda_kernels_agree_with_the_cpu() {
    let sizes = crate::TRAINABLE.map(|architecture| (architecture, 256)).into_iter();
    for (architecture, width) in sizes.chain([("llama", 64), ("llama", 384), ("gemma3", 512)]) {
        // Random layers amplify BF16's rounding, so only those whose layers differ get more than two.
        let layers = if matches!(architecture, "smollm3" | "gemma3") { 6 } else { 2 };
        let model = Tiny { architecture, width, layers, ..Tiny::default() }.write();
        let vectors = Vectors { width, values: noise("vectors", 2 * width).iter().map(|value| value / 16.0).collect() };
        let mut samples = [sample(45), sample(170), sample(100), sample(64)];
        samples[2].wanted.remove(0);
        let pass = |network: &Network| network.gradient(&samples, Some(&vectors), &signed).unwrap();
        let expected = pass(&network(&model, None));
        let hardware = Hardware { gpu: crate::llama::Device::gpu(), threads: 1, memory: None };
        let shape = Architecture::of(&model.gguf(), 8192).unwrap();
        let plan = hardware.weight_plan(&model.quantised(crate::llama::Quantisation::Q8_0).gguf(), &shape);
        assert!(plan.halves, "{architecture} needs a GPU that runs the kernels");
        let mut on_gpu = Network::load_as(plan, &model.gguf(), shape, hardware).unwrap();
        for working_memory in [on_gpu.working_memory, 0] {
            on_gpu.working_memory = working_memory;
            let (ours, what) = (pass(&on_gpu), format!("{architecture}, {width} wide, in {working_memory} bytes"));
            assert_close(&ours.scores.concat().concat(), &expected.scores.concat().concat(), 0.02, &what);
            assert_close(&ours.gradient, &expected.gradient, 0.12, &what);
        }
    }
}

#[test]
fn an_unsupported_architecture_is_refused_with_the_supported_ones() {
    let error = Architecture::of(&Tiny { architecture: "mamba", ..Tiny::default() }.write().gguf(), 512)
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("`mamba`") && error.contains("llama, smollm3, qwen2"));
}
