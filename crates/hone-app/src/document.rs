//! The document around the pages, and the states that need no server.

use hone_host::WorkerStatus;
use hone_messages::Error;
use maud::{DOCTYPE, Markup, html};

use crate::icons::{self, Icon};
use crate::pages::chat;
use crate::tasks::{self, Task};
use crate::{App, format, widgets};

const PAGES: [(&str, Icon); 6] = [
    ("Discover", icons::COMPASS),
    ("Models", icons::MODELS),
    ("Connections", icons::PLUG),
    ("Activity", icons::ACTIVITY),
    ("Chat", icons::CHAT),
    ("Settings", icons::SLIDERS),
];

pub fn document() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "hone" }
                link rel="icon" href="/app/icon.svg";
                @for name in ["base", "widgets", "pages", "chat", "discover"] {
                    link rel="stylesheet" href={ "/app/" (name) ".css" };
                }
                script type="module" src="/app/main.js" blocking="render" {}
            }
            body {
                aside.side {
                    p.brand.row { img src="/app/icon.svg" alt="" width="28" height="28"; "hone" }
                    nav aria-label="Pages" {
                        @for (title, icon) in PAGES {
                            a href={ "#" (title.to_lowercase()) } { (icon) span { (title) } }
                        }
                    }
                    div #status {}
                }
                main tabindex="-1" {
                    noscript { "The app needs JavaScript." }
                    div #page {}
                }
                div #toasts role="status" {}
                (states())
                (chat::templates())
            }
        }
    }
}

fn states() -> Markup {
    let state = |id: &str, heading: &str, icon: Icon, title: &str, rest: Markup| {
        html! { template id=(id) { div #page { h1.unseen { (heading) } (widgets::empty(icon, title, rest)) } } }
    };
    let key_form = html! {
        p { "This server was started with an API key. This browser will remember it." }
        form #key-form .inline {
            input type="password" name="key" aria-label="API key" required autocomplete="off";
            button.primary { "Unlock" }
        }
        p #wrong-key .bad role="alert" hidden { "That is not this server's key." }
    };
    html! {
        template #loading {
            div #page {
                div #skeleton role="status" aria-label="Loading" { @for _ in 0..3 { div {} } }
            }
        }
        (state("locked", "Locked", icons::KEY, "Enter the API key", key_form))
        (state("stranger", "Locked", icons::KEY, "Let this browser in", html! {
            p {
                "Only the user who started hone may manage it. As that user, run "
                code { "hone app" } ", and open the address that it prints."
            }
        }))
        template #refused { div #page { (widgets::failed_page(&Error::new(""))) } }
        (state("offline", "Offline", icons::PLUG, "hone is not answering", html! {
            p { "Start it again with " code { "hone app" } ". This page will reconnect by itself." }
        }))
        template #failure { (widgets::failure(&Error::new(""))) }
    }
}

pub fn status(app: &App, loaded: &[WorkerStatus]) -> Markup {
    html! {
        div #status {
            @for (name, task) in app.tasks.own() {
                @if let Task::Fetching { progress, .. } = task {
                    @let share = tasks::share(&progress).unwrap_or(0.0);
                    a.resident href="#models" {
                        strong.clipped { (name) }
                        (widgets::bar(&[("weights", share)]))
                        span.spread { "Downloading · " (format::percent(share, 0)) }
                    }
                }
            }
            @for status in loaded {
                a.resident href="#models" {
                    strong.clipped { (status.offer.setup.id) }
                    span.spread { (widgets::state(status)) (format::size(status.resident_bytes)) }
                }
            }
            p.address.row { (app.server.url.trim_start_matches("http://")) }
        }
    }
}
