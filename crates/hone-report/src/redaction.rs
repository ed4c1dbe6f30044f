//! Drivers and compilers may quote a path or a name, which a report must not hold.

use std::cmp::Reverse;

use serde_json::Value;

/// Each private text in lower case, with what stands in its place. The longest come first.
pub struct Redaction(Vec<(String, &'static str)>);

impl Redaction {
    pub fn for_this_machine() -> Self {
        let home = std::env::home_dir();
        let folder_name =
            home.as_ref().and_then(|it| Some(it.file_name()?.to_string_lossy().into()));
        let folders = [Some(hone_store::home()), home, std::env::current_dir().ok()];
        let folders = folders.into_iter().flatten().filter(|it| it.parent().is_some());
        let folders = folders.map(|it| (it.to_string_lossy().into(), "<folder>"));
        let users = ["USER", "USERNAME", "LOGNAME"].map(hone_store::variable);
        let users = users.into_iter().chain([folder_name]).flatten().map(|it| (it, "<user>"));
        let host = sysinfo::System::host_name();
        let short = host.as_ref().and_then(|it| Some(it.split_once('.')?.0.into()));
        let hosts = [host, short].into_iter().flatten().map(|it| (it, "<host>"));
        Self::of(folders.chain(users).chain(hosts))
    }

    fn of(private: impl Iterator<Item = (String, &'static str)>) -> Self {
        let private = private.filter(|(text, _)| !text.is_empty());
        let mut private =
            Vec::from_iter(private.map(|(text, mark)| (text.to_ascii_lowercase(), mark)));
        private.sort_by_key(|(text, _)| Reverse(text.len()));
        Self(private)
    }

    /// In every text, at any depth.
    pub fn apply(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redacted(text),
            Value::Array(values) => values.iter_mut().for_each(|it| self.apply(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.apply(it)),
            _ => {}
        }
    }

    /// Only whole words, or a user called `al` would be taken out of `Metal`.
    fn redacted(&self, text: &str) -> String {
        let (lower, mut result, mut at) = (text.to_ascii_lowercase(), String::new(), 0);
        while let Some(next) = text[at..].chars().next() {
            let is_here = |(private, _): &&(String, _)| {
                let splits_a_word = |at: usize| {
                    lower[..at].ends_with(char::is_alphanumeric)
                        && lower[at..].starts_with(char::is_alphanumeric)
                };
                lower[at..].starts_with(private)
                    && !splits_a_word(at)
                    && !splits_a_word(at + private.len())
            };
            match self.0.iter().find(is_here) {
                Some((private, mark)) => (result, at) = (result + mark, at + private.len()),
                None => {
                    result.push(next);
                    at += next.len_utf8();
                }
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_in_any_case_and_other_words_stay() {
        let private = [("al", "<user>"), (r"C:\Users\Al", "<folder>"), ("", "<host>")];
        let redaction = Redaction::of(private.into_iter().map(|(text, mark)| (text.into(), mark)));
        assert_eq!(
            redaction.redacted(r"Metal für AL: c:\users\al\x, al_1, also"),
            r"Metal für <user>: <folder>\x, <user>_1, also"
        );
    }
}
