//! Each family's tool-call format as data. The parser, the grammars and the writer all work from it.

/// A block of calls is `marker`, `opening`, the calls with `separator` between them, and
/// `closing`. A call is `before_name`, the name, `after_name`, the arguments and `after_arguments`.
#[derive(Debug, PartialEq)]
pub struct CallSyntax {
    pub(crate) marker: &'static str,
    pub(crate) opening: &'static str,
    pub(crate) before_name: &'static str,
    /// Includes the bracket that opens the arguments, where there is one.
    pub(crate) after_name: &'static str,
    pub(crate) arguments: Arguments,
    pub(crate) after_arguments: &'static str,
    /// `None` where each call has a block of its own.
    pub(crate) separator: Option<&'static str>,
    pub(crate) closing: &'static str,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Arguments {
    Literal(Dialect),
    Tags(Tags),
}

/// A notation for nested values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Json,
    /// Keyword arguments, whose values are Python's literals or JSON's.
    Python,
    /// Bare keys, and strings that stand unescaped between two [`GEMMA_QUOTE`]s.
    Gemma,
}

pub(crate) const GEMMA_QUOTE: &str = "<|\"|>";

/// An argument is `open`, its key, `after_key`, its value and `close`. A string stands as it is,
/// so only the tool's schema tells it from a number.
#[derive(Debug, PartialEq)]
pub(crate) struct Tags {
    pub open: &'static str,
    pub after_key: &'static str,
    pub close: &'static str,
    /// Follows the last argument.
    pub end: &'static str,
    /// Stands between tags.
    pub gap: &'static str,
    /// Stands on each side of a value, and is no part of it.
    pub frame: &'static str,
    /// A string that holds markup is wrapped in a CDATA section.
    pub cdata: bool,
    /// For arrays and objects.
    pub dialect: Dialect,
}

/// Qwen2.5 and Qwen3, and models that have no syntax of their own.
pub static JSON: CallSyntax = CallSyntax {
    marker: "<tool_call>",
    opening: "\n",
    before_name: r#"{"name": ""#,
    after_name: r#"", "arguments": {"#,
    arguments: Arguments::Literal(Dialect::Json),
    after_arguments: "}",
    separator: None,
    closing: "\n</tool_call>",
};

/// Nemotron Nano v2.
pub static JSON_LIST: CallSyntax = CallSyntax {
    marker: "<TOOLCALL>",
    opening: "[",
    separator: Some(","),
    closing: "]</TOOLCALL>",
    arguments: Arguments::Literal(Dialect::Json),
    ..JSON
};

/// Llama 3.1 and later.
pub static BARE_JSON: CallSyntax = CallSyntax {
    marker: "{",
    opening: "",
    before_name: r#""name": ""#,
    after_name: r#"", "parameters": {"#,
    arguments: Arguments::Literal(Dialect::Json),
    after_arguments: "}",
    separator: None,
    closing: "",
};

/// LFM2 and LFM2.5.
pub static PYTHON: CallSyntax = CallSyntax {
    marker: "<|tool_call_start|>",
    opening: "[",
    before_name: "",
    after_name: "(",
    arguments: Arguments::Literal(Dialect::Python),
    after_arguments: "",
    separator: Some(","),
    closing: "]<|tool_call_end|>",
};

/// Gemma 4.
pub static GEMMA: CallSyntax = CallSyntax {
    marker: "<|tool_call>",
    opening: "",
    before_name: "call:",
    after_name: "{",
    arguments: Arguments::Literal(Dialect::Gemma),
    after_arguments: "",
    separator: None,
    closing: "<tool_call|>",
};

/// Qwen3-Coder, Qwen3.5 and later, Nemotron 3 and LFM3.
pub static XML: CallSyntax = CallSyntax {
    before_name: "<function=",
    after_name: ">",
    arguments: Arguments::Tags(Tags {
        open: "<parameter=",
        after_key: ">",
        close: "</parameter>",
        end: "</function>",
        gap: "\n",
        frame: "\n",
        cdata: false,
        dialect: Dialect::Json,
    }),
    after_arguments: "",
    ..JSON
};

/// MiniCPM5.
pub static MINICPM: CallSyntax = CallSyntax {
    marker: "<function",
    opening: "",
    before_name: " name=\"",
    after_name: "\">",
    arguments: Arguments::Tags(Tags {
        open: "<param name=\"",
        after_key: "\">",
        close: "</param>",
        end: "</function>",
        gap: "",
        frame: "",
        cdata: true,
        dialect: Dialect::Python,
    }),
    after_arguments: "",
    separator: None,
    closing: "",
};

/// Muse Glimmer.
pub static ATEM: CallSyntax = CallSyntax {
    marker: "<atem:function_calls>",
    opening: "\n",
    before_name: "<atem:invoke name=\"",
    after_name: "\">",
    arguments: Arguments::Tags(Tags {
        open: "<atem:parameter name=\"",
        after_key: "\">",
        close: "</atem:parameter>",
        end: "</atem:invoke>",
        gap: "\n",
        frame: "",
        cdata: false,
        dialect: Dialect::Json,
    }),
    after_arguments: "",
    separator: None,
    closing: "\n</atem:function_calls>",
};

/// Devstral and Ministral 3.
pub static MISTRAL: CallSyntax = CallSyntax {
    marker: "[TOOL_CALLS]",
    opening: "",
    before_name: "",
    after_name: "[ARGS]{",
    arguments: Arguments::Literal(Dialect::Json),
    after_arguments: "",
    separator: None,
    closing: "",
};

/// gpt-oss. A call is a message of its own, and this is the end of that message's header.
pub static HARMONY: CallSyntax = CallSyntax {
    marker: "to=functions",
    opening: ".",
    after_name: " <|constrain|>json<|message|>{",
    arguments: Arguments::Literal(Dialect::Json),
    ..MISTRAL
};

/// Inkling. A call is a message of its own, whose header has already named the tool once.
pub static INKLING: CallSyntax = CallSyntax {
    marker: "<|content_invoke_tool_json|>",
    before_name: r#"{"name":""#,
    after_name: r#"","args":{"#,
    arguments: Arguments::Literal(Dialect::Json),
    after_arguments: "}",
    closing: "<|end_message|>",
    ..MISTRAL
};

impl CallSyntax {
    /// Whether the marker by itself shows that a call begins.
    pub(crate) fn has_unambiguous_marker(&self) -> bool {
        self.marker.ends_with(['>', ']'])
    }

    pub(crate) fn has_one_call_a_turn(&self) -> bool {
        *self == BARE_JSON || *self == HARMONY
    }

    pub(super) fn texts(&self) -> Vec<&'static str> {
        let mut texts = vec![self.marker, self.before_name, self.after_name, self.closing];
        match &self.arguments {
            Arguments::Literal(Dialect::Gemma) => texts.push(GEMMA_QUOTE),
            Arguments::Literal(_) => {}
            Arguments::Tags(tags) => texts.extend([tags.open, tags.close, tags.end]),
        }
        texts
    }
}
