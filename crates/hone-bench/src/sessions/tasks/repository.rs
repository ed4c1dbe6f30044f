//! A repository in memory, and the tools that a model works on it with. Nothing is executed.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::sessions::messages::tool_definition;

/// Texts by their path.
pub type Files = BTreeMap<String, String>;

struct Tool {
    name: &'static str,
    description: &'static str,
    parameters: &'static [&'static str],
    run: fn(&mut Files, &[&str]) -> Result<String, String>,
}

const TOOLS: [Tool; 5] = [
    Tool {
        name: "list_files",
        description: "List the paths of all files.",
        parameters: &[],
        run: |files, _| Ok(Vec::from_iter(files.keys().map(String::as_str)).join("\n")),
    },
    Tool {
        name: "search",
        description: "Find the lines of all files that contain this exact text.",
        parameters: &["text"],
        run: |files, given| Ok(search(files, given[0])),
    },
    Tool {
        name: "read_file",
        description: "Return the contents of a file.",
        parameters: &["path"],
        run: |files, given| find(files, given[0]).cloned(),
    },
    Tool {
        name: "write_file",
        description: "Create a file, or replace all of its contents.",
        parameters: &["path", "content"],
        run: |files, given| {
            files.insert(relative(given[0]).into(), given[1].into());
            Ok(format!("Wrote {}.", given[0]))
        },
    },
    Tool {
        name: "edit_file",
        description: "Replace old_text, which must occur exactly once in the file, with new_text.",
        parameters: &["path", "old_text", "new_text"],
        run: |files, given| edit(files, given[0], given[1], given[2]),
    },
];

/// In the form of OpenAI's `tools`.
pub fn definitions() -> Value {
    TOOLS.iter().map(|it| tool_definition(it.name, it.description, it.parameters)).collect()
}

/// What the tool says, which may be that it failed. An error means that the call fits no definition.
pub fn call(files: &mut Files, name: &str, arguments: &str) -> Result<String, String> {
    let tool = TOOLS.iter().find(|it| it.name == name);
    let tool = tool.ok_or_else(|| format!("Error: there is no tool named {name:?}."))?;
    let arguments = serde_json::from_str::<Value>(arguments).ok().filter(Value::is_object);
    let arguments = arguments.ok_or("Error: the arguments are not a JSON object.")?;
    let given = tool.parameters.iter().map(|parameter| {
        arguments[parameter].as_str().ok_or_else(|| format!("Error: {parameter} must be a string."))
    });
    let given = given.collect::<Result<Vec<_>, _>>()?;
    Ok((tool.run)(files, &given).unwrap_or_else(|problem| format!("Error: {problem}.")))
}

fn search(files: &Files, text: &str) -> String {
    let mut found = Vec::new();
    for (path, contents) in files {
        let lines = (1..).zip(contents.lines()).filter(|(_, line)| line.contains(text));
        found.extend(lines.map(|(number, line)| format!("{path}:{number}: {line}")));
    }
    if found.is_empty() { "No line contains that text.".into() } else { found.join("\n") }
}

fn edit(files: &mut Files, path: &str, old: &str, new: &str) -> Result<String, String> {
    let text = find(files, path)?;
    match text.matches(old).count() {
        0 => Err(format!("old_text is not in {path}. Read the file, and copy the text exactly")),
        1 => {
            *text = text.replace(old, new);
            Ok(format!("Edited {path}."))
        }
        count => Err(format!("old_text occurs {count} times in {path}. Give more of the text")),
    }
}

fn find<'a>(files: &'a mut Files, path: &str) -> Result<&'a mut String, String> {
    files.get_mut(relative(path)).ok_or_else(|| format!("there is no file {path}"))
}

fn relative(path: &str) -> &str {
    path.trim_start_matches("./").trim_start_matches('/')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tool_that_fails_was_still_called_validly() {
        let mut files = Files::from([("a.py".into(), "x = 1\ny = 1\n".into())]);
        let mut edit = |old: &str| {
            let arguments = json!({"path": "./a.py", "old_text": old, "new_text": "y = 2"});
            call(&mut files, "edit_file", &arguments.to_string()).unwrap()
        };
        assert!(edit("z").contains("not in") && edit("= 1").contains("2 times"));
        assert_eq!(edit("y = 1"), "Edited ./a.py.");
        assert_eq!(call(&mut files, "search", r#"{"text": "2"}"#).unwrap(), "a.py:2: y = 2");
    }

    #[test]
    fn a_call_that_fits_no_definition_is_invalid() {
        let calls =
            [("run", "{}"), ("list_files", "["), ("search", "{}"), ("search", r#"{"text": 1}"#)];
        for (name, arguments) in calls {
            assert!(call(&mut Files::new(), name, arguments).is_err(), "{name} {arguments}");
        }
    }
}
