//! The tray icon and its menu.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use tray_icon::menu::{Menu, MenuEvent, MenuItem, PredefinedMenuItem};
use tray_icon::{Icon, TrayIcon, TrayIconBuilder};

use crate::shared::{Message, Result, Sender, icon_pixels};

/// `None` on a system that has no tray.
pub fn icon(sender: Sender) -> Option<TrayIcon> {
    // On Linux the library is loaded only now, and its absence is a panic.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let built = panic::catch_unwind(AssertUnwindSafe(|| build(sender)));
    panic::set_hook(hook);
    let built = built.unwrap_or_else(|_| Err("install libayatana-appindicator3".into()));
    built.inspect_err(|error| eprintln!("warning: there is no tray icon: {error}")).ok()
}

fn build(sender: Sender) -> Result<TrayIcon> {
    let menu = Menu::with_items(&[
        &MenuItem::with_id("show", "Open hone", true, None),
        &MenuItem::with_id("browser", "Open in the browser", true, None),
        &PredefinedMenuItem::separator(),
        &MenuItem::with_id("quit", "Quit", true, None),
    ])?;
    MenuEvent::set_event_handler(Some(Arc::new(move |event: MenuEvent| {
        let message = match event.id.as_ref() {
            "show" => Message::Show,
            "browser" => Message::OpenInBrowser,
            "quit" => Message::Quit,
            _ => return,
        };
        let _ = sender.send_event(message);
    })));
    let (pixels, width) = icon_pixels()?;
    let builder = TrayIconBuilder::new().with_tooltip("hone").with_menu(Box::new(menu));
    Ok(builder.with_icon(Icon::from_rgba(pixels, width, width)?).build()?)
}
