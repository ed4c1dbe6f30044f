//! Completion in the middle: the prompt that asks for the code between a prefix and a suffix.

use serde::{Deserialize, Serialize};

use crate::Tokenizer;
use crate::tokenizer::TokenKind;

/// Each token's names in GGUF, and its spellings for a file that names none.
const TOKENS: [(&[&str], &[&str]); 6] = [
    (
        &["fim_pre", "prefix"],
        &["<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"],
    ),
    (
        &["fim_suf", "suffix"],
        &["<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"],
    ),
    (
        &["fim_mid", "middle"],
        &["<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>"],
    ),
    (&["fim_pad"], &["<|fim_pad|>", "<fim_pad>", "<fim-pad>"]),
    (&["fim_rep"], &["<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>"]),
    (&["fim_sep"], &["<|file_sep|>"]),
];
/// `/infill` names neither the repository nor the file at the cursor. These are llama.cpp's names.
const REPOSITORY_NAME: &str = "myproject\n";
const FILE_NAME: &str = "filename\n";
/// Between files, for a model that has no token for that.
const SNIPPET: &str = "\n\n--- snippet ---\n\n";

/// All of it is text, also where it spells a control token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Infill {
    pub prefix: String,
    /// The end of the prefix, tokenized by itself.
    pub typed: String,
    pub suffix: String,
    /// With these, even with none, the prompt has the form of a whole repository.
    pub other_files: Option<Vec<SourceFile>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy)]
pub(crate) struct InfillTokens {
    prefix: u32,
    suffix: u32,
    middle: u32,
    padding: Option<u32>,
    repository: Option<u32>,
    file: Option<u32>,
}

impl InfillTokens {
    /// `named` gives the token that the model's files name so. `None` if one of the three that
    /// every prompt needs is lacking.
    pub fn find(tokenizer: &Tokenizer, named: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        let [prefix, suffix, middle, padding, repository, file] =
            TOKENS.map(|(keys, spellings)| {
                let spelled = || spellings.iter().find_map(|it| tokenizer.added_token(it));
                keys.iter().find_map(|key| named(key)).or_else(spelled)
            });
        Some(Self { prefix: prefix?, suffix: suffix?, middle: middle?, padding, repository, file })
    }

    /// None of them belongs in code, so each ends a completion.
    pub fn all(self) -> impl Iterator<Item = u32> {
        let optional = [self.padding, self.repository, self.file].into_iter().flatten();
        [self.prefix, self.suffix, self.middle].into_iter().chain(optional)
    }

    /// The prompt, and where its parts start: the other files, the prefix, and the cursor's line.
    /// The next keystroke changes nothing before the last of those.
    pub fn prompt(
        self,
        infill: &Infill,
        tokenizer: &Tokenizer,
        bos: Option<u32>,
    ) -> (Vec<u32>, Vec<usize>) {
        let is_text = |token| {
            tokenizer.kind(token) != TokenKind::Control && self.all().all(|own| own != token)
        };
        let encode = |text: &str| tokenizer.encode_where(text, |token, _| is_text(token));
        let heading = |token: Option<u32>, name: &str| Some([vec![token?], encode(name)].concat());
        let mut prompt = Vec::new();
        if let Some(files) = &infill.other_files {
            prompt.extend(heading(self.repository, REPOSITORY_NAME).unwrap_or_default());
            for SourceFile { name, text } in files {
                prompt.extend(
                    heading(self.file, &format!("{name}\n")).unwrap_or_else(|| encode(SNIPPET)),
                );
                prompt.extend(encode(text));
            }
            prompt.extend(heading(self.file, FILE_NAME).unwrap_or_default());
        }
        let own_file = prompt.len();
        prompt.extend(bos.into_iter().chain([self.prefix]).chain(encode(&infill.prefix)));
        // What is typed may merge with the token that holds the line break.
        let breaks_line = |&at: &usize| tokenizer.piece(prompt[at]).contains(&b'\n');
        let line = (own_file..prompt.len()).rfind(breaks_line).unwrap_or(own_file);
        prompt.extend(encode(&infill.typed).into_iter().chain([self.suffix]));
        prompt.extend(encode(&infill.suffix).into_iter().chain([self.middle]));
        let mut starts = vec![0, own_file, line];
        starts.dedup();
        (prompt, starts)
    }
}
