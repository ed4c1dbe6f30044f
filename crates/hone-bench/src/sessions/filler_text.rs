//! Prose and code of a wanted number of tokens, without a tokenizer: the servers count samples.

use fastrand::Rng;

const SAMPLE_CHARACTERS: usize = 1500;
const NOUNS: &str = "harbour letter garden engine winter captain market window river lantern \
    station orchard bridge kitchen village journal ladder meadow compass tower";
const ADJECTIVES: &str = "old quiet narrow bright heavy distant careful empty sudden patient";
const VERBS: &str =
    "found watched carried opened followed repaired remembered crossed counted left";
const LINKS: &str = "because while before although after until";

#[derive(Clone, Copy)]
pub enum Kind {
    Prose,
    Code,
}

pub struct Filler {
    own_prose: Option<String>,
    /// By [`Kind`], on the server that needs the most.
    tokens_per_character: [f64; 2],
}

impl Filler {
    pub fn new(own_prose: Option<String>) -> Self {
        Self { own_prose, tokens_per_character: [0.0; 2] }
    }

    pub fn sample(&self, kind: Kind) -> String {
        self.characters(kind, 0, SAMPLE_CHARACTERS)
    }

    /// Notes that a server made this many tokens of the sample.
    pub fn calibrate(&mut self, kind: Kind, tokens: usize) {
        // No tokenizer does better than a token for ten characters.
        let density = (tokens as f64 / SAMPLE_CHARACTERS as f64).max(0.1);
        let known = &mut self.tokens_per_character[kind as usize];
        *known = known.max(density);
    }

    /// Equal arguments give equal text.
    pub fn text(&self, kind: Kind, seed: u64, tokens: usize) -> String {
        self.characters(
            kind,
            seed,
            (tokens as f64 / self.tokens_per_character[kind as usize]) as usize,
        )
    }

    fn characters(&self, kind: Kind, seed: u64, count: usize) -> String {
        let random = &mut Rng::with_seed(seed);
        let piece = match (kind, &self.own_prose) {
            (Kind::Prose, Some(prose)) => return prose.chars().cycle().take(count).collect(),
            (Kind::Prose, None) => paragraph,
            (Kind::Code, _) => function,
        };
        let mut text = String::new();
        while text.len() < count {
            text += &piece(random);
        }
        text.truncate(count);
        text
    }
}

fn word(list: &'static str, random: &mut Rng) -> &'static str {
    random.choice(Vec::from_iter(list.split(' '))).unwrap_or_default()
}

fn paragraph(random: &mut Rng) -> String {
    let sentence = |_| {
        let lists = [ADJECTIVES, NOUNS, VERBS, NOUNS, LINKS, NOUNS, VERBS, ADJECTIVES, NOUNS];
        let [a, b, c, d, e, f, g, h, i] = lists.map(|list| word(list, random));
        format!("The {a} {b} {c} the {d}, {e} the {f} {g} the {h} {i}.")
    };
    Vec::from_iter((0..5).map(sentence)).join(" ") + "\n\n"
}

fn function(random: &mut Rng) -> String {
    let [verb, item, field, state] = [VERBS, NOUNS, NOUNS, ADJECTIVES].map(|it| word(it, random));
    let limit = random.u32(10..100);
    format!(
        "def {verb}_{item}(items, limit={limit}):\n    total = 0\n    for {item} in items:\n        \
         if {item}.is_{state}():\n            total += {item}.{field}\n    return min(total, limit)\n\n"
    )
}
