//! Chat. The conversation lives in the script, which talks to the public API like any client.

use hone_host::WorkerStatus;
use maud::{Markup, html};

use crate::{App, icons, widgets};

const OPENERS: [&str; 3] = [
    "Write a Python function that merges two sorted lists.",
    "Explain what a git rebase does, in three steps.",
    "Compare TCP and UDP in a short table.",
];
const IMAGE_TYPES: &str = "image/png,image/jpeg,image/webp,image/gif";

pub fn page(app: &App, wanted: Option<&str>, loaded: &[WorkerStatus]) -> Markup {
    let models = app.offered();
    let ids = || models.iter().map(|model| model.id.as_str());
    let is_offered = |id: &str| ids().any(|known| known == id);
    let heading =
        |tools| widgets::heading("Chat", "Try a model. Nothing leaves this machine.", tools);
    let mut likely = loaded.iter().map(|it| it.offer.setup.id.as_str()).chain(ids());
    let Some(likely) = likely.find(|id| is_offered(id)) else {
        return html! { (heading(html! {})) (widgets::no_models()) };
    };
    // A conversation never moves to another model by itself, even if its own has gone.
    let model = wanted.unwrap_or(likely);
    let gone = Some(model).filter(|id| !is_offered(id));
    let sees_images = models.iter().any(|it| it.id == model && it.sees_images);
    let loading = loaded.iter().find(|it| it.offer.setup.id == model).and_then(widgets::loading);
    html! {
        div #chat {
            (heading(html! {
                div.tools {
                    select #chat-model name="model" aria-label="Model" data-field {
                        (widgets::options(ids().chain(gone), model))
                    }
                    button #new-chat type="button" { "New chat" }
                }
            }))
            div #conversation data-own {}
            div.openers {
                (widgets::empty(icons::CHAT, "Ask anything", html! {
                    @for opener in OPENERS { button type="button" data-opener { (opener) } }
                }))
            }
            div.dock {
                div.waiting {
                    @if let Some(loading) = loading { (loading) }
                    @if gone.is_some() {
                        (widgets::callout("warm", html! {
                            p { (model) " is missing or cannot run. Choose another model above." }
                        }))
                    }
                }
                div #attachments data-own {}
                form #composer {
                    @if sees_images {
                        input #image-files type="file" accept=(IMAGE_TYPES) multiple hidden;
                        button #attach type="button" aria-label="Attach images" { (icons::IMAGE) }
                    }
                    textarea name="message" rows="1" required aria-label="Message"
                        placeholder={ "Message " (model) } {}
                    button #send .primary aria-label="Send" { (icons::SEND) }
                    button #stop type="button" aria-label="Stop" { (icons::STOP) }
                }
            }
        }
    }
}

pub fn templates() -> Markup {
    html! {
        template #question { article.question aria-label="You" {} }
        template #attachment {
            div.attachment { button type="button" { (icons::CLOSE) } }
        }
        template #reply {
            article.reply aria-label="The model" {
                details.reasoning hidden { summary { "Reasoning" } div {} }
                div.markdown {}
                (widgets::callout("bad", html! { p.problem {} }))
                div.full hidden {
                    (widgets::callout("warm", html! {
                        p { "The model's window is full, so this conversation ends here. New chat starts another." }
                    }))
                }
                footer { span {} (widgets::copy_button("the reply")) }
            }
        }
    }
}
