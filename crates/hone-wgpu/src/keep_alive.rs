//! macOS unwires the memory of a GPU that has been idle for about a second, and the next token
//! then waits until all the weights are wired again. So an idle device keeps touching its buffers.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::memory::buffer_descriptor;

const PERIOD: Duration = Duration::from_millis(400);

/// What a device holds, and when it last worked.
#[derive(Default)]
pub struct Usage {
    buffers: Mutex<Vec<wgpu::Buffer>>,
    last_submission: Mutex<Option<Instant>>,
    /// Any submission may run wgpu's callbacks, which a thread that waits must see finished. So
    /// no buffer is touched while this is read.
    pub waiting: RwLock<()>,
}

impl Usage {
    pub fn add(&self, buffer: &wgpu::Buffer) {
        self.buffers.lock().push(buffer.clone());
    }

    pub fn remove(&self, buffer: &wgpu::Buffer) {
        self.buffers.lock().retain(|it| it != buffer);
    }

    pub fn held_bytes(&self) -> usize {
        self.buffers.lock().iter().map(|it| it.size() as usize).sum()
    }

    pub fn note_submission(&self) {
        *self.last_submission.lock() = Some(Instant::now());
    }

    /// Until `linger` has passed since the last work. Each time it tells how many buffers it has
    /// touched, if anybody listens.
    pub fn keep_alive(
        self: &Arc<Self>,
        (device, queue): (wgpu::Device, wgpu::Queue),
        linger: Duration,
    ) -> Receiver<usize> {
        let (usage, (sender, touched)) = (Arc::downgrade(self), mpsc::sync_channel(0));
        thread::spawn(move || {
            loop {
                thread::sleep(PERIOD);
                let Some(usage) = usage.upgrade() else { return };
                let idle = usage.last_submission.lock().map(|it| it.elapsed());
                if idle.is_some_and(|idle| (PERIOD / 2..linger).contains(&idle))
                    && let Some(_alone) = usage.waiting.try_write()
                {
                    let _ = sender.try_send(usage.touch(&device, &queue));
                }
            }
        });
        touched
    }

    /// Metal makes all of a buffer resident for a command that reads a word of it.
    fn touch(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> usize {
        let buffers = self.buffers.lock().clone();
        let sink = buffer_descriptor("a keep-alive", buffers.len(), wgpu::BufferUsages::COPY_DST);
        let sink = device.create_buffer(&sink);
        let mut copies = device.create_command_encoder(&Default::default());
        for (word, buffer) in (0..).zip(&buffers) {
            copies.copy_buffer_to_buffer(buffer, 0, &sink, 4 * word, 4);
        }
        queue.submit([copies.finish()]);
        buffers.len()
    }
}
