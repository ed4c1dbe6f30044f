//! Facts to hide in a text, and questions about them, after the tasks of the RULER benchmark.

use fastrand::Rng;

/// Each is the only fact of its kind.
const THINGS: [&str; 8] = [
    "passcode of the vault",
    "serial number of the telescope",
    "population of the island",
    "price of the painting",
    "telephone number of the dentist",
    "winning ticket of the lottery",
    "mileage of the truck",
    "postal code of the lighthouse",
];
/// Each colour and each animal is in four keys, so half a key is not enough.
const COLOURS: [&str; 4] = ["amber", "violet", "silver", "crimson"];
const ANIMALS: [&str; 4] = ["otter", "falcon", "badger", "lizard"];
const CHAINS: usize = 8;
const CHAIN_VARIABLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Single,
    MultiKey,
    VariableTracking,
}

pub struct Question {
    pub task: Task,
    pub text: String,
    /// The start of the reply, which the model goes on from.
    pub lead: String,
    /// The reply is scored by the share of these that it holds.
    pub answers: Vec<String>,
}

pub struct Needles {
    /// In the order in which they are hidden.
    pub facts: Vec<String>,
    pub questions: Vec<Question>,
}

impl Needles {
    pub fn new(random: &mut Rng) -> Self {
        let (mut threads, mut questions) = (Vec::new(), Vec::new());
        let keys = COLOURS.iter().flat_map(|colour| ANIMALS.map(|it| format!("{colour} {it}")));
        let keyed = keys.map(|key| (Task::MultiKey, format!("magic number for {key}")));
        for (task, thing) in THINGS.map(|it| (Task::Single, it.into())).into_iter().chain(keyed) {
            let (lead, value) = (format!("The {thing} is"), random.u32(100_000..1_000_000));
            threads.push(vec![format!("{lead} {value}.")]);
            let text = format!("What is the {thing}?");
            questions.push(Question { task, text, lead, answers: vec![value.to_string()] });
        }
        for _ in 0..CHAINS {
            let value = random.u32(10_000..100_000).to_string();
            let name = |_| String::from_iter((0..4).map(|_| random.uppercase()));
            let names = Vec::from_iter((0..CHAIN_VARIABLES).map(name));
            let sources = [&value].into_iter().chain(&names);
            threads
                .push(names.iter().zip(sources).map(|(a, b)| format!("VAR {a} = {b}")).collect());
            questions.push(Question {
                task: Task::VariableTracking,
                text: format!("Follow the assignments. Which variables have the value {value}?"),
                lead: format!("{CHAIN_VARIABLES} variables have the value {value}. They are:"),
                answers: names,
            });
        }
        Self { facts: interleaved(threads, random), questions }
    }
}

impl Question {
    pub fn score(&self, reply: &str) -> f64 {
        let found = self.answers.iter().filter(|answer| reply.contains(*answer)).count();
        found as f64 / self.answers.len() as f64
    }
}

/// Shuffled, but with each thread in its own order.
fn interleaved(threads: Vec<Vec<String>>, random: &mut Rng) -> Vec<String> {
    let turns = threads.iter().enumerate().flat_map(|(index, thread)| vec![index; thread.len()]);
    let mut turns = Vec::from_iter(turns);
    random.shuffle(&mut turns);
    let mut threads = Vec::from_iter(threads.into_iter().map(Vec::into_iter));
    turns.into_iter().filter_map(|index| threads[index].next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers from the facts alone, in one pass.
    fn read(facts: &[String], question: &Question) -> String {
        if let Some(rest) = facts.iter().find_map(|it| it.strip_prefix(&question.lead)) {
            return rest.into();
        }
        let mut known = vec![question.text.rsplit(' ').next().unwrap().trim_end_matches('?')];
        for (name, source) in
            facts.iter().filter_map(|it| it.strip_prefix("VAR ")?.split_once(" = "))
        {
            known.extend(known.contains(&source).then_some(name));
        }
        known[1..].join(", ")
    }

    #[test]
    fn the_facts_answer_every_question_and_no_other_answer_scores() {
        for seed in 0..20 {
            let Needles { facts, questions } = Needles::new(&mut Rng::with_seed(seed));
            assert_eq!(questions.len(), 32);
            for (question, other) in questions.iter().zip(questions.iter().cycle().skip(1)) {
                assert_eq!(question.score(&read(&facts, question)), 1.0, "{}", question.text);
                assert_eq!(question.score(&read(&facts, other)), 0.0);
                assert_eq!(question.score(&format!("{} {}", question.text, question.lead)), 0.0);
            }
        }
    }
}
