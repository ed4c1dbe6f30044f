//! A model's Markdown as HTML that can do nothing: its own HTML stays text, and nothing is fetched.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::widgets::copy_button;

const SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub fn render(text: &str) -> Markup {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, Parser::new_ext(text, options).map(defuse));
    PreEscaped(html)
}

fn defuse(event: Event) -> Event {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock) => {
            Event::Html(r#"<div class="block"><pre tabindex="0">"#.into())
        }
        Event::End(TagEnd::CodeBlock | TagEnd::HtmlBlock) => {
            Event::Html(format!("</pre>{}</div>", copy_button("the code").0).into())
        }
        // Alignment would be an inline style, which the page's policy refuses.
        Event::Start(Tag::Table(_)) => Event::Start(Tag::Table(Vec::new())),
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            let href = SCHEMES.iter().any(|it| dest_url.starts_with(it)).then_some(&*dest_url);
            let link = html! { a href=[href] target="_blank" rel="noreferrer" {} };
            Event::InlineHtml(link.0.trim_end_matches("</a>").to_owned().into())
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        event => event,
    }
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn markup_is_drawn_and_html_is_not() {
        let cases = [
            ("**a** <b>c</b>", "<p><strong>a</strong> &lt;b&gt;c&lt;/b&gt;</p>"),
            ("[a](javascript:b)", r#"<p><a target="_blank" rel="noreferrer">a</a></p>"#),
            (
                "![a](https://b.example/\"c)",
                r#"<p><a href="https://b.example/&quot;c" target="_blank" rel="noreferrer">a</a></p>"#,
            ),
        ];
        for (text, html) in cases {
            assert_eq!(render(text).0.trim(), html);
        }
        assert!(
            render("<script>\na\n</script>")
                .0
                .contains(">&lt;script&gt;\na\n&lt;/script&gt;</pre>")
        );
    }

    #[test]
    fn no_text_makes_a_tag_or_an_attribute_of_its_own() {
        let parts =
            "<x |</x>|<x>|\n|\n\n|```|`|[|](|)|![|\"|<|>| on=|&lt;|*|- |> |http://|\\||-:|    ";
        let (parts, mut random) = (Vec::from_iter(parts.split('|')), fastrand::Rng::with_seed(1));
        for _ in 0..3000 {
            let text: String = (0..14).map(|_| parts[random.usize(..parts.len())]).collect();
            let html = render(&text).0;
            for tag in html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap()) {
                let unquoted: String = tag.split('"').step_by(2).collect();
                let is_own = unquoted.trim_start_matches('/').starts_with('x');
                assert!(!is_own && !unquoted.contains("on="), "{text:?} gave {html:?}");
            }
        }
    }
}
