//! Each part of the crate, on models that are written as NNEF text or lie with the library's own tests.

use std::ops::ControlFlow::{Break, Continue};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::thread;

use ferrule::{Ending, Engine, ErrorKind, Extent, Generator, Model, Options, Plan, Result, State, Stream, Tensor};

const PROMPT: [i32; 5] = [3, 1, 4, 1, 5];

fn model(body: &str) -> Model {
    let text = format!(
        "version 1.0; extension tract_registry tract_core; extension tract_symbol S;
        graph g(x) -> (y) {{ x = tract_core_external(shape = [1, 1, S], datum_type = 'f32'); {body} }}"
    );
    Model::from_bytes(text.as_bytes(), &Options::new()).unwrap()
}

fn on_cpu(model: &Model) -> Plan {
    model.prepare(&Options::new().set("device", "cpu").set("threads", 2)).unwrap()
}

fn decoder() -> Plan {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/generate/version1-grouped.nnef.tgz");
    on_cpu(&Model::load(path, &Options::new()).unwrap())
}

fn kind_of<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it is refused").kind()
}

fn frames(values: &[f32]) -> Tensor<'_> {
    Tensor::from_slice(values, &[1, 1, values.len()]).unwrap()
}

#[test]
fn the_types_move_and_are_shared_as_the_library_allows() {
    fn shared<T: Send + Sync>() {}
    fn moved<T: Send>() {}
    let _ = [shared::<Model>, shared::<Plan>, shared::<Tensor>, shared::<Engine>];
    let _ = [moved::<State>, moved::<Stream>, moved::<Generator>];
    assert_eq!(ferrule::version(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn threads_share_a_plan() {
    let plan = on_cpu(&model("y = mul(x, x);"));
    assert_eq!(plan.device(), "cpu");
    assert_eq!(plan.inputs()[0].shape, Some(vec![Extent::Fixed(1), Extent::Fixed(1), Extent::Symbol("S".into())]));
    thread::scope(|scope| {
        for length in 0..4 {
            let plan = &plan;
            scope.spawn(move || {
                let outputs = plan.state().unwrap().run(&[frames(&vec![3.0; length])]).unwrap();
                assert_eq!(outputs[0].shape(), [1, 1, length]);
                assert_eq!(outputs[0].as_slice::<f32>().unwrap(), vec![9.0; length]);
            });
        }
    });
}

#[test]
fn an_output_outlives_its_input_and_everything_else() -> Result<()> {
    let mut values = vec![1.0, 2.0];
    let outputs = on_cpu(&model("y = copy(x);")).state()?.run(&[frames(&values)])?;
    values.fill(0.0);
    assert_eq!(outputs[0].as_slice::<f32>()?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn bad_calls_are_errors() -> Result<()> {
    assert_eq!(kind_of(Model::load("no such file", &Options::new())), ErrorKind::File);
    assert_eq!(kind_of(Model::load("a\0b", &Options::new())), ErrorKind::InvalidArgument);
    assert_eq!(kind_of(Model::from_bytes(b"noise", &Options::new())), ErrorKind::InvalidModel);
    let model = model("y = neg(x);");
    assert!(model.prepare(&Options::new().set("thread", 1)).err().unwrap().to_string().contains("thread"));
    for shape in [&[3][..], &[usize::MAX / 2 + 2, 2], &[2, 1, 1, 1, 1, 1, 1, 1, 1]] {
        assert!(Tensor::from_vec(vec![0u8; 2], shape).is_err());
    }
    let mut state = on_cpu(&model).state()?;
    assert_eq!(kind_of(state.run(&[Tensor::from_slice(&[1i32], &[1, 1, 1])?])), ErrorKind::InvalidInput);
    assert_eq!(kind_of(state.run(&[None::<&Tensor>])), ErrorKind::InvalidInput);
    let canceller = state.canceller();
    assert_eq!(kind_of(state.try_clone()?.run(&[frames(&[1.0])])?[0].as_slice::<i32>()), ErrorKind::InvalidArgument);
    drop(state);
    canceller.cancel();
    Ok(())
}

#[test]
fn tensors_convert_and_hold_strings_and_other_tensors() -> Result<()> {
    let halves = Tensor::from_vec(vec![0.5f64, 3.0], &[2])?.convert("f16")?;
    assert_eq!(halves.convert("f32")?.as_slice::<f32>()?, [0.5, 3.0]);
    assert_eq!(kind_of(halves.convert("i32")), ErrorKind::InvalidInput);
    let words = Tensor::from_strings(&["é", "", "a\0b"], &[3])?;
    let items = Tensor::sequence(&[&words, &words])?.items()?;
    assert_eq!(items[1].strings()?, ["é".as_bytes(), b"", b"a\0b"]);
    Ok(())
}

#[test]
fn a_stream_gives_what_the_whole_run_does() -> Result<()> {
    let model = model("y = conv(x, [[[1.0, -2.0, 3.0]]], padding = [(1, 1)]);");
    let all: Vec<_> = (0..23).map(|i| (i * i % 7) as f32).collect();
    let mut stream = on_cpu(&model.pulse(4, &Options::new())?).stream()?;
    let mut found = Vec::new();
    for part in all.chunks(5) {
        let mut reused = part.to_vec();
        stream.push(&[frames(&reused)])?;
        reused.fill(f32::NAN);
        found.extend_from_slice(stream.pull(0)?.as_slice::<f32>()?);
    }
    stream.flush()?;
    found.extend_from_slice(stream.pull(0)?.as_slice()?);
    assert_eq!(stream.delay(0), 1);
    assert_eq!(found, on_cpu(&model).state()?.run(&[frames(&all)])?[0].as_slice::<f32>()?);
    Ok(())
}

#[test]
fn a_generator_stops_when_told_and_survives_a_panic() -> Result<()> {
    let mut generator = decoder().generator(&Options::new())?;
    generator.append(0, &PROMPT)?;
    let (mut clone, mut heard) = (generator.try_clone()?, Vec::new());
    generator.generate(&Options::new(), |_, token| {
        heard.push(token);
        if heard.len() < 4 {
            Continue(())
        } else {
            Break(())
        }
    })?;
    assert_eq!(generator.tokens(0)[PROMPT.len()..], heard);
    let logits = clone.logits()?;
    let scores = logits.as_slice::<f32>()?;
    assert!(scores.iter().all(|score| *score <= scores[heard[0] as usize]));
    assert!(catch_unwind(AssertUnwindSafe(|| clone.generate(&Options::new(), |_, _| panic!()))).is_err());
    clone.generate(&Options::new().set("max_tokens", 3), |_, _| Continue(()))?;
    assert_eq!(clone.tokens(0), generator.tokens(0));
    assert!(generator.tokens(1).is_empty());
    Ok(())
}

#[test]
fn an_engine_on_its_own_thread_draws_as_a_generator_does() -> Result<()> {
    let (plan, options) = (decoder(), Options::new().set("max_tokens", 6).set("temperature", 2).set("seed", 7));
    let mut generator = plan.generator(&Options::new())?;
    generator.append(0, &PROMPT)?;
    generator.generate(&options, |_, _| Continue(()))?;
    let engine = plan.engine(None, &Options::new())?;
    let request = engine.submit(&PROMPT, &options.switch("logprobs", true))?;
    let mut events = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| engine.run());
        while events.last().map_or(true, |event: &ferrule::Event| event.ending.is_none()) {
            events.extend(engine.collect(true));
        }
        engine.stop();
    });
    assert!(events
        .iter()
        .all(|event| event.request == request && event.best.len() == 12 && event.logprob <= event.best[0].1));
    assert_eq!(events.iter().filter_map(|event| event.token).collect::<Vec<_>>(), generator.tokens(0)[PROMPT.len()..]);
    assert_eq!(events[5].ending, Some(Ending::Limit));
    Ok(())
}
