//! A user's home, with settings files as users really keep them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hone_connect::{AGENTS, Agent, Connections, Document, Environment, ServedModel, Target};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

pub const JSON: [&str; 7] = [
    "",
    "{}",
    "// mine\n",
    "{\"theme\":\"dark\",\"model\":\"theirs\",\"env\":null,\"version\":1}",
    "\u{feff}{\r\n\t// mine\r\n\t\"model\": 'theirs', // mine\r\n\t\"env\": {\"ANTHROPIC_BASE_URL\": \"x\"},\r\n}\r\n",
    "{\n  /* mine */\n  provider: {hone: {a: 1}, b: {}},\n  providers: {hone: [],},\n  defaultModel: \"x\" // mine\n}",
    "{\n    \"agents\": {\"defaults\": {\"model\": \"a/b\", \"models\": {\"a/b\": {}}}},\r\n    \"env\": {}\n}\n",
];
pub const TOML: [&str; 6] = [
    "",
    "# mine",
    "\u{feff}# mine\r\nmodel = 'theirs' # mine\r\n\r\n[projects.\"/a\"]\r\n\ttrust_level = \"trusted\"\r\n",
    "model_providers = { other = { name = \"x\" } }\nwhen = 2020-01-01\n",
    "model_providers.other.name = \"x\"\n",
    "# mine\n[model_providers.hone]\nname = \"own\"\n\n# mine\n[[hooks]]\na = 1",
];
pub const YAML: [&str; 8] = [
    "",
    "# mine",
    "{}\n",
    "model: theirs # mine\nproviders:\nagent: {max_turns: 3}",
    "\u{feff}---\r\n# mine\r\nmodel:\r\n    default: 'a # b'  # mine\r\n    # mine\r\n    api_mode: x\r\n\r\nmodelRoles:\r\n    default: a/b\r\n",
    "providers:\n  \"hone\":\n    models:\n    - id: a\n  other:\n    baseUrl: x\ntools:\n- a\n- b: c\n",
    "prompt: |\n  model: no key\n  # text\n  end\nagent:\n  voices:\n    1: yes\n...\n",
    "base: &base\n  a: 1\nmodel:\n  <<: *base\n  provider: auto\n",
];

pub struct User {
    pub home: TempDir,
    pub hone_home: TempDir,
    pub connections: Connections,
}

impl User {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let (home, hone_home) = (tempdir().unwrap(), tempdir().unwrap());
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let environment = Environment { home: home.path().into(), variables };
        Self { connections: Connections::new(hone_home.path(), environment), home, hone_home }
    }

    pub fn paths(&self, agent: &Agent) -> Vec<PathBuf> {
        let plans = self.connections.plan(agent, &target("a")).unwrap();
        plans.iter().map(|plan| plan.path().into()).collect()
    }

    /// Gives each of the agent's files sample number `sample` of its format.
    pub fn with_sample(agent: &Agent, sample: usize) -> Self {
        let user = Self::new(&[]);
        for path in user.paths(agent) {
            let samples: &[&str] = match path.extension().unwrap().to_str().unwrap() {
                "json" => &JSON,
                "toml" => &TOML,
                _ => &YAML,
            };
            write(&path, samples[sample % samples.len()]);
        }
        user
    }

    /// Writes a file of the home, and gives its path.
    pub fn save(&self, name: &str, text: impl ToString) -> PathBuf {
        let path = self.home.path().join(name);
        write(&path, text.to_string());
        path
    }

    pub fn connect(&self, agent: &Agent, id: &str) {
        self.connections.connect(agent, &target(id)).unwrap();
    }

    /// Every file and folder in the home.
    pub fn state(&self) -> BTreeMap<PathBuf, Option<String>> {
        let (mut state, mut folders) = (BTreeMap::new(), vec![self.home.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                folders.extend(path.is_dir().then(|| path.clone()));
                state.insert(path.clone(), fs::read_to_string(path).ok());
            }
        }
        state
    }
}

pub fn target(id: &str) -> Target {
    let model = |id: &str| ServedModel { id: id.into(), window: 100_000, sees_images: false };
    let others = vec![model("it's \"odd\": #1.5")];
    Target {
        url: "http://127.0.0.1:10100".into(),
        api_key: None,
        model: model(id),
        others,
        local_only: false,
    }
}

pub fn agent(name: &str) -> &'static Agent {
    AGENTS.into_iter().find(|agent| agent.name == name).unwrap()
}

pub fn write(path: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn read(path: &Path) -> Document {
    Document::parse(path, &fs::read_to_string(path).unwrap()).unwrap()
}

pub fn edit(path: &Path, key: &[&str], value: Value) {
    let mut document = read(path);
    document.set(&Vec::from_iter(key.iter().map(|it| it.to_string())), Some(&value)).unwrap();
    write(path, document.text());
}

pub fn each_sample(check: impl Fn(&Agent, User)) {
    for agent in AGENTS {
        (0..YAML.len()).for_each(|sample| check(agent, User::with_sample(agent, sample)));
    }
}
