//! One model's tokenizer, template and syntax, which together turn a request into a job.

use std::path::Path;
use std::sync::Arc;

use hone_engine::MAX_BOUNDARIES;
use hone_image::Image;
use hone_weights::Metadata;

use crate::grammar::{GrammarCache, check_answer};
use crate::image_rows::{ImageRows, refuse_damaged};
use crate::infill::InfillTokens;
use crate::model_files::{ModelFiles, read_template};
use crate::reply_rules::ReplyRules;
use crate::syntax::Syntax;
use crate::template::{PromptRenderer, TokenEscaper};
use crate::tokenizer::TokenKind;
use crate::{
    Conversation, Effort, Failure, Input, Job, Message, OpenError, Options, Request,
    RequestDefaults, Sampling, Settings, Template, Tokenizer,
};

const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
/// Files often list only one of the tokens that end a turn.
const TURN_ENDS: [&str; 15] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|eot|>",
    "<|end|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<eos>",
    "<SPECIAL_12>",
    "<|call|>",
    "<|return|>",
    "<|content_model_end_sampling|>",
];
/// For a model without a template, if it has these tokens.
const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant\n\n";
/// For other models without a template, which go on with the user's next line by themselves.
const TRANSCRIPT: &str = "{% for message in messages %}{{ message.role | title }}: \
{{ message.content }}\n\n{% endfor %}Assistant:";
const TRANSCRIPT_STOP: &str = "\n\nUser:";
const NO_INFILL: &str = "a suffix is not supported by this model, which has no fill-in-the-middle \
    tokens: use one that has, such as a Qwen model";

pub struct Chat {
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) syntax: Syntax,
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) grammars: Arc<GrammarCache>,
    renderer: PromptRenderer,
    escaper: TokenEscaper,
    image_rows: Option<ImageRows>,
    infill: Option<InfillTokens>,
    architecture: String,
    vocabulary: usize,
    /// The token that every prompt starts with.
    bos: Option<u32>,
    /// The token that every text ends with. A template writes its own.
    eos: Option<u32>,
    suppressed_tokens: Vec<u32>,
    /// The token that every turn starts with.
    turn_start: Option<u32>,
    /// The token that opens reasoning, if the template drops that once the user speaks again.
    dropped_reasoning_start: Option<u32>,
    is_transcript: bool,
    defaults: RequestDefaults,
    sampling: Sampling,
    effort: Option<Effort>,
}

impl Chat {
    /// Reads a GGUF file's header or a folder's JSON files, and no weights.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, OpenError> {
        let mut files = ModelFiles::read(path)?;
        if let Some(template) = &settings.template {
            (files.template, files.tool_template) = (Some(read_template(template)?), None);
        }
        let path = settings.template.as_deref().unwrap_or(path).into();
        Self::new(files, settings).map_err(|problem| OpenError::Template { path, problem })
    }

    /// For a header that is already in memory.
    pub fn from_gguf(metadata: &Metadata, settings: &Settings) -> Result<Self, String> {
        Self::new(ModelFiles::from_gguf(metadata)?, settings)
    }

    fn new(files: ModelFiles, settings: &Settings) -> Result<Self, String> {
        let tokenizer = Arc::new(files.tokenizer);
        let has_token = |spelling: &str| tokenizer.added_token(spelling).is_some();
        let fallback = if has_token("<|im_start|>") { CHATML } else { TRANSCRIPT };
        let source = files.template.as_deref().unwrap_or(fallback);
        let sources = [source, files.tool_template.as_deref().unwrap_or_default()].concat();
        let syntax = Syntax::detect(&sources, has_token);
        let spell = |token: Option<u32>| tokenizer.decode(token.as_slice());
        let template = Template::new(source)?.with_tool_use(files.tool_template.as_deref())?;
        let image_rows = settings.images.as_ref().and_then(|it| ImageRows::new(it, &tokenizer));
        let layout = image_rows.as_ref().map(|it| it.layout.clone());
        let renderer =
            PromptRenderer::new(template.with_globals(files.named_tokens), syntax, layout)?;
        let escaper = TokenEscaper::new(&tokenizer, |token| {
            let marks_image = || image_rows.as_ref().is_some_and(|it| it.is_marker(token));
            sources.contains(token) || syntax.uses(token) || marks_image()
        });

        let mut stop_tokens = files.stop_tokens;
        stop_tokens.extend(TURN_ENDS.iter().filter_map(|end| tokenizer.added_token(end)));
        stop_tokens.retain(|&token| {
            (token as usize) < files.vocabulary && !syntax.uses(&spell(Some(token)))
        });
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let hello =
            Conversation { messages: vec![Message::User("?".into())], ..Default::default() };
        let (rendered, _) = renderer.render(&hello, &escaper)?;
        let after_user = tokenizer.encode(rendered.rsplit('?').next().unwrap_or_default());
        let opens_turn = |token: &u32| {
            tokenizer.kind(*token) == TokenKind::Control && !stop_tokens.contains(token)
        };
        let dropped_reasoning_start = syntax.reasoning.filter(|_| renderer.drops_old_reasoning());
        Ok(Self {
            dropped_reasoning_start: dropped_reasoning_start
                .and_then(|markers| tokenizer.encode(markers.open).first().copied()),
            turn_start: after_user.into_iter().find(opens_turn),
            grammars: GrammarCache::new(tokenizer.clone(), syntax, stop_tokens.clone()).into(),
            is_transcript: source == TRANSCRIPT,
            tokenizer,
            syntax,
            stop_tokens,
            renderer,
            escaper,
            image_rows,
            infill: files.infill,
            architecture: files.architecture,
            vocabulary: files.vocabulary,
            bos: files.bos.filter(|_| files.adds_bos),
            eos: files.eos.filter(|_| files.adds_eos),
            suppressed_tokens: files.suppressed_tokens,
            defaults: settings.defaults.clone(),
            sampling: settings.sampling.or(files.sampling),
            effort: settings.reasoning_effort,
        })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    pub fn sees_images(&self) -> bool {
        self.image_rows.is_some()
    }

    /// The tokens that end the model's turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// Renders, counts and checks a request for a model that is served with this `window`.
    pub fn prepare(&self, request: Request, window: usize) -> Result<Job, Failure> {
        let is_marker = |it: &str| self.tokenizer.added_token(it).is_some() && self.syntax.uses(it);
        let Request { input, mut options } = self.defaults.apply(request, is_marker);
        let too_long = options.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES);
        if options.stop.len() > MAX_STOP_STRINGS || too_long {
            return Err(Failure::Invalid(format!(
                "there may be {MAX_STOP_STRINGS} stop strings of {MAX_STOP_BYTES} bytes at most"
            )));
        }
        let is_infill = matches!(input, Input::Infill(_));
        let may_add_bos = !is_infill && !matches!(input, Input::Tokens(_));
        let (mut images, mut turns) = (Vec::new(), Vec::new());
        let (mut prompt, rules) = match input {
            Input::Tokens(tokens) => (tokens, None),
            Input::Text(text) => {
                (self.tokenizer.encode(&text).into_iter().chain(self.eos).collect(), None)
            }
            Input::Conversation(conversation) => {
                options.stop.extend(self.is_transcript.then(|| TRANSCRIPT_STOP.into()));
                let (prompt, rules);
                (prompt, images, rules) = self.render(conversation)?;
                (self.escaper.encode(&self.tokenizer, &prompt), Some(rules))
            }
            Input::Infill(infill) => {
                let tokens = self.infill.ok_or_else(|| Failure::Invalid(NO_INFILL.into()))?;
                let prompt;
                (prompt, turns) = tokens.prompt(&infill, &self.tokenizer, self.bos);
                (prompt, None)
            }
        };
        let bos = self.bos.filter(|bos| may_add_bos && prompt.first() != Some(bos));
        prompt.splice(..0, bos);
        let images = match &self.image_rows {
            Some(rows) if !images.is_empty() => rows.place(&mut prompt, images, &self.tokenizer)?,
            _ => Vec::new(),
        };
        turns.extend((0..prompt.len()).filter(|&at| Some(prompt[at]) == self.turn_start));
        let reasons =
            rules.as_ref().is_some_and(|rules| rules.may_think || !rules.reply_prefix.is_empty());
        let defaults = self.sampling.or(Sampling::of_family(&self.architecture, reasons));
        let (sampler, echo_from) = (options.sampling.resolve(defaults), bos.iter().len());
        let job = Job { prompt, images, turns, sampler, options, echo_from, is_infill, rules };
        self.engine_request(&job).check(self.vocabulary, window)?;
        refuse_damaged(&job.images)?;
        Ok(job)
    }

    /// The escaped prompt, its images, and what its reply may hold.
    fn render(
        &self,
        mut conversation: Conversation,
    ) -> Result<(String, Vec<Image>, ReplyRules), Failure> {
        let invalid = |problem: &str| Failure::Invalid(problem.into());
        if conversation.messages.is_empty() {
            return Err(invalid("the conversation has no messages"));
        }
        let mut relaxed = Vec::new();
        if let Some(answer) = &conversation.answer {
            relaxed = check_answer(answer).map_err(|problem| {
                invalid(&format!("the answer's schema cannot be enforced: {problem}"))
            })?;
            if !relaxed.is_empty() {
                eprintln!("note: answer schema: not enforced: {}", relaxed.join(", "));
            }
        }
        let mut prefill = String::new();
        if conversation.continues {
            match conversation.messages.pop() {
                Some(Message::Assistant { text, calls, .. }) if calls.is_empty() => prefill = text,
                _ => return Err(invalid("only an assistant's text can be continued")),
            }
        }
        // The answer has begun, so the time for reasoning is past.
        let continued = (!prefill.is_empty()).then_some(Effort::None);
        conversation.effort = continued.or(conversation.effort_or(self.effort));
        let (mut prompt, images) =
            self.renderer.render(&conversation, &self.escaper).map_err(|problem| {
                invalid(&format!("the model's chat template refuses this conversation: {problem}"))
            })?;

        let mut rules = ReplyRules::of_tool_choice(&conversation)?;
        rules.single_call |= conversation.single_call || self.syntax.calls.has_one_call_a_turn();
        // A model that was never trained to call does not know when to stop, once it is made to.
        rules.single_call |= self.syntax.generic && rules.must_call;
        if !prefill.is_empty() && conversation.answer.is_some() {
            return Err(invalid("an answer that must fit a schema cannot be continued"));
        }
        rules.answer = conversation.answer;
        rules.relaxed = relaxed.into_iter().map(String::from).collect();
        let is_off = conversation.effort == Some(Effort::None);
        if let Some(markers) = self.syntax.reasoning {
            let is_open = prompt.trim_end().ends_with(markers.open);
            // Inkling's marker ends every message, the user's too.
            let is_closed = prompt.trim_end().ends_with(markers.close) && !self.syntax.is_inkling();
            match (is_open, is_off) {
                (true, true) => prompt.push_str(markers.close),
                (true, false) => rules.reply_prefix = markers.open.into(),
                (false, _) => rules.may_think = !is_closed && !is_off,
            }
            let by_effort =
                conversation.effort.filter(|_| is_off || !self.renderer.supports_effort());
            let budget = conversation.reasoning_budget.or(by_effort.and_then(Effort::budget));
            rules.reasoning_budget = budget.filter(|_| !(is_closed || (is_open && is_off)));
        }
        prompt.extend(self.syntax.answer_header().filter(|_| !prefill.is_empty()));
        let marker = self.syntax.calls.marker;
        match prefill.strip_suffix(marker).filter(|_| !rules.tools.is_empty()) {
            Some(before) => {
                prompt += &(self.escaper.escape(before) + marker);
                rules.reply_prefix = marker.into();
            }
            None => prompt += &self.escaper.escape(&prefill),
        }
        Ok((prompt, images, rules))
    }

    pub(crate) fn engine_request(&self, job: &Job) -> hone_engine::Request {
        let Options { max_tokens, ignore_eos, logprobs, echo, .. } = job.options;
        let infill_ends = self.infill.filter(|_| job.is_infill).into_iter().flat_map(|it| it.all());
        hone_engine::Request {
            prompt: job.prompt.clone(),
            max_tokens,
            sampler: job.sampler,
            logit_bias: job.options.logit_bias.clone(),
            suppressed_tokens: self.suppressed_tokens.clone(),
            stop_tokens: self.stop_tokens.iter().copied().chain(infill_ends).collect(),
            ignore_eos,
            logprobs,
            prompt_logprobs: echo && logprobs.is_some(),
            boundaries: self.boundaries(job),
            ..Default::default()
        }
    }

    /// Where later prompts are likeliest to part from this one.
    fn boundaries(&self, Job { prompt, turns, .. }: &Job) -> Vec<usize> {
        // The second turn starts where the tools and the system text end.
        let mut boundaries: Vec<usize> = turns.iter().skip(1).copied().collect();
        if boundaries.len() > MAX_BOUNDARIES {
            boundaries.drain(1..=boundaries.len() - MAX_BOUNDARIES);
            // The user's next message will rewrite every turn from the first that shows reasoning.
            let opens = |at: &usize| Some(prompt[*at]) == self.dropped_reasoning_start;
            let reasoning = (boundaries[0]..boundaries[1]).find(opens);
            if let Some(at) = reasoning {
                boundaries[1] = turns[turns.partition_point(|&start| start <= at) - 1];
            }
        }
        boundaries
    }

    /// What a generated token adds to a reply. Of the control tokens, only markers do.
    pub(crate) fn reply_bytes(&self, token: u32) -> &[u8] {
        if self.syntax.hides(&self.tokenizer, token) { &[] } else { self.tokenizer.piece(token) }
    }
}
