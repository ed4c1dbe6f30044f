//! Collects a request's messages and tools into a conversation, and notes what is left out.

use std::collections::{HashMap, HashSet};

use hone_chat::{Call, Content, Conversation, Message, Part, Tool, ToolChoice};
use hone_image::Image;
use hone_image::limits::MAX_IMAGES;

use crate::error::{ApiError, Result};
use crate::json::Field;
use crate::notices::Notices;
use crate::omission::Omission;

const MAX_TOOLS: usize = 2048;
const MAX_MESSAGES: usize = 16_384;

#[derive(Default)]
pub(crate) struct ConversationBuilder {
    pub messages: Vec<Message>,
    /// Each with whether it stays hidden until a message defines or calls it.
    tools: Vec<(Tool, bool)>,
    places: HashMap<String, usize>,
    /// For each kind, the last message that has one.
    omissions: Vec<(Omission, usize)>,
    skipped_tools: Vec<String>,
    sees_images: bool,
    images: usize,
}

impl ConversationBuilder {
    pub fn new(sees_images: bool) -> Self {
        Self { sees_images, ..Self::default() }
    }

    /// The text that stands for something in the message being read.
    pub fn omit(&mut self, omission: Omission) -> String {
        self.omissions.retain(|&(earlier, _)| earlier != omission);
        self.omissions.push((omission, self.messages.len()));
        omission.note_to_model.into()
    }

    /// The same, for audio or a file.
    pub fn omit_file(&mut self) -> String {
        self.omit(if self.sees_images { Omission::FILE } else { Omission::ATTACHMENT })
    }

    /// `source` is a URL, or else bare base64. It is not read for a model that cannot see.
    pub fn image(&mut self, source: &Field, is_url: bool) -> Result<Content> {
        if !self.sees_images {
            return Ok(self.omit_file().into());
        }
        let text = source.string()?;
        let is_data_url = text.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("data:"));
        if is_url && !is_data_url {
            return Ok(self.omit(Omission::LINKED_IMAGE).into());
        }
        self.images += 1;
        within("images", self.images, MAX_IMAGES)?;
        let base64 = text.split_once(',').filter(|_| is_data_url).map_or(&*text, |parts| parts.1);
        let image = Image::from_base64(base64);
        image.map(Content::from).map_err(|error| source.invalid(&format!("is refused: {error}")))
    }

    /// For the system text and the assistant's turns, in which templates take no image.
    pub fn without_images(&mut self, content: Content) -> String {
        let text = |part| match part {
            Part::Text(text) => text,
            Part::Image(_) => self.omit_file(),
        };
        content.0.into_iter().map(text).collect()
    }

    /// Reasoning, text and calls that follow each other are one turn.
    pub fn extend_turn(&mut self, thought: String, said: String, made: Vec<Call>, gap: &str) {
        let Some(Message::Assistant { reasoning, text, calls }) = self.messages.last_mut() else {
            let turn = Message::Assistant { reasoning: thought, text: said, calls: made };
            return self.messages.push(turn);
        };
        for (all, part) in [(reasoning, thought), (text, said)] {
            *all += if all.is_empty() || part.is_empty() { "" } else { gap };
            *all += &part;
        }
        calls.extend(made);
    }

    pub fn add_tool(&mut self, tool: Tool, is_deferred: bool) -> Result<()> {
        if self.places.insert(tool.name.clone(), self.tools.len()).is_some() {
            return Err(ApiError::invalid(format!("two tools are named {:?}", tool.name)));
        }
        self.tools.push((tool, is_deferred));
        within("tools", self.tools.len(), MAX_TOOLS)
    }

    /// For a tool that only the provider's own models or servers can use.
    pub fn skip_tool(&mut self, name: String) {
        if !self.skipped_tools.contains(&name) && self.skipped_tools.len() < MAX_TOOLS {
            self.skipped_tools.push(name);
        }
    }

    /// A deferred tool is shown where it was found, so that the prompt before it stays the same.
    pub fn define(&mut self, name: &str) -> String {
        match self.places.get(name).map(|&place| &mut self.tools[place]) {
            Some((tool, true)) if !tool.defined_later => {
                tool.defined_later = true;
                format!("You can now call this tool: {}", tool.definition())
            }
            Some(_) => format!("You can now call the tool {name}."),
            None => format!("The tool {name} is not available."),
        }
    }

    /// The same, for a message that brings the tool with it. That replaces an earlier one.
    pub fn define_new(&mut self, tool: Tool) -> Result<String> {
        let text = format!("You can now call this tool: {}", tool.definition());
        match self.places.get(&tool.name).map(|&place| &mut self.tools[place]) {
            Some((known, is_deferred)) => *known = Tool { defined_later: *is_deferred, ..tool },
            None => self.add_tool(Tool { defined_later: true, ..tool }, true)?,
        }
        Ok(text)
    }

    /// Adds the messages and tools to `settings`.
    pub fn finish(mut self, settings: Conversation) -> Result<(Conversation, Notices)> {
        within("messages", self.messages.len(), MAX_MESSAGES)?;
        let mut called = HashSet::new();
        for message in &self.messages {
            if let Message::Assistant { calls, .. } = message {
                called.extend(calls.iter().map(|call| &call.name));
            }
        }
        if let ToolChoice::Named(name) = &settings.tool_choice {
            called.insert(name);
        }
        self.tools.retain(|(tool, is_deferred)| {
            !is_deferred || tool.defined_later || called.contains(&tool.name)
        });
        // An agent goes on without what is left out.
        let mut in_last = self.omissions.iter().filter(|it| it.1 + 1 == self.messages.len());
        if self.tools.is_empty()
            && matches!(self.messages.last(), Some(Message::User(_)))
            && let Some(problem) = in_last.find_map(|(omission, _)| omission.refusal)
        {
            return Err(ApiError::invalid(problem));
        }
        let tools = self.tools.into_iter().map(|(tool, _)| tool).collect();
        let mut conversation = Conversation { messages: self.messages, tools, ..settings };
        let omissions = self.omissions.iter().map(|&(omission, at)| (omission.notice, at));
        let mut notices = Notices::take_from(&mut conversation, omissions);
        if !self.skipped_tools.is_empty() {
            let names = self.skipped_tools.join(", ");
            notices.listed.push(format!(
                "The model was not given these tools, which it cannot use: {names}."
            ));
        }
        Ok((conversation, notices))
    }
}

fn within(what: &str, count: usize, limit: usize) -> Result<()> {
    match count > limit {
        true => Err(ApiError::invalid(format!("there are too many {what}: the limit is {limit}"))),
        false => Ok(()),
    }
}
