//! The devices that a model may use, and loading a graph on one.

use hone_catalog::{Backend, Room, Rooms};
use hone_cpu::{Cpu, Level};
use hone_cuda::{Card, Cuda, Unavailable};
use hone_graph::split::Part;
use hone_graph::{CacheFormat, DeviceError, Graph};
use hone_tune::Tunable;
use hone_wgpu::{Adapter, Gpu};

use super::Plan;
use super::check::{Caution, Record, summary};
use super::memory::HostMemory;
use crate::error::{Error, Result};
use crate::machine::{self, portable};
use crate::printer::note;
use crate::settings::LoadSettings;
use crate::size::Size;

pub trait TunableDevice: Part + Tunable {
    /// Does, once the settings are final, what would otherwise slow the first requests.
    fn get_ready(&mut self) -> Result<()> {
        Ok(())
    }
}

impl TunableDevice for Cpu {}

impl TunableDevice for Cuda {
    fn get_ready(&mut self) -> Result<()> {
        Ok(self.compile_ahead()?)
    }
}

impl TunableDevice for Gpu {
    fn get_ready(&mut self) -> Result<()> {
        Ok(self.compile_ahead()?)
    }
}

/// A whole model or a part of one, with default settings.
pub struct Opened {
    pub device: Box<dyn TunableDevice>,
    /// Such as `avx2, 8 threads`.
    pub chip: String,
}

/// A device that is named is used or refused. The server's own process asks too, so this must not
/// hold any of a device's memory.
pub fn rooms(settings: &LoadSettings) -> Result<Rooms> {
    rooms_for(&Record::default(), settings, &[])
}

/// Without those that a model's self-check has ruled out. `measured` tell what is free.
pub fn rooms_for(record: &Record, settings: &LoadSettings, measured: &[Room]) -> Result<Rooms> {
    let (limits, mut found) = (settings.limits(), Vec::new());
    if limits.devices.is_automatic() {
        let allowed =
            |gpus: Vec<Room>| Vec::from_iter(gpus.into_iter().filter(|it| record.allows(it)));
        found = allowed(cards(settings).unwrap_or_default());
        if found.is_empty() {
            found = allowed(portable::automatic().0);
        }
    }
    if limits.devices.names(Backend::Cuda) {
        found.extend(cards(settings)?);
    }
    for (backend, interface) in [(Backend::Vulkan, "Vulkan"), (Backend::Metal, "Metal")] {
        match limits.devices.names(backend) {
            true if backend == portable::BACKEND => found.extend(portable::all()?),
            true => {
                let error = Error::new(format!("hone does not use {interface} on this system"));
                return Err(error.hint(format!("use --device {}", portable::BACKEND)));
            }
            false => {}
        }
    }
    for gpu in &mut found {
        gpu.free =
            measured.iter().find(|it| it.is_same_device(gpu)).map_or(gpu.total, |it| it.free);
    }
    let mut rooms = limits.rooms(HostMemory::now().total, &found).map_err(machine::lacking)?;
    rooms.gpus.retain(|gpu| record.allows(gpu));
    if rooms.gpus.is_empty() && !rooms.host_computes {
        return Err(Error::new(summary::faults(record).join("; ")).hint("use --device auto"));
    }
    Ok(rooms)
}

/// Unless CUDA is named, a driver that has just hung or crashed a probe is not called.
pub fn cards(settings: &LoadSettings) -> Result<Vec<Room>, Unavailable> {
    if settings.limits().devices.is_automatic()
        && machine::remembered().is_some_and(|it| it.has_faulty_gpu())
    {
        let fault = "the NVIDIA driver hung or crashed when `hone hardware` last asked it";
        return Err(DeviceError::Failed(fault.into()).into());
    }
    let probe = |number| {
        let card = Card::probe(&hone_catalog::home(), number)?;
        Ok::<_, Unavailable>(Room::gpu(Backend::Cuda, number, card.memory, card.integrated))
    };
    Ok([probe(0)?].into_iter().chain((1..).map_while(|number| probe(number).ok())).collect())
}

/// What other programs leave of a GPU just now. It holds some of that memory for a moment.
pub fn free_memory(gpu: &Room) -> usize {
    let free = match gpu.backend {
        // Drivers count the system's file cache as taken.
        _ if gpu.unified => None,
        // A card without room for a context does not even open.
        Backend::Cuda => Card::open_within(&hone_catalog::home(), gpu.number, 0)
            .and_then(|card| Ok(card.free_memory()? + hone_cuda::needs::CONTEXT_BYTES))
            .ok()
            .or(Some(0)),
        _ => Adapter::list().ok().and_then(|all| all.get(gpu.number)?.free_memory),
    };
    free.map_or(gpu.total, |free| free.min(gpu.total))
}

/// Reads the weights.
pub fn open(
    room: &Room,
    graph: Graph,
    format: CacheFormat,
    settings: &LoadSettings,
    caution: Caution,
) -> Result<Opened> {
    let home = hone_catalog::home();
    Ok(match room.backend {
        Backend::Cpu => {
            let level = settings.cpu_level.as_deref().filter(|it| !it.is_empty());
            let level = level.map(str::parse).transpose().map_err(Error::new)?;
            let level = if caution == Caution::Plain { Some(Level::Portable) } else { level };
            let threads = settings.threads.map(usize::from);
            let cpu = Cpu::load(graph, hone_cpu::Options { cache: format, threads, level })?;
            Opened { chip: cpu.description(), device: Box::new(cpu) }
        }
        Backend::Cuda => {
            let card = Card::open_within(&home, room.number, hone_cuda::needs::cap(room.capacity))?;
            Opened { chip: card.name().into(), device: Box::new(Cuda::load(card, graph, format)?) }
        }
        Backend::Vulkan | Backend::Metal => {
            let mut adapter = Adapter::open_number(room.number)?;
            if caution == Caution::Plain {
                adapter.chip = adapter.chip.plain();
            }
            let adapter = adapter.checked(&home)?;
            adapter.limit_memory(room.capacity);
            let chip = adapter.facts.name.clone();
            Opened { chip, device: Box::new(Gpu::load(adapter, graph, format)?) }
        }
    })
}

/// Says what the self-check has ruled out and why `auto` took no GPU, and returns that as the end of
/// a description.
pub fn report_passed_over(plan: &Plan) -> String {
    let faults = summary::faults(&plan.record);
    faults.iter().for_each(|fault| note!("warning: {fault}"));
    if !faults.is_empty() {
        return format!("; {}", faults.join("; "));
    }
    if !plan.settings.limits().devices.is_automatic()
        || plan.layout.main().room.backend != Backend::Cpu
    {
        return String::new();
    }
    let too_large = |gpus: &[Room]| match plan.rooms.gpus.first() {
        Some(gpu) if gpu.free < gpu.total => {
            format!("the model does not fit in the {} that the GPU has free", Size(gpu.free))
        }
        _ => format!("the model does not fit in the GPU's {}", Size(gpus[0].total)),
    };
    let (interface, reason, hint) = match cards(&plan.settings) {
        Ok(cards) => match hone_cuda::lacking_kernel(&plan.graph) {
            Some(what) => ("CUDA", format!("there is no CUDA kernel for {what}"), None),
            None => ("CUDA", too_large(&cards), Some("use a smaller model or quantisation")),
        },
        Err(unavailable) => match portable::automatic() {
            (gpus, _) if !gpus.is_empty() => (hone_wgpu::INTERFACE, too_large(&gpus), None),
            (_, Some(fault)) => (hone_wgpu::INTERFACE, fault, None),
            _ if matches!(unavailable, Unavailable::NoDriver | Unavailable::NoCard(_))
                && !machine::gpus::has_nvidia_card() =>
            {
                return String::new();
            }
            _ => ("CUDA", unavailable.to_string(), unavailable.hint()),
        },
    };
    note!("Running on the CPU: {reason}{}", hint.map_or(String::new(), |it| format!(" ({it})")));
    format!("; no {interface}: {reason}")
}

impl From<Unavailable> for Error {
    fn from(unavailable: Unavailable) -> Self {
        let hint = unavailable.hint().unwrap_or("use --device cpu");
        Self::new(format!("cannot use CUDA: {unavailable}")).hint(hint)
    }
}

impl From<hone_wgpu::Unavailable> for Error {
    fn from(unavailable: hone_wgpu::Unavailable) -> Self {
        let interface = hone_wgpu::INTERFACE;
        Self::new(format!("cannot use {interface}: {unavailable}")).hint(unavailable.hint())
    }
}
