//! Loading a model's image encoder: on the model's own device if it fits there, else on the CPU.

use std::time::Instant;

use hone_devices::{HostMemory, OpenDevice, encoder_bytes, free_memory};
use hone_graph::DESKTOP_RESERVE_BYTES;
use hone_image::RgbImage;
use hone_messages::{Error, Result, Size, Slowdown, note, seconds};
use hone_models::ImageEncoder;
use hone_placement::{Backend, DeviceMemory};

use crate::self_check::record::Fallback;
use crate::{Plan, open_encoder};

pub struct LoadedEncoder {
    pub encoder: ImageEncoder,
    pub memory: DeviceMemory,
    pub device: OpenDevice,
}

impl Plan {
    pub fn load_encoder(&self, on_slowdown: &mut dyn FnMut(Slowdown)) -> Result<LoadedEncoder> {
        let lacking = || Error::new(format!("{} has no image encoder", self.id));
        let path = self.model.encoder().ok_or_else(lacking)?;
        let encoder = ImageEncoder::open(&path)?;
        let (given, wanted) = (encoder.width(), self.graph.embedding_width());
        if given != wanted {
            let cause = format!("its rows have {given} numbers, but {} needs {wanted}", self.id);
            return Err(Error::at(&path, cause).hint("use the mmproj file of this very model"));
        }
        let share = self.layout.main();
        let memory = share.device;
        let room = match memory.backend {
            Backend::Cpu => HostMemory::now().room(),
            _ => (free_memory(&memory).saturating_sub(DESKTOP_RESERVE_BYTES))
                .min(memory.capacity.saturating_sub(share.fixed_bytes)),
        };
        match self.open_within(&encoder, &memory, room) {
            Err(error) if memory.backend != Backend::Cpu => {
                self.load_encoder_on_cpu(encoder, &error, on_slowdown)
            }
            opened => Ok(LoadedEncoder { device: opened?, encoder, memory }),
        }
    }

    pub(super) fn load_encoder_on_cpu(
        &self,
        encoder: ImageEncoder,
        cause: &Error,
        on_slowdown: &mut dyn FnMut(Slowdown),
    ) -> Result<LoadedEncoder> {
        let (gpu, memory) = (self.layout.main().device, self.devices.host);
        let message = format!(
            "{}'s images are encoded on the CPU, since on {gpu} {}",
            self.id, cause.message
        );
        let slowdown =
            Slowdown::new(message, Some("free some of the GPU's memory, or see `hone doctor`"));
        slowdown.print();
        on_slowdown(slowdown);
        Ok(LoadedEncoder {
            device: self.open_within(&encoder, &memory, HostMemory::now().room())?,
            encoder,
            memory,
        })
    }

    fn open_within(
        &self,
        encoder: &ImageEncoder,
        device: &DeviceMemory,
        room: usize,
    ) -> Result<OpenDevice> {
        // What the model's self-check has found wrong with a device holds for its encoder too.
        let mut settings = self.settings.clone();
        match (self.record.fallback(device), device.backend) {
            (Fallback::Tuned, _) => {}
            (Fallback::Untuned, _) => settings.tune = Some(false),
            (_, Backend::Cpu) => settings.cpu_level = Some("portable".into()),
            _ => return Err(Error::new("the usual kernels have failed the self-check")),
        }
        let needed = encoder_bytes(&encoder.graph, device);
        let needed =
            needed.ok_or_else(|| Error::new("the encoder lacks a kernel, or outgrows a buffer"))?;
        if needed > room {
            let cause = format!("the encoder needs {}, but {} is free", Size(needed), Size(room));
            return Err(Error::new(cause).hint("close other programs, or use a smaller model"));
        }
        let name = format!("{}'s image encoder", self.id);
        let start = Instant::now();
        let opened = open_encoder(&name, &encoder.graph, device, &settings, &mut |_| {})?;
        let time = seconds(start.elapsed().as_secs_f64());
        note!("Loaded {name} on {device} ({}) in {time}", opened.chip);
        Ok(opened)
    }
}

impl LoadedEncoder {
    /// The rows of all the image's runs, unless it is no longer wanted between two steps.
    pub fn encode(
        &mut self,
        image: &RgbImage,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Vec<f32>>> {
        let mut rows = Vec::new();
        for step in self.encoder.steps(image) {
            if !is_wanted() {
                return Ok(None);
            }
            rows.extend(self.encoder.run(&mut *self.device.device, step)?);
        }
        Ok(Some(rows))
    }
}
