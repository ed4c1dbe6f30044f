//! Turning a job's images into the engine's media. An encoder works on a thread of its own, and
//! only for the rows that the engine does not find in its cache.

mod encoder_thread;
mod loaded_encoder;

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread;

use hone_chat::{Chat, Job, OutputProcessor, PromptImage};
use hone_engine::{Embeddings, Media, Request};
use hone_image::{ImageLayout, Size};
use hone_messages::Slowdown;
use hone_store::model_files;
use xxhash_rust::xxh3::xxh3_128;

use self::encoder_thread::{EncoderThread, Order};
pub use self::loaded_encoder::LoadedEncoder;
use crate::Plan;

pub struct Vision {
    layout: Option<ImageLayout>,
    /// Changes with the encoder's files, so that saved context of another is not taken for its own.
    stamp: String,
    orders: Sender<Order>,
}

impl Plan {
    /// It loads nothing yet. `on_slowdown` hears if the encoder cannot run beside the model.
    pub fn vision(&self, on_slowdown: impl FnMut(Slowdown) + Send + 'static) -> Vision {
        let (path, (orders, inbox)) = (self.model.encoder(), mpsc::channel());
        let encoder = EncoderThread::new(self.clone(), Box::new(on_slowdown));
        thread::spawn(move || encoder.serve(inbox));
        Vision {
            layout: path.as_deref().and_then(|path| ImageLayout::read(path).ok()?),
            stamp: path.as_deref().map(model_files::stamp).unwrap_or_default(),
            orders,
        }
    }
}

impl Vision {
    /// As [`Chat::begin`], with the job's images in the request.
    pub fn begin(&self, chat: &Arc<Chat>, mut job: Job) -> (Request, OutputProcessor) {
        let images = std::mem::take(&mut job.images);
        let (request, reader) = chat.begin(job);
        let media = images.iter().flat_map(|image| self.media(image)).collect();
        (Request { media, ..request }, reader)
    }

    fn media(&self, PromptImage { image, runs }: &PromptImage) -> Vec<Media> {
        let size = Size { width: image.width(), height: image.height() };
        let columns = self.layout.as_ref().and_then(|it| it.rotary_columns(size));
        let of_run = |(run, rows): (usize, &_)| {
            let hash = xxh3_128(format!("{} {} {run}", self.stamp, image.hash()).as_bytes());
            let (orders, image, runs) = (self.orders.clone(), image.clone(), runs.len());
            let fetch = move |place: Weak<Embeddings>| {
                // If the thread is gone, the order is dropped, and fails its request.
                let _ = orders.send(Order { image: image.clone(), run, runs, place });
            };
            Media { rows: Clone::clone(rows), hash, columns, fetch: Arc::new(fetch) }
        };
        runs.iter().enumerate().map(of_run).collect()
    }
}
