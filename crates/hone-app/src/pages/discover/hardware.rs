//! This machine at a glance.

use hone_devices::nvrtc;
use hone_placement::{Backend, Hardware};
use hone_settings::LoadSettings;
use maud::{Markup, html};

use super::view::View;
use crate::pages::model_progress;
use crate::requests::Action;
use crate::tasks::NVRTC_TASK;
use crate::widgets::{self, callout, fact};
use crate::{App, format, icons};

const WAS_BUSY: &str = "Other programs were using the processor while it was timed, so these \
                        speeds are too low. Measure again when they are done.";

pub fn waiting() -> Markup {
    let rest = html! {
        p { "hone is timing its memory, processor and graphics. This takes a few seconds." }
        progress aria-label="Measuring" {}
    };
    widgets::empty(icons::CHIP, "Measuring this machine", rest)
}

pub fn measure_button() -> Markup {
    html! { button data-action=(Action::Measure) { (icons::AGAIN) "Measure again" } }
}

pub fn cards(app: &App, view: &View, settings: &LoadSettings) -> Markup {
    let Hardware { processor, level, threads, unused_gpus, .. } = view.hardware;
    let gpus = &view.devices.gpus;
    let gpu = gpus.first().and_then(|room| view.hardware.device(room));
    let device = gpu.unwrap_or(processor);
    let graphics = match gpu {
        Some(gpu) if gpu.unified => format!("{} · shares the memory", upper(gpu.backend)),
        Some(gpu) => {
            let sizes = Vec::from_iter(gpus.iter().map(|it| format::size(it.total)));
            format!("{} · {}", upper(gpu.backend), sizes.join(" + "))
        }
        None => "Models run on the CPU".into(),
    };
    let capacity = gpus
        .iter()
        .map(|it| it.capacity)
        .reduce(|a, b| a + b)
        .unwrap_or(view.devices.host.capacity);
    let name = |icon, name| html! { (icon) (name) };
    let lacks_cuda = device.backend != Backend::Cuda && !unused_gpus.is_empty();
    let compiler = lacks_cuda.then(|| nvrtc::wanted(settings));
    html! {
        dl.card.machine {
            (fact(
                name(icons::CHIP, "Processor"),
                &processor.name,
                format!("{} · {}", format::plural(*threads, "thread"), upper(level)),
            ))
            (fact(name(icons::CARD, "Graphics"), gpu.map_or("None in use", |it| &it.name), graphics))
            (fact(
                name(icons::MEMORY, "Memory"),
                format::size(processor.memory_bytes),
                html! { (format::size(capacity)) " for models" @if gpu.is_some() { " on the GPU" } },
            ))
            (fact(
                name(icons::ACTIVITY, "Measured"),
                format!("{} GB/s", format::rate(device.bytes_per_second / 1e9)),
                format!("and {:.2} TOP/s", device.operations_per_second / 1e12),
            ))
        }
        @if view.hardware.was_busy {
            (callout("warm", html! { p { (WAS_BUSY) } }))
        }
        @if let Some(wanted) = compiler.flatten() {
            (compiler_offer(app, &wanted, gpu.is_some()))
        } @else {
            @for gpu in unused_gpus {
                (callout("warm", html! { p { "Not in use: " (gpu.name) ". " (widgets::prose(&gpu.reason)) } }))
            }
        }
    }
}

fn compiler_offer(app: &App, wanted: &nvrtc::NvrtcOffer, has_gpu: bool) -> Markup {
    html! {
        section.card {
            p { (wanted) ". Until then, models run " (if has_gpu { "more slowly, on Vulkan." } else { "on the CPU." }) }
            @match app.tasks.own().get(NVRTC_TASK) {
                Some(task) => (model_progress::task(NVRTC_TASK, task, &[])),
                None => div.tools {
                    button.primary data-action=(Action::Get { name: NVRTC_TASK.into() }) { "Fetch it" }
                }
            }
        }
    }
}

fn upper(name: impl ToString) -> String {
    name.to_string().to_uppercase()
}
