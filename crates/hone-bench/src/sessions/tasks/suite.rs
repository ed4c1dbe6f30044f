//! The coding tasks, and whether a repository's files solve one.

use std::sync::LazyLock;

use serde::Deserialize;

use super::repository::Files;

pub static SUITE: LazyLock<Suite> =
    LazyLock::new(|| toml::from_str(include_str!("tasks.toml")).expect("a test reads this file"));

#[derive(Deserialize)]
pub struct Suite {
    files: Files,
    pub tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub name: String,
    pub prompt: String,
    #[serde(default)]
    planted: bool,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    path: String,
    from: Option<String>,
    to: Vec<String>,
}

impl Task {
    pub fn start(&self) -> Files {
        let mut files = SUITE.files.clone();
        for Edit { path, from, to } in self.edits.iter().filter(|_| self.planted) {
            files.insert(path.clone(), files[path].replace(&to[0], from.as_deref().unwrap_or("")));
        }
        files
    }

    /// The start, with each choice of the edits' results.
    pub fn solutions(&self) -> Vec<Files> {
        self.edits.iter().fold(vec![self.start()], |partial, edit| {
            partial.iter().flat_map(|files| edit.to.iter().map(|to| edit.made(files, to))).collect()
        })
    }

    pub fn is_solved_by(&self, files: &Files) -> bool {
        self.solutions().iter().any(|solution| normalised(solution) == normalised(files))
    }
}

impl Edit {
    fn made(&self, files: &Files, to: &str) -> Files {
        let mut files = files.clone();
        let text = files.entry(self.path.clone()).or_default();
        *text = match &self.from {
            Some(from) => text.replace(from, to),
            None => format!("{text}{to}\n"),
        };
        files
    }
}

/// Without blank lines, the kind of quotes, and spaces that neither indent nor part two words.
fn normalised(files: &Files) -> Vec<(&str, Vec<String>)> {
    let line = |line: &str| {
        let mut kept = line[..line.len() - line.trim_start().len()].to_owned();
        for word in line.split_whitespace() {
            if kept.ends_with(char::is_alphanumeric) && word.starts_with(char::is_alphanumeric) {
                kept.push(' ');
            }
            kept += &word.replace('\'', "\"");
        }
        kept
    };
    let lines = |text: &str| text.lines().filter(|it| !it.trim().is_empty()).map(line).collect();
    files.iter().map(|(path, text)| (path.as_str(), lines(text))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_needs_each_of_its_edits_and_no_other() {
        assert!(SUITE.tasks.len() >= 20);
        for task in &SUITE.tasks {
            let solution = task.solutions().remove(0);
            assert!(task.is_solved_by(&solution), "{}", task.name);
            assert_eq!(task.planted, solution == SUITE.files, "{}", task.name);
            for skipped in 0..task.edits.len() {
                let others = task.edits.iter().enumerate().filter(|(at, _)| *at != skipped);
                let partial =
                    others.fold(task.start(), |files, (_, it)| it.made(&files, &it.to[0]));
                assert!(!task.is_solved_by(&partial), "{}", task.name);
            }
            let mut damaged = solution;
            damaged.insert("tests/test_users.py".into(), String::new());
            assert!(!task.is_solved_by(&damaged), "{}", task.name);
        }
    }

    #[test]
    fn layout_is_free_but_indentation_is_not() {
        let same = |a: &str, b: &str| {
            let [a, b] = [a, b].map(|text| Files::from([("a.py".into(), text.into())]));
            normalised(&a) == normalised(&b)
        };
        assert!(same("if a:\n    b = 'c'\n", "if a :\r\n\r\n    b=\"c\""));
        assert!(!same("if a:\n    b\n", "if a:\nb\n"));
        assert!(!same("return a", "returna"));
    }
}
