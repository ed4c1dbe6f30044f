//! Chat. Conversations live in the browser, whose scripts talk to the public API like any client.

use hone_host::WorkerStatus;
use maud::{Markup, html};

use crate::icons::{self, Icon};
use crate::{App, widgets};

const OPENERS: [&str; 3] = [
    "Write a Python function that merges two sorted lists.",
    "Explain what a git rebase does, in three steps.",
    "Compare TCP and UDP in a short table.",
];
const IMAGE_TYPES: &str = "image/png,image/jpeg,image/webp,image/gif";
const CUT: &str = "The reply was cut off: the model's window is full, or the reply limit in Settings \
                   is reached.";
const OVERFLOW: &str = "The model's window is full. Delete earlier questions, or start a new chat.";
const STORAGE_NOTICES: [(&str, &str); 4] = [
    (
        "full-notice",
        "This browser's storage is full, so a reload would lose the latest messages. Delete \
         conversations to make room.",
    ),
    (
        "blocked-notice",
        "This browser does not let hone store conversations, so a reload would lose them. Allow \
         site data for this address.",
    ),
    (
        "newer-notice",
        "A newer hone has stored this browser's conversations. They are untouched, and new ones are \
         not saved. Reload, or upgrade hone.",
    ),
    (
        "fork-notice",
        "Another tab changed this conversation meanwhile. Both versions are in the list.",
    ),
];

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
    let tools = html! {
        div.tools {
            button #show-history type="button" popovertarget="history" aria-label="Conversations" {
                (icons::HISTORY)
            }
            select #chat-model name="model" aria-label="Model" data-field {
                (widgets::options(ids().chain(gone), model))
            }
            button #new-chat type="button" { "New chat" }
        }
    };
    let dock = html! {
        div.waiting {
            @if let Some(loading) = loading { (loading) }
            @if gone.is_some() {
                (widgets::callout("warm", html! {
                    p { (model) " is missing or cannot run. Choose another model above." }
                }))
            }
        }
        div #storage-notice .waiting role="status" data-own {}
        div #attachments data-own {}
        (composer(model, sees_images))
    };
    html! {
        div #chat {
            div.thread {
                (heading(tools))
                div #conversation data-own {}
                div.openers {
                    (widgets::empty(icons::CHAT, "Ask anything", html! {
                        @for opener in OPENERS { button type="button" data-opener { (opener) } }
                    }))
                }
                div.dock { (dock) }
            }
            section #history popover aria-labelledby="history-title" {
                header.spread {
                    h2 #history-title { "Conversations" }
                    button.quiet type="button" popovertarget="history" aria-label="Close" {
                        (icons::CLOSE)
                    }
                }
                div data-own {}
                p.note { "Saved in this browser only." }
            }
        }
    }
}

fn composer(model: &str, sees_images: bool) -> Markup {
    html! {
        form #composer {
            @if sees_images {
                input #image-files type="file" accept=(IMAGE_TYPES) multiple hidden;
                button #attach type="button" aria-label="Attach images" { (icons::IMAGE) }
            }
            textarea #message rows="1" required aria-label="Message"
                placeholder={ "Message " (model) } {}
            button #send .primary aria-label="Send" { (icons::SEND) }
            button #stop type="button" aria-label="Stop" { (icons::STOP) }
        }
    }
}

pub fn templates() -> Markup {
    let tool = |class: &str, label: &str, icon: Icon| {
        html! { button.quiet.(class) type="button" aria-label=(label) title=(label) { (icon) } }
    };
    let warning = |text: &str| widgets::callout("warm", html! { p { (text) } });
    let deletion = |title: &str| {
        let content = html! { strong.clipped {} p { "This cannot be undone." } };
        widgets::dialog(title, content, html! { button.danger { "Delete" } })
    };
    html! {
        template #question {
            article.question aria-label="You" {
                div.bubble {}
                footer {
                    (widgets::copy_button("the question"))
                    (tool("edit", "Edit", icons::PENCIL))
                    (tool("delete", "Delete", icons::TRASH))
                }
            }
        }
        template #editor {
            form.editor {
                textarea required aria-label="Your question" {}
                div.tools {
                    span.note { "Sending replaces everything below." }
                    button.cancel type="button" { "Cancel" }
                    button.primary { "Send again" }
                }
            }
        }
        template #reply {
            article.reply aria-label="The model" {
                details.reasoning hidden { summary { "Reasoning" } div {} }
                div.markdown {}
                (widgets::callout("bad", html! { p.problem {} }))
                div.cut { (warning(CUT)) }
                div.overflow { (warning(OVERFLOW)) }
                footer {
                    (widgets::copy_button("the reply"))
                    (tool("retry", "Retry", icons::AGAIN))
                    span {}
                }
            }
        }
        template #attachment {
            div.attachment { button type="button" { (icons::CLOSE) } }
        }
        template #history-row { div.row { a.clipped {} (tool("delete", "Delete", icons::TRASH)) } }
        template #delete-question { (deletion("Delete this question and its reply?")) }
        template #delete-conversation { (deletion("Delete this conversation?")) }
        @for (id, text) in STORAGE_NOTICES { template id=(id) { div id=(id) { (warning(text)) } } }
    }
}
