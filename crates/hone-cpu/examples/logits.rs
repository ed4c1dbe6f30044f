//! `logits MODEL FORMAT`: reads token ids from stdin, and writes the logits at every position to
//! stdout as little-endian f32. `tools/accuracy/check_logits.py` runs it.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;

use hone_cpu::{Cpu, Options};
use hone_models::Checkpoint;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, model, format] = &arguments[..] else {
        return Err("usage: logits MODEL FORMAT".into());
    };
    let input = io::read_to_string(io::stdin())?;
    let tokens: Vec<u32> = input.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let graph = Checkpoint::open(Path::new(model))?.graph()?;
    let mut cpu = Cpu::load(graph, Options { cache: format.parse()?, threads: None, level: None })?;
    for row in hone_testkit::logits(&mut cpu, &tokens, usize::MAX) {
        io::stdout().write_all(bytemuck::cast_slice(&row))?;
    }
    Ok(())
}
