//! Encoding images one after the other, and remembering the last ones.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::mpsc::Receiver;

use hone_engine::Embeddings;
use hone_image::Image;
use hone_messages::{Error, Result, Slowdown};
use hone_placement::Backend;

use super::LoadedEncoder;
use crate::Plan;

/// Beside the newest image, whose other runs are asked for next. The others spare the encoder when
/// a prompt has changed before its images.
const REMEMBERED_BYTES: usize = 128 << 20;

/// For run number `run` of the image's `runs`, which are of one length.
pub struct Order {
    pub image: Image,
    pub run: usize,
    pub runs: usize,
    pub place: Weak<Embeddings>,
}

pub struct EncoderThread {
    plan: Plan,
    on_slowdown: Box<dyn FnMut(Slowdown) + Send>,
    encoder: Option<LoadedEncoder>,
    /// Each image's hash and rows, the last used first.
    remembered: VecDeque<(u128, Vec<f32>)>,
}

impl EncoderThread {
    pub fn new(plan: Plan, on_slowdown: Box<dyn FnMut(Slowdown) + Send>) -> Self {
        Self { plan, on_slowdown, encoder: None, remembered: VecDeque::new() }
    }

    pub fn serve(mut self, orders: Receiver<Order>) {
        for order in orders.iter().filter(Order::is_wanted) {
            let rows = self.rows(&order).map(|all| {
                let len = all.len() / order.runs;
                all[order.run * len..][..len].to_vec()
            });
            order.answer(rows.map_err(|error| format!("an image could not be encoded: {error}")));
        }
    }

    /// Those of all the image's runs.
    fn rows(&mut self, order: &Order) -> Result<&[f32]> {
        let known = self.remembered.iter().position(|it| it.0 == order.image.hash());
        let newest = match known.and_then(|index| self.remembered.remove(index)) {
            Some(known) => known,
            None => (order.image.hash(), self.encode(order)?),
        };
        let mut bytes = 0;
        self.remembered.retain(|(_, rows)| {
            bytes += size_of_val(&rows[..]);
            bytes <= REMEMBERED_BYTES
        });
        self.remembered.push_front(newest);
        Ok(&self.remembered[0].1)
    }

    /// A device that fails is dropped, and the next image loads the encoder again.
    fn encode(&mut self, order: &Order) -> Result<Vec<f32>> {
        let pixels = order.image.decode().map_err(Error::new)?;
        let mut loaded = match self.encoder.take() {
            Some(loaded) => loaded,
            None => self.plan.load_encoder(&mut self.on_slowdown)?,
        };
        let rows = match loaded.encode(&pixels, || order.is_wanted()) {
            Err(error) if error.is_out_of_memory && loaded.memory.backend != Backend::Cpu => {
                let LoadedEncoder { encoder, device, .. } = loaded;
                drop(device);
                loaded = self.plan.load_encoder_on_cpu(encoder, &error, &mut self.on_slowdown)?;
                loaded.encode(&pixels, || order.is_wanted())?
            }
            outcome => outcome?,
        };
        self.encoder = Some(loaded);
        rows.ok_or_else(|| Error::new("nobody waits for it"))
    }
}

impl Order {
    fn is_wanted(&self) -> bool {
        self.place.strong_count() > 0
    }

    /// Only the first answer counts.
    fn answer(&self, answer: Result<Vec<f32>, String>) {
        if let Some(place) = self.place.upgrade() {
            let _ = place.set(answer);
        }
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        self.answer(Err("the image encoder has stopped: load the model again".into()));
    }
}
