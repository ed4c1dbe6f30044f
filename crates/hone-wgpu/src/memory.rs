//! How much memory a GPU has and has free, and buffers in the heaps that wgpu leaves out.
#![allow(unsafe_code)]

use wgpu::{BufferDescriptor, BufferUsages};

use crate::adapter_kind::AdapterKind;

/// One of a Vulkan device's, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    pub size: usize,
    /// What `VK_EXT_memory_budget` allows this process in all, or zero without it.
    pub budget: usize,
    pub usage: usize,
    pub is_device_local: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// On Metal, the recommended working set.
    pub total: usize,
    /// What other programs leave of that just now. `None` where the driver does not tell, and for
    /// an integrated GPU, whose weights would only move to the same memory if it were short.
    pub free: Option<usize>,
}

impl Memory {
    /// A card's other heaps lie across the bus, or are a window on its largest. An integrated GPU
    /// reaches all of its heaps at about one speed.
    pub fn of_heaps(heaps: &[Heap], kind: AdapterKind) -> Self {
        let largest = heaps.iter().filter(|heap| heap.is_device_local).max_by_key(|heap| heap.size);
        let usable = match kind {
            AdapterKind::Discrete => largest.map(std::slice::from_ref).unwrap_or_default(),
            _ => heaps,
        };
        let is_told = kind != AdapterKind::Integrated && usable.iter().any(|heap| heap.budget > 0);
        let free = usable.iter().map(|heap| heap.budget.min(heap.size).saturating_sub(heap.usage));
        Self { total: usable.iter().map(|heap| heap.size).sum(), free: is_told.then(|| free.sum()) }
    }
}

/// In whole quads, which is also the least that a binding may have.
pub fn buffer_descriptor(what: &str, words: usize, usage: BufferUsages) -> BufferDescriptor<'_> {
    let size = 4 * words.max(1).next_multiple_of(4) as u64;
    BufferDescriptor { label: Some(what), size, usage, mapped_at_creation: false }
}

#[cfg(target_vendor = "apple")]
pub use metal::{buffer_in_any_heap, memory_of};
#[cfg(not(target_vendor = "apple"))]
pub use vulkan::{buffer_in_any_heap, memory_of};

#[cfg(target_vendor = "apple")]
mod metal {
    use objc2_metal::MTLDevice;

    use super::{AdapterKind, BufferDescriptor, Memory};

    pub fn memory_of(adapter: &wgpu::Adapter, _: AdapterKind) -> Option<Memory> {
        // SAFETY: the handle is only asked a question, while the adapter keeps it alive.
        let native = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
        let total = native.raw_device().recommendedMaxWorkingSetSize() as usize;
        Some(Memory { total, free: None })
    }

    pub fn buffer_in_any_heap(_: &wgpu::Device, _: &BufferDescriptor) -> Option<wgpu::Buffer> {
        None
    }
}

#[cfg(not(target_vendor = "apple"))]
mod vulkan {
    use ash::vk;
    use wgpu::hal::api::Vulkan;

    use super::{AdapterKind, Heap, Memory};

    pub fn memory_of(adapter: &wgpu::Adapter, kind: AdapterKind) -> Option<Memory> {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        // SAFETY: the handles are only asked questions that they support, while the adapter keeps
        // them alive.
        let memory = unsafe {
            let native = adapter.as_hal::<Vulkan>()?;
            let (shared, device) = (native.shared_instance(), native.raw_physical_device());
            let capabilities = native.physical_device_capabilities();
            if shared.instance_api_version() >= vk::API_VERSION_1_1
                && capabilities.supports_extension(ash::ext::memory_budget::NAME)
            {
                let mut asked =
                    vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
                shared.raw_instance().get_physical_device_memory_properties2(device, &mut asked);
            }
            shared.raw_instance().get_physical_device_memory_properties(device)
        };
        let heaps = memory.memory_heaps_as_slice().iter().enumerate().map(|(at, heap)| Heap {
            size: heap.size as usize,
            budget: budget.heap_budget[at] as usize,
            usage: budget.heap_usage[at] as usize,
            is_device_local: heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL),
        });
        Some(Memory::of_heaps(&Vec::from_iter(heaps), kind))
    }

    /// wgpu takes storage from the first device-local memory type alone. This tries every plain
    /// type, those first. What the buffer holds is anything.
    pub fn buffer_in_any_heap(
        device: &wgpu::Device,
        descriptor: &wgpu::BufferDescriptor,
    ) -> Option<wgpu::Buffer> {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Flags};
        let plain =
            Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
        let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(descriptor.size).usage(usage);
        // SAFETY: the buffer has the descriptor's size and usage, and memory of its own that meets
        // its requirements. Both are this device's, and wgpu frees them.
        unsafe {
            let native = device.as_hal::<Vulkan>()?;
            let (raw, instance) = (native.raw_device(), native.shared_instance().raw_instance());
            let memory =
                instance.get_physical_device_memory_properties(native.raw_physical_device());
            let buffer = raw.create_buffer(&info, None).ok()?;
            let needs = raw.get_buffer_memory_requirements(buffer);
            let mut types = Vec::from_iter((0..).zip(memory.memory_types_as_slice()));
            types.retain(|(index, it)| {
                needs.memory_type_bits >> index & 1 == 1
                    && plain.contains(it.property_flags)
                    && needs.size <= memory.memory_heaps[it.heap_index as usize].size
            });
            types.sort_by_key(|(_, it)| !it.property_flags.contains(Flags::DEVICE_LOCAL));
            let allocate = |(index, _)| {
                let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
                raw.allocate_memory(&info.memory_type_index(index), None).ok()
            };
            match types.into_iter().find_map(allocate) {
                Some(memory) if raw.bind_buffer_memory(buffer, memory, 0).is_ok() => {
                    let managed =
                        wgpu::hal::vulkan::Buffer::from_raw_managed(buffer, memory, 0, needs.size);
                    Some(device.create_buffer_from_hal::<Vulkan>(managed, descriptor))
                }
                memory => {
                    raw.destroy_buffer(buffer, None);
                    raw.free_memory(memory.unwrap_or_default(), None);
                    None
                }
            }
        }
    }
}
