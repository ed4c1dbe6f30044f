//! The check that a device passes before it is first used, since few drivers have ever been tried.

use std::fs;
use std::path::Path;

use hone_gpu::GivenUp;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Output, Sampling, Span, Step};
use hone_tune::agree;

use crate::adapter::{Adapter, Unavailable};
use crate::backend::Wgpu;
use crate::chip::{Chip, Feature};
use crate::sample_model::{VOCABULARY, sample_model};

/// Holds a file for each device, named after the features that it offers and those that it has
/// passed with. In it is the fault that it had with all of them, if any.
const FOLDER: &str = "wgpu/passed-v2";
/// The rows of each step: a prefill across two pages, a few rows, and one.
const STEPS: [usize; 3] = [70, 3, 1];
/// Wide enough for a cached code that rounds the other way.
const TOLERANCE: f64 = 0.1;

impl Adapter {
    /// Gives up what it only passes without: features of kernels first, and then native dispatch.
    pub fn checked(self, home: &Path) -> Result<Self, Unavailable> {
        let (offered, name) = (self.chip, self.facts.name.clone());
        let mut chips = offered.fallbacks();
        if offered.is_native {
            chips.extend(offered.without(Feature::NativeDispatch).fallbacks());
        }
        let mark = |chip: Chip| {
            let identities = self.identity() + &self.identity_with(chip);
            let hash = xxhash_rust::xxh3::xxh3_64(identities.as_bytes());
            home.join(FOLDER).join(format!("{hash:016x}"))
        };
        let marks = Vec::from_iter(chips.into_iter().map(|chip| (chip, mark(chip))));
        for (chip, mark) in &marks {
            if let Ok(fault) = fs::read_to_string(mark) {
                return Ok(self.lowered_to(*chip)?.lacking(offered, &fault));
            }
        }
        let (mut adapter, mut first_fault) = (self, None::<String>);
        for (chip, mark) in marks {
            let Ok(lowered) = adapter.lowered_to(chip) else { continue };
            adapter = lowered;
            if let Err(fault) = adapter.check() {
                first_fault.get_or_insert(fault);
                continue;
            }
            let fault = first_fault.unwrap_or_default();
            // A home that cannot be written only means checking again.
            let _ = fs::create_dir_all(home.join(FOLDER)).and_then(|()| fs::write(mark, &fault));
            return Ok(adapter.lacking(offered, &fault));
        }
        Err(Unavailable::Faulty { name, fault: first_fault.unwrap_or("it was lost".into()) })
    }

    fn lacking(self, offered: Chip, fault: &str) -> Self {
        let lost = Feature::ALL.into_iter().filter(|&it| offered.has(it) && !self.chip.has(it));
        Self { given_up: lost.map(|it| GivenUp::new(it.name(), fault)).collect(), ..self }
    }

    /// Runs a small model beside the reference.
    pub fn check(&self) -> Result<(), String> {
        let (graph, format) = (sample_model(256, 128), CacheFormat::K8V4);
        let mut gpu =
            Wgpu::load(self.clone(), graph.clone(), format).map_err(|it| it.to_string())?;
        let mut reference = Reference::new(graph, format);
        let (mut random, mut position) = (fastrand::Rng::with_seed(1), 0);
        let sampling = Sampling { temperature: 1.0, top_k: 20, top_p: 0.9, ..Sampling::GREEDY };
        for rows in STEPS {
            let output = Output {
                row: rows - 1,
                sampling: Some(sampling.clone()),
                logits: true,
                hidden: false,
            };
            let tokens = (0..rows).map(|_| random.u32(..VOCABULARY as u32)).collect();
            let span = Span {
                position,
                tokens,
                pages: vec![1, 0],
                outputs: vec![output],
                ..Span::default()
            };
            let step = Step::decode(vec![span]);
            let run =
                |device: &mut dyn Device| device.run(step.clone()).map(|mut it| it.rows.remove(0));
            let mut actual = run(&mut gpu).map_err(|it| it.to_string())?;
            let expected = run(&mut reference).map_err(|it| it.to_string())?;
            position += rows;
            if !agree(&actual.logits, &expected.logits, TOLERANCE) {
                return Err(format!("a step of {rows} rows gave wrong logits"));
            }
            if actual.token != sampling.sample(&mut actual.logits, position - 1, None) {
                return Err("it sampled a wrong token".into());
            }
        }
        Ok(())
    }
}
