//! Holds a model file's logits on the card to the f32 reference: `agreement MODEL [SEED]`.

use std::error::Error;
use std::path::PathBuf;

use hone_cpu::{Cpu, Options};
use hone_cuda::{Card, Cuda};
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, DeviceError, Output, Span, Step};
use hone_models::Checkpoint;
use hone_testkit::{Random, relative_error};

const TOKENS: usize = 48;
/// The last rows, of which a device takes the first half in a prefill and the rest one by one.
const COMPARED: usize = 12;
const LIMIT: f64 = 1e-2;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args();
    let model = PathBuf::from(arguments.nth(1).ok_or("name a model file")?);
    let seed = arguments.next().map_or(Ok(1), |seed| seed.parse())?;
    let home = std::env::var_os("HONE_HOME").map_or_else(std::env::temp_dir, PathBuf::from);
    let (graph, cache) = (Checkpoint::open(&model)?.graph()?, CacheFormat::F16);
    let tokens = Random::new(seed).tokens(TOKENS, graph.vocabulary());
    let expected = logits(&mut Reference::new(graph.clone(), cache), 0, &tokens)?;

    let errors = |device: &mut dyn Device| -> Result<Vec<f64>, DeviceError> {
        let prompt = TOKENS - COMPARED / 2;
        let mut actual = logits(device, 0, &tokens[..prompt])?;
        for position in prompt..TOKENS {
            actual.extend(logits(device, position, &tokens[position..=position])?);
        }
        Ok(actual.iter().zip(&expected).map(|(a, b)| relative_error(a, b)).collect())
    };
    let card = errors(&mut Cuda::load(Card::open(&home)?, graph.clone(), cache)?)?;
    let cpu = errors(&mut Cpu::load(graph, Options { cache, threads: Some(2), level: None })?)?;
    println!("relative errors of the logits: {card:.4?}; on the CPU: {cpu:.4?}");
    // Rounding may flip an expert, which later rows inherit. The CPU's 8-bit activations, which
    // are llama.cpp's too, show how much of that a model has to bear.
    let mean = |errors: &[f64]| errors.iter().sum::<f64>() / errors.len() as f64;
    let mut phases = card.chunks(COMPARED / 2).zip(cpu.chunks(COMPARED / 2));
    if phases.all(|(card, cpu)| mean(card) < LIMIT.max(mean(cpu))) {
        return Ok(());
    }
    Err(format!("prefill or decode is off by more than {LIMIT}, and more than on the CPU").into())
}

fn logits(
    device: &mut dyn Device,
    position: usize,
    tokens: &[u32],
) -> Result<Vec<Vec<f32>>, DeviceError> {
    let rows = (0..tokens.len()).filter(|row| position + row >= TOKENS - COMPARED);
    let outputs = rows.map(|row| Output { row, logits: true, ..Output::default() }).collect();
    let span = Span { position, tokens: tokens.into(), pages: vec![0], outputs, ..Span::default() };
    Ok(device.run(Step { spans: vec![span] })?.rows.into_iter().map(|row| row.logits).collect())
}
