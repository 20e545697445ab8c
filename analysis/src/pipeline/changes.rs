use std::path::Path;

use cytearc_storage::io::InputFile;
use cytearc_storage::{Context, Error, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Settings;
use super::spellings::translate;

/// Departures from the default [`Settings`], each checked as it is made. A later one replaces an earlier.
#[derive(Debug, Clone, Default)]
pub struct Changes(Map<String, Value>);

impl Changes {
    /// Sets `stage.name`, which also switches the stage on, or a name that stands alone.
    pub fn set(&mut self, key: &str, value: Value) -> Result<()> {
        translate(key, value)?.into_iter().try_for_each(|(key, value)| self.change(&key, value))
    }

    fn change(&mut self, key: &str, value: Value) -> Result<()> {
        let mut changed = Value::Object(self.0.clone());
        match key.split_once('.') {
            Some((stage, name)) if changed[stage].is_object() => {
                // An earlier change may have used the setting's other name.
                let is_same = |other: &str, own: &Value| {
                    let both = Settings::deserialize(json!({stage: {other: own, name: value}}));
                    both.is_err_and(|error| error.to_string().starts_with("duplicate field"))
                };
                changed[stage]
                    .as_object_mut()
                    .into_iter()
                    .for_each(|own| own.retain(|other, own| !is_same(other, own)));
                changed[stage][name] = value;
            }
            Some((stage, name)) => changed[stage] = json!({name: value}),
            None if (value == true || value == json!({})) && changed[key].is_object() => {}
            None => changed[key] = value,
        }
        if let Err(error) = Settings::deserialize(&changed) {
            let problem = match error.to_string() {
                problem if problem.contains("boolean") && problem.contains("expected struct") => {
                    "this stage cannot be switched on or off".into()
                }
                problem => problem.replace("unknown field", "there is no setting").replace('`', "'"),
            };
            return Err(Error::invalid(format!("the setting {key}"), problem));
        }
        self.0 = cytearc_storage::zarr::attributes(changed);
        Ok(())
    }

    /// Like [`set`](Self::set), with a value as it is typed: JSON, bare text, or a list with commas.
    pub fn set_text(&mut self, key: &str, text: &str) -> Result<()> {
        let typed = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" => json!(true),
            "false" => json!(false),
            "none" => Value::Null,
            _ => serde_json::from_str(text).ok().or(text.parse::<f64>().ok().map(Value::from)).unwrap_or(json!(text)),
        };
        let items = || text.split(',').map(str::trim);
        let others = [json!(text), items().map(typed).collect(), items().collect()];
        // A list would also pass for the settings of a whole stage, in order.
        let others = others.into_iter().take(if key.contains('.') { 3 } else { 1 });
        others.fold(self.set(key, typed(text.trim())), |set, other| {
            set.or_else(|first| self.set(key, other).map_err(|_| first))
        })
    }

    /// Makes the changes in a JSON file of the form `{"stage": {"name": value}}`.
    pub fn read(&mut self, path: &Path, context: &Context) -> Result<()> {
        let (mut file, mut bytes) = (InputFile::open(path, context)?.into_reader(), Vec::new());
        file.read_to_end(&mut bytes).map_err(|error| Error::io("read", path.display(), error))?;
        let parsed = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        let example = r#"write UTF-8 JSON such as {"pca": {"dims": 30}, "paris": false}"#;
        let stages: Map<String, Value> =
            parsed.map_err(|error| Error::invalid(path.display(), format!("{error}: {example}")))?;
        self.set_all(stages).map_err(|error| Error::invalid(path.display(), error))
    }

    /// Makes changes of the form `{"stage": {"name": value}}`.
    pub fn set_all(&mut self, stages: Map<String, Value>) -> Result<()> {
        let set_stage = |(stage, value): (String, Value)| match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.into_iter().try_for_each(|(name, value)| self.set(&format!("{stage}.{name}"), value))
            }
            value => self.set(&stage, value),
        };
        stages.into_iter().try_for_each(set_stage)
    }

    /// The defaults with these changes, checked.
    pub fn settings(&self) -> Result<Settings> {
        let settings = Settings::deserialize(&self.0).map_err(|error| Error::invalid("the settings", error))?;
        settings.check().map(|()| settings)
    }
}
