//! Line drawings on a grid of 24 by 24.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub struct Icon(&'static str);

pub const ACTIVITY: Icon = Icon("M3 13h4l3-8 4 14 3-6h4");
pub const AGAIN: Icon = Icon("M19.5 14.5a8 8 0 1 1-1.2-7.4L20 9M20 4v5h-5");
pub const ALERT: Icon = Icon("M12 4 3 20h18zM12 10v4M12 17v.1");
pub const CARD: Icon =
    Icon("M3 4v16M3 7h18v10H3M8 17v3h7v-3M15.5 10a2 2 0 1 0 .1 0M7 10v4M10 10v4");
pub const CHAT: Icon =
    Icon("M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-7l-5 4v-4a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3");
pub const CHECK: Icon = Icon("m5 13 4.5 4.5L19 7");
pub const CHIP: Icon =
    Icon("M6 6h12v12H6zM10 10h4v4h-4zM9 3v3M15 3v3M9 18v3M15 18v3M3 9h3M3 15h3M18 9h3M18 15h3");
pub const CLOSE: Icon = Icon("m6 6 12 12M18 6 6 18");
pub const COMPASS: Icon = Icon("M12 3a9 9 0 1 0 .1 0M15.5 8.5l-2 5-5 2 2-5z");
pub const COPY: Icon = Icon("M9 9h11v11H9zM5 15H4V4h11v1");
pub const DOWNLOAD: Icon = Icon("M12 4v11M7 10l5 5 5-5M5 20h14");
pub const HISTORY: Icon = Icon("M12 3a9 9 0 1 0 .1 0M12 7v5l3.5 2");
pub const IMAGE: Icon = Icon("M4 5h16v14H4zM4 16l5-5 4 4 2.5-2.5L20 17M15.5 9v.1");
pub const KEY: Icon = Icon("M7.5 12a4 4 0 1 0 .1 0M10.5 13 20 4M16 8l3 3");
pub const MEMORY: Icon =
    Icon("M3 6h18v10H3zM8 10v2M12 10v2M16 10v2M6 16v3M10 16v3M14 16v3M18 16v3");
pub const MODELS: Icon = Icon("m12 3 8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9");
pub const PAUSE: Icon = Icon("M9 5v14M15 5v14");
pub const PENCIL: Icon = Icon("M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4");
pub const PLAY: Icon = Icon("M8 5v14l11-7z");
pub const PLUG: Icon = Icon("M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4");
pub const SEND: Icon = Icon("M12 19V5M6 11l6-6 6 6");
pub const SLIDERS: Icon =
    Icon("M4 7h9M18 7h2M4 17h2M11 17h9M15.5 4.5a2.5 2.5 0 1 0 .1 0M8.5 14.5a2.5 2.5 0 1 0 .1 0");
pub const STOP: Icon = Icon("M7 7h10v10H7z");
pub const TRASH: Icon = Icon("M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5");

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(self.0) {} } }
    }
}
