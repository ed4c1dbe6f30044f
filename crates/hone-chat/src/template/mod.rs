//! Chat templates: rendering one as Python's Jinja does, and fitting a conversation to it.

mod arrange;
mod guard;
mod python;

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

pub(crate) use arrange::Arranger;
pub(crate) use guard::Guard;
pub(crate) use python::json_text;

/// Ends a template that loops for ever. The longest real conversations take a tenth of this.
const FUEL: u64 = 500_000_000;
const NAME: &str = "chat template";

pub struct Template(Environment<'static>);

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
        python::imitate(&mut environment);
        let source = hone_files::text::clean(source);
        environment.add_template_owned(NAME, without_generation_tags(&source)).map_err(describe)?;
        Ok(Self(environment))
    }

    /// `variables` is an object.
    pub fn render(&self, variables: &serde_json::Value) -> Result<String, String> {
        self.render_value(convert(variables))
    }

    fn render_value(&self, variables: Value) -> Result<String, String> {
        self.0.get_template(NAME).and_then(|template| template.render(variables)).map_err(describe)
    }
}

fn describe(error: Error) -> String {
    let line = error.line().map_or(String::new(), |line| format!(" (line {line})"));
    format!("{}{line}", error.detail().map_or(error.kind().to_string(), str::to_owned))
}

fn convert(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => (number.as_i64().map(Value::from))
            .or(number.as_u64().map(Value::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(convert).collect(),
        Json::Object(entries) => {
            Value::from_pairs(entries.iter().map(|(key, value)| (key.as_str(), convert(value))))
        }
    }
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
