//! A Jinja chat template, rendered as transformers renders it.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use serde_json::json;

use super::python_compat::{self, convert};

/// Ends a template that loops for ever. The longest real conversations take a tenth of this.
const FUEL: u64 = 500_000_000;
const NAME: &str = "chat template";
const TOOL_USE: &str = "chat template for tools";

pub struct Template {
    environment: Environment<'static>,
    /// It reads a message's content only as a list of parts, as some made for images do.
    needs_parts: bool,
}

impl Template {
    pub fn new(source: &str) -> Result<Self, String> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(describe)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_debug(false);
        environment.set_fuel(Some(FUEL));
        environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: &str| -> Result<String, Error> {
            let mut now = String::new();
            write!(now, "{}", chrono::Local::now().format(format))?;
            Ok(now)
        });
        // transformers always defines these, and templates ask whether they are none.
        environment.add_global("tools", ());
        environment.add_global("documents", ());
        python_compat::install(&mut environment);
        Self { environment, needs_parts: false }.with_source(NAME, source)
    }

    /// Adds the template that some models have for conversations with tools.
    pub(crate) fn with_tool_use(self, source: Option<&str>) -> Result<Self, String> {
        source.into_iter().try_fold(self, |this, source| this.with_source(TOOL_USE, source))
    }

    /// Defines what every prompt is rendered with: each token, such as `bos_token`, and some flags.
    pub(crate) fn with_globals(mut self, tokens: Vec<(String, String)>) -> Self {
        self.environment.add_global("add_generation_prompt", true);
        // Dropping old reasoning would change the cached prefix at every user message.
        self.environment.add_global("preserve_thinking", true);
        self.environment.add_global("keep_past_thinking", true);
        self.environment.add_global("truncate_history_thinking", false);
        // Templates add these two to text without asking, and a GGUF file may lack them.
        let usual = ["bos_token", "eos_token"].map(|name| (name.into(), String::new()));
        usual
            .into_iter()
            .chain(tokens)
            .for_each(|(name, spelling)| self.environment.add_global(name, spelling));
        self
    }

    /// Has texts handed over as lists of one part, if the template shows them only then.
    pub(crate) fn with_parts_if_needed(mut self) -> Self {
        let probe = json!({"messages": [{"role": "user", "content": "probe_text"}]});
        let shows_text =
            |this: &Self| this.render(&probe).is_ok_and(|it| it.contains("probe_text"));
        self.needs_parts = !shows_text(&self);
        self.needs_parts = self.needs_parts && shows_text(&self);
        self
    }

    fn with_source(mut self, name: &'static str, source: &str) -> Result<Self, String> {
        let source = without_generation_tags(&hone_files::text::clean(source));
        self.environment.add_template_owned(name, source).map_err(describe)?;
        Ok(self)
    }

    /// `variables` is an object.
    pub fn render(&self, variables: &serde_json::Value) -> Result<String, String> {
        let variables =
            if self.needs_parts { convert(&with_parts(variables)) } else { convert(variables) };
        let has_tools = variables.get_attr("tools").is_ok_and(|tools| tools.is_true());
        let template = self.environment.get_template(if has_tools { TOOL_USE } else { NAME });
        let template = template.or_else(|_| self.environment.get_template(NAME));
        template.and_then(|template| template.render(variables)).map_err(describe)
    }
}

fn with_parts(variables: &serde_json::Value) -> serde_json::Value {
    let mut variables = variables.clone();
    for message in variables["messages"].as_array_mut().into_iter().flatten() {
        if message["content"].is_string() {
            message["content"] = json!([{"type": "text", "text": message["content"]}]);
        }
    }
    variables
}

fn describe(error: Error) -> String {
    let line = error.line().map_or(String::new(), |line| format!(" (line {line})"));
    format!("{}{line}", error.detail().map_or(error.kind().to_string(), str::to_owned))
}

/// transformers marks the assistant's text with a block of its own, which renders its body.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").enumerate().map(|(index, part)| {
        let tag = part.split_once("%}").filter(|_| index > 0).map_or("", |(tag, _)| tag);
        match tag.trim_matches([' ', '-', '+']) {
            "generation" => part.replacen("generation", "if true", 1),
            "endgeneration" => part.replacen("endgeneration", "endif", 1),
            _ => part.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}
