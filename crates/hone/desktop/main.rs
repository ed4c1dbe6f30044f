//! `hone-desktop`: a window on the app, and a tray icon that keeps the server running.

#![windows_subsystem = "windows"]

mod server_process;
mod shared;
mod single_instance;
mod tray;
mod window;

use std::process::ExitCode;

use clap::Parser;
use tao::event::{Event, StartCause, WindowEvent};
use tao::event_loop::{ControlFlow, EventLoopBuilder};

use self::shared::{Message, Result};
use self::single_instance::Instance;
use self::window::Window;

/// hone's app in a window. Closing the window leaves the server running, until Quit or Ctrl-Q.
#[derive(Parser)]
#[command(name = "hone-desktop", version, about = None)]
struct Arguments {}

fn main() -> ExitCode {
    Arguments::parse();
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| std::env::var_os(it).is_some());
    if cfg!(target_os = "linux") && !has_screen {
        return Err("there is no screen\nhint: `hone serve` runs without one".into());
    }
    let folder = std::path::absolute(hone_store::home())?.join("desktop");
    let claim = Instance::claim(&folder).map_err(|it| format!("{}: {it}", folder.display()))?;
    let Some(instance) = claim else { return Ok(()) };
    let events = EventLoopBuilder::with_user_event().build();
    let sender = events.create_proxy();
    instance.listen(sender.clone());
    let mut window = Window::new(&events, &folder, sender.clone())?;
    server_process::start(sender.clone());
    let mut icon = None;
    events.run(move |event, _, flow| {
        *flow = ControlFlow::Wait;
        match event {
            // macOS takes a tray icon only once the loop runs.
            Event::NewEvents(StartCause::Init) => icon = tray::icon(sender.clone()),
            Event::UserEvent(Message::Serving(url)) => window.open(url),
            Event::UserEvent(Message::Failed(log)) => window.explain(&log),
            Event::UserEvent(Message::Show) | Event::Reopen { .. } => window.show(),
            Event::UserEvent(Message::OpenInBrowser) => window.open_in_browser(),
            Event::WindowEvent { event: WindowEvent::CloseRequested, .. } if icon.is_some() => {
                window.hide();
            }
            Event::WindowEvent { event: WindowEvent::CloseRequested, .. }
            | Event::UserEvent(Message::Quit) => *flow = ControlFlow::Exit,
            _ => {}
        }
    })
}
