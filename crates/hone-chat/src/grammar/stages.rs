//! The grammar of each stage of a reply.

use regex_syntax::escape;
use serde_json::Value;

use super::compile::test_compile;
use super::lark::{Lark, either, literal, pattern};
use crate::json_schema::{CompiledSchema, Node};
use crate::reply_rules::ReplyRules;
use crate::syntax::{
    ADDRESS_END, ADDRESS_START, ADDRESSED, ANALYSIS, Arguments, CallSyntax, Dialect, HARMONY,
    MODEL_MESSAGE, Syntax, TEXT_CONTENT, THINKING_CONTENT, Tags, harmony,
};
use crate::{AnswerSchema, Tool};

/// Stands for the relaxed keywords of a schema whose grammar does not compile.
pub(super) const WHOLE_SCHEMA: &str = "all of it";

/// A call from its name to the end of its block, or to the separator before the next call.
/// With `any_arguments`, the schema is left aside.
pub(super) fn call(
    syntax: &CallSyntax,
    tool: &Tool,
    last: bool,
    any_arguments: bool,
) -> (String, Vec<&'static str>) {
    let mut compiled =
        CompiledSchema::of_arguments(if any_arguments { &Value::Null } else { &tool.parameters });
    compiled.set_input_grammar(tool.input_grammar.clone());
    let (mut lark, mut options) = (Lark::default(), Vec::new());
    compiled.relaxed.iter().for_each(|keyword| lark.relax(keyword));
    for (_, node) in compiled.members(compiled.root) {
        let Node::Object(object) = node else { continue };
        options.push(match &syntax.arguments {
            Arguments::Literal(dialect) => lark.object(&compiled, object, *dialect, true),
            Arguments::Tags(tags) => lark.tagged(&compiled, object, tags),
        });
    }
    let (Arguments::Literal(dialect) | Arguments::Tags(Tags { dialect, .. })) = syntax.arguments;
    lark.define_values(&compiled, dialect);
    let header = match &syntax.arguments {
        Arguments::Literal(_) => {
            lark.terminal(&format!("{} {}", literal(&tool.name), after_name(syntax)))
        }
        Arguments::Tags(tags) => {
            literal(&format!("{}{}{}<", tool.name, syntax.after_name, tags.gap))
        }
    };
    let ends = [Some(syntax.closing), syntax.separator.filter(|_| !last)].into_iter().flatten();
    let ends = either(ends.map(|end| literal(&[syntax.after_arguments, end].concat())));
    (lark.finish(&format!("{header} {} {ends}", either(options))), lark.relaxed)
}

/// From a marker or a separator to the bracket after the name.
pub(super) fn header(syntax: &CallSyntax, tools: &[Tool], after_separator: bool) -> String {
    let mut lark = Lark::default();
    let header = header_terminal(&mut lark, syntax, tools, after_separator);
    lark.finish(&header)
}

fn header_terminal(lark: &mut Lark, syntax: &CallSyntax, tools: &[Tool], listed: bool) -> String {
    let start =
        if listed { "/ ?/".into() } else { literal(&[syntax.marker, syntax.opening].concat()) };
    let names = either(tools.iter().map(|tool| literal(&tool.name)));
    let (before, after) = (literal(syntax.before_name), after_name(syntax));
    lark.terminal(&format!("{start} {before} {names} {after}"))
}

fn after_name(syntax: &CallSyntax) -> String {
    if *syntax == HARMONY { pattern(harmony::AFTER_NAME) } else { literal(syntax.after_name) }
}

/// What may open a part of a reply that must be a call or conform to a schema. Once something
/// has been called, that is another call or nothing.
pub(super) fn part(
    syntax: &Syntax,
    rules: &ReplyRules,
    answer: Option<&Answer>,
    has_called: bool,
    may_think: bool,
) -> String {
    let answer = answer.filter(|_| !has_called && !rules.must_call);
    let mut lark = answer.map_or_else(Lark::default, |answer| answer.lark.clone());
    let mut options = Vec::from_iter(answer.map(|answer| answer.rule.clone()));
    let call = (!rules.tools.is_empty())
        .then(|| header_terminal(&mut lark, syntax.calls, &rules.tools, false));
    if syntax.is_harmony() {
        return harmony_message(lark, options.pop(), call, may_think);
    }
    if syntax.is_inkling() {
        return inkling_message(
            lark,
            options.pop(),
            call.zip(Some(&rules.tools[..])),
            may_think,
            has_called,
        );
    }
    options.extend(call);
    let line_ends = lark.terminal(&pattern(r"\n{0,2}"));
    let mut lead = line_ends.clone();
    if syntax.is_addressed() {
        let [close, start, end] = [ADDRESSED.close, ADDRESS_START, ADDRESS_END].map(escape);
        let names = rules.tools.iter().map(|tool| escape(&tool.name));
        let own = [may_think.then_some("self"), (!rules.must_call).then_some("user")];
        let names: Vec<String> = names.chain(own.into_iter().flatten().map(Into::into)).collect();
        lead = pattern(&format!("({close})?({start})? to=({}){end}", names.join("|")));
    } else if let Some(reasoning) = syntax.reasoning.filter(|_| may_think) {
        options.push(literal(reasoning.open));
    }
    let opening = format!("{lead} {}", either(options));
    // Some families end their last call with a line end.
    lark.finish(&if has_called { format!("{opening} | {line_ends}") } else { opening })
}

/// Each kind of message has a header of its own.
fn harmony_message(
    mut lark: Lark,
    answer: Option<String>,
    call: Option<String>,
    may_think: bool,
) -> String {
    let mut header =
        |end: &str| lark.terminal(&format!("{} {end}", pattern(harmony::BEFORE_HEADER)));
    let options = [
        answer.map(|rule| format!("{} {rule}", header(&pattern(harmony::BEFORE_ANSWER)))),
        call.map(|call| header(&format!("{} {call}", pattern(harmony::BEFORE_CALL)))),
        may_think.then(|| header(&literal(ANALYSIS.open))),
    ];
    lark.finish(&either(options.into_iter().flatten()))
}

/// After a call, the turn may also end.
fn inkling_message(
    mut lark: Lark,
    answer: Option<String>,
    call: Option<(String, &[Tool])>,
    may_think: bool,
    has_called: bool,
) -> String {
    let names = |tools: &[Tool]| either(tools.iter().map(|tool| literal(&tool.name)));
    let mut header = |end: &str| lark.terminal(&format!("{} {end}", literal(MODEL_MESSAGE)));
    let options = [
        answer.map(|rule| format!("{} {rule}", header(&literal(TEXT_CONTENT)))),
        call.map(|(call, tools)| header(&format!("{} {call}", names(tools)))),
        may_think.then(|| header(&literal(THINKING_CONTENT.open))),
    ];
    let message = either(options.into_iter().flatten());
    lark.finish(&if has_called { format!("{message}?") } else { message })
}

/// Refuses a strict schema that cannot be enforced. Of another, it names the relaxed keywords.
pub(crate) fn check_answer(answer: &AnswerSchema) -> Result<Vec<&'static str>, String> {
    let Answer { lark, rule } = Answer::new(&answer.schema, &[]);
    let (relaxed, problem) = match test_compile(&lark.finish(&rule)) {
        Ok(()) => {
            (lark.relaxed.clone(), format!("hone has no grammar for {}", lark.relaxed.join(", ")))
        }
        Err(problem) => (vec![WHOLE_SCHEMA], problem),
    };
    if answer.strict && !relaxed.is_empty() {
        return Err(format!("{problem}. Simplify the schema, or do not ask for a strict one"));
    }
    Ok(relaxed)
}

/// The rules for an answer.
pub(super) struct Answer {
    lark: Lark,
    rule: String,
}

impl Answer {
    /// `relaxed` is what [`check_answer`] has found.
    pub fn new(schema: &Value, relaxed: &[String]) -> Self {
        let compiled = CompiledSchema::of_answer(if relaxed == [WHOLE_SCHEMA] {
            &Value::Null
        } else {
            schema
        });
        let mut lark = Lark::default();
        // Unlike a call's arguments, an answer keeps the order, which its author may rely on.
        lark.keeps_order = true;
        compiled.relaxed.iter().for_each(|keyword| lark.relax(keyword));
        let rule = lark.value(compiled.root);
        lark.define_values(&compiled, Dialect::Json);
        Self { lark, rule }
    }
}
