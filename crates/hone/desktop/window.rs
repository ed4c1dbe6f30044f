//! The window, which shows the app, or why there is none.

use std::path::Path;

use maud::{DOCTYPE, PreEscaped, html};
use tao::dpi::LogicalSize;
use tao::event_loop::EventLoop;
use tao::window::{Icon, WindowBuilder};
use wry::{NewWindowResponse, WebContext, WebView, WebViewBuilder};

use crate::server_process;
use crate::shared::{Message, Result, Sender, icon_pixels};

/// Some desktops show no tray, so quitting needs another way.
const QUIT_KEY: &str = "addEventListener('keydown', (event) => {
    if (event.ctrlKey && event.key === 'q') window.ipc.postMessage('quit');
});";
const STYLE: &str = concat!(
    include_str!("../../hone-app/src/assets/base.css"),
    "body { display: block; padding: 30vh 15vw 0 } pre { margin: 12px 0; white-space: pre-wrap }"
);

pub struct Window {
    view: WebView,
    frame: tao::window::Window,
    _storage: WebContext,
    #[cfg(target_os = "macos")]
    _menu: tray_icon::menu::Menu,
    /// While the app is on show.
    url: Option<String>,
}

impl Window {
    pub fn new(events: &EventLoop<Message>, folder: &Path, sender: Sender) -> Result<Self> {
        let (pixels, width) = icon_pixels()?;
        let frame = WindowBuilder::new()
            .with_title("hone")
            .with_window_icon(Some(Icon::from_rgba(pixels, width, width)?))
            .with_inner_size(LogicalSize::new(1280, 840))
            .with_min_inner_size(LogicalSize::new(380, 480))
            .build(events)?;
        let mut storage = WebContext::new(Some(folder.join("view")));
        let builder = WebViewBuilder::new_with_web_context(&mut storage)
            .with_html(message("Starting hone…", "", ""))
            .with_initialization_script(QUIT_KEY)
            .with_ipc_handler(move |_| drop(sender.send_event(Message::Quit)))
            .with_new_window_req_handler(|url, _| {
                if ["https://", "http://", "mailto:"].iter().any(|it| url.starts_with(it)) {
                    let _ = open::that_detached(url);
                }
                NewWindowResponse::Deny
            });
        #[cfg(target_os = "linux")]
        let view = {
            use tao::platform::unix::WindowExtUnix;
            use wry::WebViewBuilderExtUnix;
            builder.build_gtk(frame.default_vbox().ok_or("the window has no box")?)?
        };
        #[cfg(not(target_os = "linux"))]
        let view = builder.build(&frame)?;
        Ok(Self {
            view,
            frame,
            _storage: storage,
            #[cfg(target_os = "macos")]
            _menu: menu_bar()?,
            url: None,
        })
    }

    /// The page finds a restarted server by itself, and a reload would end its chat.
    pub fn open(&mut self, url: String) {
        if self.url.as_ref() != Some(&url) {
            let _ = self.view.load_url(self.url.insert(url));
        }
    }

    pub fn explain(&mut self, log: &str) {
        self.url = None;
        let _ =
            self.view.load_html(&message("hone cannot start", log, "It will try again by itself."));
    }

    pub fn show(&self) {
        self.frame.set_visible(true);
        self.frame.set_minimized(false);
        self.frame.set_focus();
    }

    pub fn hide(&self) {
        self.frame.set_visible(false);
    }

    pub fn open_in_browser(&self) {
        match &self.url {
            Some(_) => server_process::open_in_browser(),
            None => self.show(),
        }
    }
}

fn message(title: &str, log: &str, next: &str) -> String {
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; style { (PreEscaped(STYLE)) }
        h1 { (title) } pre { (log) } p { (next) }
    };
    page.into()
}

/// On macOS, the keys for copying, pasting and quitting belong to the menu bar.
#[cfg(target_os = "macos")]
fn menu_bar() -> Result<tray_icon::menu::Menu> {
    use tray_icon::menu::{Menu, PredefinedMenuItem as Item, Submenu};
    let own = [&Item::hide(None) as _, &Item::close_window(None) as _, &Item::quit(None) as _];
    let edits = [Item::undo, Item::redo, Item::cut, Item::copy, Item::paste, Item::select_all];
    let (own, edit) = (Submenu::with_items("hone", true, &own)?, Submenu::new("Edit", true));
    edits.into_iter().try_for_each(|item| edit.append(&item(None)))?;
    let menu = Menu::with_items(&[&own, &edit])?;
    menu.init_for_nsapp();
    Ok(menu)
}
