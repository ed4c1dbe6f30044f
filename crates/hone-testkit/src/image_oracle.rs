//! Holds an encoder, the engine and a language model together to transformers' logits for prompts
//! with images. `tools/oracles/record_images.py` recorded them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};

use half::f16;
use hone_engine::{Config, Embeddings, Engine, Event, Media, Request};
use hone_graph::{CacheFormat, Device, DeviceError, MAX_OUTPUTS, Output, Span, Step, StepOutput};
use hone_image::{Piece, RgbImage, Size};
use hone_models::{Checkpoint, ImageEncoder};

use crate::conformance::Load;
use crate::oracle::{MAX_RELATIVE_ERROR, Verdict, named, report};
use crate::presets::{folder_among, oracles};
use crate::{mmproj, relative_error};

pub const LAYOUTS: [&str; 5] = ["idefics3", "qwen35", "gemma4", "gemma4-wide", "gemma4-unified"];
const IMAGE_ROW: u32 = 0xFFFF;
/// The last positions are reached as a reply's are.
const DECODED: usize = 8;

/// What a test does to each span before a device sees it.
pub type Fault = fn(&mut Span);
pub const NO_FAULT: Fault = |_| {};

pub struct ImageOracle {
    sizes: Vec<Size>,
    tokens: Vec<u32>,
    /// The first ones of each position.
    logits: Vec<f32>,
}

/// Every tiny model, with the encoder of its folder and with that of its `mmproj` file.
pub fn check(load: Load) {
    report(LAYOUTS.into_iter().flat_map(|name| {
        let (oracle, folder) = (ImageOracle::read(name), folder(name));
        [("folder", folder.clone()), ("mmproj file", mmproj(name))].map(|(kind, path)| {
            let media = oracle.encode(load, &path, NO_FAULT);
            named(&format!("{name}'s {kind}"), oracle.judge(load, &folder, media, NO_FAULT))
        })
    }));
}

/// SmolVLM-256M-Instruct, in the folder that `HONE_TEST_SMOLVLM` names.
pub fn check_trained(load: Load) {
    let folder = std::env::var_os("HONE_TEST_SMOLVLM").expect("HONE_TEST_SMOLVLM names a folder");
    let (oracle, folder) = (ImageOracle::read("smolvlm-256m"), Path::new(&folder));
    report([oracle.judge(load, folder, oracle.encode(load, folder, NO_FAULT), NO_FAULT)]);
}

/// That of one of the [`LAYOUTS`].
pub fn folder(layout: &str) -> PathBuf {
    folder_among("images", layout)
}

/// Ramps and sharp-edged squares.
pub fn picture(Size { width, height }: Size) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        let level = |channel: u32| {
            let ramp = x * (channel + 1) * 160 / width + y * (3 - channel) * 160 / height;
            let squares = x / (11 + 6 * channel) + y / (23 - 5 * channel);
            (ramp % 160 + 95 * (squares % 2)) as u8
        };
        [0, 1, 2].map(level).into()
    })
}

impl ImageOracle {
    pub fn read(name: &str) -> Self {
        let bytes = fs::read(oracles().join(format!("images/{name}.bin"))).expect("an oracle");
        let mut words = bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
        let mut next = || u32::from(words.next().expect("a whole oracle"));
        let sizes = (0..next()).map(|_| Size { width: next(), height: next() }).collect();
        let tokens = (0..next()).map(|_| next()).collect();
        Self { sizes, tokens, logits: words.map(|it| f16::from_bits(it).to_f32()).collect() }
    }

    /// Panics unless each run has as many rows as transformers gave it.
    pub fn encode(&self, load: Load, encoder: &Path, fault: Fault) -> Vec<Media> {
        let encoder = ImageEncoder::open(encoder).unwrap_or_else(|error| panic!("{error}"));
        let mut device = load(encoder.graph.clone(), CacheFormat::F16);
        let (mut media, mut end) = (Vec::new(), 0);
        for &size in &self.sizes {
            let mut values = Vec::new();
            for mut step in encoder.steps(&picture(size)) {
                step.spans.iter_mut().for_each(fault);
                values.extend(encoder.run(&mut *device, step).expect("a valid step"));
            }
            for piece in encoder.layout.pieces(size.width, size.height) {
                let Piece::Rows(rows) = piece else { continue };
                let start =
                    end + self.tokens[end..].iter().take_while(|&&it| it != IMAGE_ROW).count();
                end =
                    start + self.tokens[start..].iter().take_while(|&&it| it == IMAGE_ROW).count();
                assert_eq!(rows, end - start, "the rows of {size:?}");
                let run = Vec::from_iter(values.drain(..rows * encoder.width()));
                let fetch = Arc::new(move |place: Weak<Embeddings>| {
                    place.upgrade().into_iter().for_each(|place| _ = place.set(Ok(run.clone())));
                });
                let columns = encoder.layout.rotary_columns(size);
                media.push(Media { rows: start..end, hash: start as u128, columns, fetch });
            }
            assert!(values.is_empty());
        }
        assert!(!self.tokens[end..].contains(&IMAGE_ROW), "a run is missing");
        media
    }

    pub fn judge(&self, load: Load, model: &Path, media: Vec<Media>, fault: Fault) -> Verdict {
        let graph = Checkpoint::open(model).and_then(|it| it.graph());
        let (graph, len) = (graph.unwrap_or_else(|error| panic!("{error}")), self.tokens.len());
        let config =
            Config { speculation: false, ..Config::new(&graph, CacheFormat::F16, len + 1) };
        let tokens =
            Vec::from_iter(self.tokens.iter().map(|&it| if it == IMAGE_ROW { 0 } else { it }));
        let (prompt, max_tokens) = (tokens[..len - DECODED].to_vec(), Some(DECODED + 1));
        let ((logits, seen), device) = (mpsc::channel(), load(graph, CacheFormat::F16));
        let engine = Engine::start(
            Box::new(Teacher { device, tokens, fault, logits, output: None }),
            config,
        );
        let request = Request { prompt, media, max_tokens, ..Request::default() };
        let last = engine.generate(request).expect("a valid request").last();
        assert!(matches!(last, Some(Event::Finished(_))), "{last:?}");
        drop(engine);

        let pairs = seen.iter().zip(self.logits.chunks(self.logits.len() / len));
        let error =
            |(actual, wanted): (Vec<f32>, &[f32])| relative_error(&actual[..wanted.len()], wanted);
        let mut errors = Vec::from_iter(pairs.map(error));
        assert!(errors.len() == len && errors.iter().all(|it| it.is_finite()));
        errors.sort_by(f64::total_cmp);
        let error = errors[(len * 99).div_ceil(100) - 1];
        let figure = format!("relative error {error:.2e} at 99% of {len} positions");
        if error < MAX_RELATIVE_ERROR { Ok(figure) } else { Err(figure) }
    }
}

/// Reports the logits of every row of a lone sequence, and has it go on with the oracle's tokens.
struct Teacher {
    device: Box<dyn Device>,
    tokens: Vec<u32>,
    fault: Fault,
    logits: Sender<Vec<f32>>,
    output: Option<StepOutput>,
}

impl Device for Teacher {
    fn max_rows(&self) -> usize {
        MAX_OUTPUTS
    }

    fn is_asynchronous(&self) -> bool {
        false
    }

    fn submit(&mut self, mut step: Step) -> Result<(), DeviceError> {
        let span = &mut step.spans[0];
        let all =
            (0..span.tokens.len()).map(|row| Output { row, logits: true, ..Output::default() });
        let asked = std::mem::replace(&mut span.outputs, all.collect()).len();
        let token = Some(self.tokens.get(span.end()).copied().unwrap_or(0));
        (self.fault)(span);
        let mut output = self.device.run(step)?;
        output.rows.drain(..).for_each(|row| _ = self.logits.send(row.logits));
        output.rows.resize(asked, hone_graph::RowOutput { token, ..Default::default() });
        self.output = Some(output);
        Ok(())
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        Ok(self.output.take().expect("a submitted step"))
    }

    crate::forward_context_to!(device);
}
