//! The manual, built in, so that a reference to it leads somewhere from a pod with no way out.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::View;
use super::parts::text;

macro_rules! pages {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../docs/", $name, ".md")))),*] };
}

const PAGES: [(&str, &str); 9] = pages![
    "getting-started",
    "alerts",
    "incidents",
    "recovery",
    "deployment",
    "kubernetes",
    "security",
    "reference",
    "performance"
];

pub fn view(name: &str) -> Result<View, String> {
    let (_, markdown) =
        PAGES.iter().find(|(own, _)| *own == name).ok_or_else(|| format!("The docs have no page {name}."))?;
    let body = html! {
        nav.crumbs aria-label="Docs" {
            a href="./" { "Overview" }
            @for (other, _) in PAGES { @if other == name { span { (other) } } @else { a href={ "?doc=" (other) } { (other) } } }
        }
        article.panel.doc { (render(name, markdown)) }
    };
    Ok(View { title: format!("docs/{name}.md"), body })
}

/// Words, in which each reference such as `docs/incidents.md#offset_lost` is a link.
pub fn linked(words: &str) -> Markup {
    let words = text(words);
    html! {
        @for word in words.split_inclusive(' ') {
            @let reference = word.trim_end_matches(['.', ',', ';', ' ']);
            @match reference.strip_prefix("docs/").and_then(href) {
                Some(href) => { a href=(href) { (reference) } (word[reference.len()..]) },
                None => (word),
            }
        }
    }
}

/// For `deployment.md#polling`, if that page is built in.
fn href(reference: &str) -> Option<String> {
    let (name, anchor) = reference.split_once(".md")?;
    let is_anchor = anchor.is_empty() || anchor.starts_with('#');
    (is_anchor && PAGES.iter().any(|(own, _)| *own == name)).then(|| format!("?doc={name}{anchor}"))
}

fn render(name: &str, markdown: &str) -> Markup {
    let mut events = Vec::from_iter(Parser::new_ext(markdown, Options::ENABLE_TABLES));
    let (nothing, mut is_linked) = (|| Event::Text("".into()), false);
    for index in 0..events.len() {
        let (event, later) = events[index..].split_at_mut(1);
        match &mut event[0] {
            Event::Start(Tag::Heading { id, .. }) => *id = Some(anchor(later).into()),
            // A link to the sources would lead nowhere, so only its words stay.
            Event::Start(Tag::Link { dest_url, .. }) => {
                let target =
                    if dest_url.starts_with('#') { href(&format!("{name}.md{dest_url}")) } else { href(dest_url) };
                is_linked = target.is_some();
                match target {
                    Some(target) => *dest_url = target.into(),
                    None => event[0] = nothing(),
                }
            }
            Event::End(TagEnd::Link) if is_linked => {}
            Event::End(TagEnd::Link | TagEnd::Image) | Event::Start(Tag::Image { .. }) => event[0] = nothing(),
            Event::Html(raw) | Event::InlineHtml(raw) => event[0] = Event::Text(raw.clone()),
            _ => {}
        }
    }
    let mut page = String::new();
    pulldown_cmark::html::push_html(&mut page, events.into_iter());
    PreEscaped(page)
}

/// As GitHub makes it of a heading, since the docs are also read there.
fn anchor(heading: &[Event]) -> String {
    let parts = heading.iter().take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    let words =
        parts.filter_map(|event| if let Event::Text(words) | Event::Code(words) = event { Some(words) } else { None });
    let letters = words.flat_map(|words| words.chars()).filter(|c| c.is_alphanumeric() || " _-".contains(*c));
    letters.map(|c| if c == ' ' { '-' } else { c.to_ascii_lowercase() }).collect()
}

#[cfg(test)]
mod tests;
