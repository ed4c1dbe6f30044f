//! Proof that command buffers have run. wgpu never asks Metal whether one has failed, so the
//! results of an earlier step would be taken for this one's. Vulkan reports a lost device instead.
//!
//! A word on the device starts as a serial number, which travels with the pending writes. Each
//! pass of dispatches adds one to it, and each run of copies sends it to the host.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use wgpu::BufferUsages;

use crate::dispatcher::{Dispatch, Dispatcher, Group, Handle};
use crate::memory::buffer_descriptor;
use crate::shaders::Variant;

/// Large and odd, so that no count of passes leads from one serial number to a recent one.
const SERIAL_STRIDE: u32 = 0x9e37_79b9;

pub fn counting_kernel() -> Variant {
    Variant::of("count").with("SHARDS", 1_usize)
}

/// For the command buffers of one recorder.
pub struct Receipt {
    counter: wgpu::Buffer,
    kernel: Handle,
    group: Handle,
    expected: u32,
    /// Where each run of copies puts the counter, and what that must be.
    readings: Vec<(wgpu::Buffer, u32)>,
}

impl Receipt {
    pub fn new(
        (device, queue): (&wgpu::Device, &wgpu::Queue),
        dispatcher: &dyn Dispatcher,
        kernel: &Handle,
    ) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(SERIAL_STRIDE);
        let expected = SERIAL.fetch_add(SERIAL_STRIDE, Relaxed);
        let counter = buffer(device, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        queue.write_buffer(&counter, 0, &expected.to_ne_bytes());
        let group = dispatcher.bind(Group::Pool { shards: 1 }, &[&counter]);
        let group = group.expect("wgpu tells of its errors later");
        Self { counter, kernel: kernel.clone(), group, expected, readings: Vec::new() }
    }

    /// The dispatch that ends a pass.
    pub fn count(&mut self, common: Handle) -> Dispatch {
        self.expected = self.expected.wrapping_add(1);
        Dispatch {
            pipeline: self.kernel.clone(),
            common,
            own: Some(self.group.clone()),
            parameters: Default::default(),
            parameter_count: 1,
            grid: [1; 3],
            overlaps: true,
            is_chained: false,
        }
    }

    /// Ends a run of copies.
    pub fn read(&mut self, device: &wgpu::Device, copies: &mut wgpu::CommandEncoder) {
        let reading = buffer(device, BufferUsages::MAP_READ);
        copies.copy_buffer_to_buffer(&self.counter, 0, &reading, 0, 4);
        self.readings.push((reading, self.expected));
    }

    /// All has been submitted. If something does not run, the wait for it finds the `fault`.
    pub fn check_when_done(self, fault: &Arc<OnceLock<String>>) {
        for (reading, expected) in self.readings {
            let fault = fault.clone();
            reading.clone().map_async(wgpu::MapMode::Read, .., move |mapped| {
                // A device that cannot map has told of its own fault.
                let bytes = mapped.ok().and_then(|()| reading.get_mapped_range(..4).ok());
                if bytes.is_some_and(|bytes| *bytes != expected.to_ne_bytes()) {
                    fault.get_or_init(|| {
                        "the GPU dropped some of its work, as it may when memory is short".into()
                    });
                }
            });
        }
    }
}

fn buffer(device: &wgpu::Device, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&buffer_descriptor("a receipt", 1, usage | BufferUsages::COPY_DST))
}
