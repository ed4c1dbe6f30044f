//! Reading `config.toml`. A flag wins over a model's own table, and that over the top level.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hone_catalog::look_up;
use hone_files::text;
use hone_messages::{Error, Result};
use hone_store::{Model, Modelfile};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::request_settings::RequestSettings;
use crate::{LoadSettings, ServerSettings, ServingSettings};

type Table = Map<String, Value>;

/// All of `config.toml`, checked.
#[derive(Clone, Debug, Default)]
pub struct Config {
    general: Table,
    /// By id in lower case.
    models: BTreeMap<String, Table>,
}

impl Config {
    pub fn path() -> PathBuf {
        hone_store::home().join("config.toml")
    }

    pub fn read() -> Result<Self> {
        let path = Self::path();
        let parsed = match text::read_file(&path) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.is_not_found() => Ok(Self::default()),
            Err(error) => Err(Error::new(error)),
        };
        parsed.map_err(|error| Error {
            message: format!("{}: {}", path.display(), error.message.trim_end()),
            hint: error.hint.or(Some("correct the file, or move it away".into())),
            ..error
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut general = normalised(toml::from_str(text).map_err(|it| syntax_error(text, it))?);
        let tables = general.remove("models").map_or(Ok(BTreeMap::new()), serde_json::from_value);
        let tables: BTreeMap<String, Table> = tables.map_err(|_| {
            Error::new("`models` must hold a table for each model, such as [models.\"my-model\"]")
        })?;
        let sections = [
            section::<ServerSettings>(),
            section::<LoadSettings>(),
            section::<ServingSettings>(),
            section::<hone_chat::Settings>(),
            section::<RequestSettings>(),
        ];
        check(&mut general, &sections)?;
        let mut models = BTreeMap::<_, Table>::new();
        for (id, table) in tables {
            if let Some(whole) = dotted_name(&id, &table) {
                let problem = format!("the dot in [models.{whole}] divides the model's name");
                return Err(Error::new(problem).hint(quoting(&whole)));
            }
            let mut table = normalised(table);
            check(&mut table, &sections[1..])
                .map_err(|it| Error { message: format!("model {id}: {}", it.message), ..it })?;
            models.entry(id.to_lowercase()).or_default().extend(table);
        }
        Ok(Self { general, models })
    }

    /// The settings of one model, or without an id those of the top level, under `flags`.
    pub fn resolve<T: Serialize + DeserializeOwned + Clone>(
        &self,
        id: Option<&str>,
        flags: &T,
    ) -> T {
        let own = id.and_then(|id| self.models.get(&id.to_lowercase()));
        let mut merged = self.general.clone();
        let particular =
            Table::from_iter(own.cloned().into_iter().flatten().chain(flags_set(flags)));
        if merged.contains_key("context") && !particular.contains_key("context") {
            merged.insert("context_is_general".into(), true.into());
        }
        merged.extend(particular);
        // Every value in the file was checked when it was read.
        serde_json::from_value(merged.into()).unwrap_or_else(|_| flags.clone())
    }

    pub fn aliases(&self, id: &str) -> Vec<String> {
        self.resolve(Some(id), &ServingSettings::default()).aliases.unwrap_or_default()
    }

    /// The names of the models that have a table, in lower case.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// Whether one of those tables, or the top level, has `key` itself.
    pub fn sets(&self, table: Option<&str>, key: &str) -> bool {
        let table = table.map_or(Some(&self.general), |name| self.models.get(name));
        table.is_some_and(|table| table.contains_key(key))
    }

    /// A relative path starts from the folder of `config.toml`.
    pub fn chat_settings(&self, model: &Model) -> hone_chat::Settings {
        // A Modelfile that cannot be applied keeps its model from loading.
        let (id, own) = (&*model.id, Modelfile::of(model).unwrap_or_default());
        let settings = self.resolve(Some(id), &hone_chat::Settings::default());
        let template = settings.template.map(|path| hone_store::home().join(path));
        let catalogued = look_up(id).and_then(|(entry, _)| entry.sampling);
        let sampling = catalogued.map(|it| hone_chat::Sampling {
            temperature: Some(it.temperature),
            top_p: Some(it.top_p),
            top_k: Some(it.top_k),
            repetition_penalty: it.repetition_penalty,
            ..Default::default()
        });
        let sampling = settings.sampling.or(own.sampling).or(sampling.unwrap_or_default());
        let images = model.image_layout().unwrap_or_default();
        let defaults = self.resolve(Some(id), &RequestSettings::default()).over(own.defaults);
        hone_chat::Settings { template, sampling, defaults, images, ..settings }
    }
}

/// The names of a group of settings, and a check of their values.
type Section = (Table, fn(Value) -> serde_json::Result<()>);

fn section<T: Default + Serialize + DeserializeOwned>() -> Section {
    (fields(&T::default()), |table| serde_json::from_value::<T>(table).map(drop))
}

/// A number or a boolean in quotes is taken without them, where text will not do.
fn check(table: &mut Table, sections: &[Section]) -> Result<()> {
    for (key, value) in table {
        let Some((_, check)) = sections.iter().find(|(names, _)| names.contains_key(key)) else {
            let names: Vec<&str> =
                sections.iter().flat_map(|it| it.0.keys()).map(String::as_str).collect();
            let hint = format!("the settings there are {}", names.join(", "));
            return Err(Error::new(format!("unknown setting `{key}`")).hint(hint));
        };
        let check = |value: &Value| check(Table::from_iter([(key.clone(), value.clone())]).into());
        let Err(error) = check(value) else { continue };
        let unquoted = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let unquoted =
            unquoted.filter(|it| (it.is_number() || it.is_boolean()) && check(it).is_ok());
        *value = unquoted.ok_or_else(|| Error::new(format!("`{key}`: {}", plain(&error))))?;
    }
    Ok(())
}

/// serde names what it expects by Rust's types.
fn plain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message };
    let expected = match expected {
        "a nonzero usize" | "a nonzero u32" => "a whole number above 0",
        "usize" | "u32" | "u64" => "a whole number",
        "u16" => "a whole number up to 65535",
        "f32" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list such as [\"a\", \"b\"]",
        "a string" | "path string" => "text in quotes",
        other => other,
    };
    format!("{found}, expected {expected}")
}

fn syntax_error(text: &str, error: toml::de::Error) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = text.split('\n').nth(before.matches('\n').count()).unwrap_or_default();
    let name = line.trim().strip_prefix("[models.").and_then(|it| it.split_once(']'));
    let hint = name.filter(|(name, _)| !name.contains(['"', '\''])).map(|(name, _)| quoting(name));
    Error { hint, ..Error::new(error) }
}

/// No setting is a table, so one inside a model's is the rest of a name that lacks its quotes.
fn dotted_name(start: &str, table: &Table) -> Option<String> {
    let (rest, inner) = table.iter().find_map(|(key, value)| Some((key, value.as_object()?)))?;
    let name = format!("{start}.{rest}");
    Some(dotted_name(&name, inner).unwrap_or(name))
}

fn quoting(name: &str) -> String {
    format!("quote the name: [models.\"{name}\"]")
}

fn fields(settings: &impl Serialize) -> Table {
    serde_json::to_value(settings).and_then(serde_json::from_value).unwrap_or_default()
}

/// The flags that were given, as `config.toml` would have them.
pub fn flags_set(flags: &impl Serialize) -> Table {
    fields(flags).into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn normalised(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (setting_name(&key), value)).collect()
}

/// Keys may be written like flags, and in any letter case.
pub fn setting_name(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use hone_messages::Size;

    use super::*;
    use crate::KvChoice;

    const FILE: &str = "\u{feff}# mine\r\nKV = \"F16\"\r\nthreads = 3\r\ncontext = 100\r\n\r\n\
        [models.\"Qwen3.6\"]\r\ncpu-level = \"avx2\" # old chip\r\nthreads = 2\r\nmemory = \"2G\"\r\n";

    #[test]
    fn a_flag_wins_over_the_model_and_the_model_over_the_top_level() {
        let flags = LoadSettings { context: NonZero::new(7), ..LoadSettings::default() };
        let config = Config::parse(FILE).unwrap();
        let own = config.resolve(Some("qwen3.6"), &flags);
        assert_eq!(
            (own.kv, own.threads, own.context),
            (Some(KvChoice::F16), NonZero::new(2), NonZero::new(7))
        );
        assert_eq!((own.cpu_level.as_deref(), own.memory), (Some("avx2"), Some(Size(2 << 30))));
        assert_eq!(config.resolve(Some("other"), &flags).threads, NonZero::new(3));
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("treads = 2", "unknown setting `treads`"),
            ("threads = 0", "`threads`: invalid value"),
            (
                "[models.a]\nkv = \"q4\"",
                "model a: `kv`: \"q4\" is not one of auto, k8v4, k8v8, f16",
            ),
            ("[models]\nkv = \"f16\"", "a table for each model"),
            ("\nkv = f16", "line 2"),
        ];
        for (text, expected) in cases {
            let message = Config::parse(text).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_models_name_without_quotes_is_told_to_have_them() {
        for name in ["qwen3.5-4b", "lfm2.5-1.2b", "smollm2:135m", "hf:owner/repo"] {
            let error = Config::parse(&format!("kv = 'f16'\n[models.{name}]\nthreads = 2"));
            assert_eq!(
                error.unwrap_err().hint,
                Some(format!("quote the name: [models.\"{name}\"]"))
            );
        }
    }

    #[test]
    fn no_message_names_a_type_of_rusts() {
        let sections = [
            fields(&ServerSettings::default()),
            fields(&LoadSettings::default()),
            fields(&ServingSettings::default()),
            fields(&hone_chat::Settings::default()),
            fields(&RequestSettings::default()),
        ];
        let types = ["usize", "u16", "u32", "u64", "f32", "nonzero", "sequence"];
        for key in sections.iter().flat_map(Table::keys) {
            for value in ["0", "-1", "1.5", "99999999999", "'x'", "true"] {
                let Err(error) = Config::parse(&format!("{key} = {value}")) else { continue };
                assert!(!types.iter().any(|it| error.message.contains(it)), "{error}");
            }
        }
    }

    #[test]
    fn a_window_may_be_written_in_thousands() {
        let config = Config::parse("context = '32k'").unwrap();
        assert_eq!(config.resolve(None, &LoadSettings::default()).context, NonZero::new(32768));
    }

    #[test]
    fn numbers_and_booleans_may_stand_in_quotes() {
        let config =
            Config::parse("api_key = '7'\n[models.a]\nthreads = '2'\ntune = 'false'").unwrap();
        let load = config.resolve(Some("a"), &LoadSettings::default());
        assert_eq!((load.threads, load.tune), (NonZero::new(2), Some(false)));
        assert_eq!(config.resolve(None, &ServerSettings::default()).api_key.unwrap(), "7");
        assert!(Config::parse("threads = '0'").is_err() && Config::parse("tune = 'null'").is_err());
    }

    #[test]
    fn no_damage_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut letters: Vec<char> = FILE.chars().collect();
            for _ in 0..3 {
                let (from, to) = (random.usize(..letters.len()), random.usize(..letters.len()));
                letters[to] = letters[from];
            }
            if let Ok(config) = Config::parse(&String::from_iter(letters)) {
                config.resolve(Some("qwen3.6"), &LoadSettings::default());
            }
        }
        assert!(Config::parse(&format!("a = {}", "[".repeat(100_000))).is_err());
    }
}
