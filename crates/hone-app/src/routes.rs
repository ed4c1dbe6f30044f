//! Serves the app's files, and answers each request of its scripts.

use hone_chat::Failure;
use hone_messages::Result;
use maud::{Markup, html};

use crate::pages::{activity, chat, connections, discover, models, settings};
use crate::requests::{Action, AppRequest, Page};
use crate::{App, document, markdown, widgets};

const MAX_CALL_BYTES: usize = 4 << 20;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const IMAGE: &str = "image/svg+xml";
const FILES: &[(&str, &str, &str)] = &[
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("address.js", SCRIPT, include_str!("assets/address.js")),
    ("attachments.js", SCRIPT, include_str!("assets/attachments.js")),
    ("chat.js", SCRIPT, include_str!("assets/chat.js")),
    ("completion.js", SCRIPT, include_str!("assets/completion.js")),
    ("controls.js", SCRIPT, include_str!("assets/controls.js")),
    ("conversations.js", SCRIPT, include_str!("assets/conversations.js")),
    ("database.js", SCRIPT, include_str!("assets/database.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("history.js", SCRIPT, include_str!("assets/history.js")),
    ("preferences.js", SCRIPT, include_str!("assets/preferences.js")),
    ("server.js", SCRIPT, include_str!("assets/server.js")),
    ("theme.js", SCRIPT, include_str!("assets/theme.js")),
    ("token.js", SCRIPT, include_str!("assets/token.js")),
    ("transcript.js", SCRIPT, include_str!("assets/transcript.js")),
    ("base.css", STYLE, include_str!("assets/base.css")),
    ("widgets.css", STYLE, include_str!("assets/widgets.css")),
    ("pages.css", STYLE, include_str!("assets/pages.css")),
    ("chat.css", STYLE, include_str!("assets/chat.css")),
    ("discover.css", STYLE, include_str!("assets/discover.css")),
    ("chevron.svg", IMAGE, include_str!("assets/chevron.svg")),
    ("icon.svg", IMAGE, include_str!("assets/icon.svg")),
];

impl App {
    /// With the side bar's status, so that one request keeps both fresh.
    fn show(&self, page: &Page) -> Markup {
        let loaded = self.host.loaded();
        let content = match page {
            Page::Discover(fields) => discover::page(self, fields, &loaded),
            Page::Models => models::page(self, &loaded),
            Page::Connections(wanted) => connections::page(self, wanted),
            Page::Activity => Ok(activity::page(self, &loaded)),
            Page::Chat { model } => Ok(chat::page(self, model.as_deref(), &loaded)),
            Page::Settings { model } => settings::page(self, model.as_deref()),
        };
        let content = content.unwrap_or_else(|error| widgets::failed_page(&error));
        html! { div #page { (content) } (document::status(self, &loaded)) }
    }

    /// Answers with a notice, a dialog or nothing.
    fn act(&self, action: Action) -> Result<Markup> {
        match action {
            Action::Measure => self.profile.measure(),
            Action::Get { name } => self.tasks.start(&self.host, &name),
            Action::Add { name } => return Ok(models::add(self, &name)),
            Action::Pause { name } => self.tasks.pause(&name),
            Action::Dismiss { name } => self.tasks.dismiss(&name)?,
            Action::Unload { id } => self.host.unload(Some(&id)),
            Action::AskToRemove { id } => return models::ask_to_remove(&id),
            Action::Remove { id } => return models::remove(&id),
            Action::Preview(choice) => return connections::preview(self, choice),
            Action::Connect(choice) => return connections::connect(self, &choice),
            Action::Disconnect { agent } => return connections::disconnect(&agent),
            Action::Save { model, fields } => {
                return settings::save::save(self, model.as_deref(), &fields);
            }
        }
        Ok(html! {})
    }
}

impl hone_server::App for App {
    fn shell(&self) -> String {
        document::document().into()
    }

    fn file(&self, name: &str) -> Option<(&'static str, &'static str)> {
        FILES.iter().find(|file| file.0 == name).map(|&(_, kind, text)| (kind, text))
    }

    fn call(&self, body: &[u8]) -> Result<String, Failure> {
        if body.len() > MAX_CALL_BYTES {
            let limit = MAX_CALL_BYTES >> 20;
            return Err(Failure::Invalid(format!("a call of the app is at most {limit} MiB")));
        }
        let call = serde_json::from_slice(body)
            .map_err(|error| Failure::Invalid(format!("not a call of the app: {error}")))?;
        let answer = match call {
            AppRequest::Show(page) => self.show(&page),
            AppRequest::Act(action) => self.act(action).unwrap_or_else(|it| widgets::failure(&it)),
            AppRequest::Markdown(text) => markdown::render(&text),
            AppRequest::Message(text) => widgets::prose(&text),
        };
        Ok(answer.into())
    }
}
