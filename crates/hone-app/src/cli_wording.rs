//! hone's messages name commands and flags, also when they come from a model's process or the API.
//! In the app, the page, button or field that does the same stands in their place.

use crate::settings_fields::{GROUPS, Kind};

const COMMANDS: [(&str, &str); 10] = [
    ("connect", "Update"),
    ("disconnect", "Disconnect"),
    ("doctor", "the Connections page"),
    ("hardware", "the Discover page"),
    ("list", "the Models page"),
    ("pull", "Add"),
    ("recommend", "the Discover page"),
    ("rm", "Remove"),
    ("stop", "Unload"),
    ("tune MODEL", "the Discover page"),
];

pub fn in_app(message: &str) -> String {
    let mut text = String::new();
    for (index, part) in message.split('`').enumerate() {
        if index % 2 == 0 {
            text += &name_fields(&part.replace("run the command again", "try again"));
        } else if let Some(control) = control(part) {
            if let Some(before) = text.strip_suffix("run ") {
                text = format!("{before}use ");
            }
            text += &control;
        } else {
            text += &format!("`{part}`");
        }
    }
    text
}

fn control(code: &str) -> Option<String> {
    // No button connects an agent to another machine.
    let command = code.strip_prefix("hone ").filter(|it| !it.contains("--url"))?;
    COMMANDS.into_iter().find_map(|(name, control)| {
        Some(match command.strip_prefix(name)? {
            "" => control.into(),
            model if name == "pull" => format!("{control} with `{}`", model.trim()),
            _ => control.into(),
        })
    })
}

/// `use --device cpu` becomes `use cpu as Device in Settings`.
fn name_fields(text: &str) -> String {
    let (mut words, mut named) = (text.split(' ').peekable(), Vec::new());
    while let Some(word) = words.next() {
        let (flag, punctuation) = split_punctuation(word);
        let switched_off = flag.strip_prefix("--no-");
        let key = switched_off.or(flag.strip_prefix("--")).map(|name| name.replace('-', "_"));
        let mut fields = GROUPS.iter().flat_map(|group| group.fields);
        let Some(field) = fields.find(|field| Some(field.key) == key.as_deref()) else {
            named.push(word.to_owned());
            continue;
        };
        let choices = if let Kind::Choice(choices) = field.kind { choices } else { &[] };
        let value = words.next_if(|next| choices.contains(&split_punctuation(next).0));
        named.push(match value.map(split_punctuation) {
            _ if switched_off.is_some() => {
                format!("turning off {} in Settings{punctuation}", field.label)
            }
            Some((value, punctuation)) => {
                format!("{value} as {} in Settings{punctuation}", field.label)
            }
            None => format!("{} in Settings{punctuation}", field.label),
        });
    }
    named.join(" ")
}

fn split_punctuation(word: &str) -> (&str, &str) {
    word.split_at(word.trim_end_matches([',', ';', '.', ')']).len())
}

#[cfg(test)]
mod tests {
    use super::in_app;

    #[test]
    fn commands_and_flags_become_buttons_and_fields() {
        let cases = [
            ("run the command again to resume", "try again to resume"),
            (
                "run `hone connect pi --model a`, or `hone disconnect pi`",
                "use Update, or Disconnect",
            ),
            ("`hone pull a:b` fetches it", "Add with `a:b` fetches it"),
            ("`hone hardware` lists them", "the Discover page lists them"),
            ("a failed (use --device cpu)", "a failed (use cpu as Device in Settings)"),
            ("--no-tune runs it", "turning off Tune kernels in Settings runs it"),
            ("add cpu to --device", "add cpu to Device in Settings"),
            ("raise --memory; or not", "raise Memory budget in Settings; or not"),
        ];
        for (message, expected) in cases {
            assert_eq!(in_app(message), expected);
        }
    }

    #[test]
    fn what_no_button_does_stays_a_command() {
        for message in ["run `hone connect pi --url http://a`", "run `hone serve`", "a--memory `b`"]
        {
            assert_eq!(in_app(message), message);
        }
    }
}
