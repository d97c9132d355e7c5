//! The JSON Schemas against the real parsers. Given a name that it does not know, a parser lists
//! those that it does, and each such list must be the schema's.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use unstale_tests::{Newcomer, free_port, install, output_of};

use super::{path, read};
use crate::UNSTALE;
use crate::manual::toml_examples;

const UNKNOWN: &str = "zzzzzzzzzzzz";
const SETTINGS: &str = "mappings = ['rules.toml']
source.url = 'mysql://nobody@127.0.0.1:PORT'\ncache.url = 'redis://127.0.0.1:PORT'";

struct Walk<'a> {
    root: &'a Value,
    /// What the parser says of a document, with its lines joined.
    parse: &'a dyn Fn(&Value) -> String,
    places: usize,
}

impl Walk<'_> {
    /// `wrap` puts a value at the place that `schema` describes.
    fn visit(&mut self, schema: &Value, wrap: &dyn Fn(Value) -> Value) {
        if let Some(pointer) = schema["$ref"].as_str() {
            return self.visit(self.root.pointer(&pointer[1..]).unwrap(), wrap);
        }
        // Of one table or a list of them, the first form has it all.
        if let Some(first) = schema["anyOf"].get(0).filter(|it| it.get("$ref").is_some()) {
            return self.visit(first, wrap);
        }
        if let Some(properties) = schema["properties"].as_object() {
            assert_eq!(schema["additionalProperties"], false, "{schema}");
            self.expect_names(
                wrap(json!({ UNKNOWN: 1 })),
                properties.keys().map(String::as_str),
            );
            for (name, inner) in properties {
                assert!(
                    inner["description"].is_string(),
                    "{name} has no description"
                );
                self.visit(inner, &|value| wrap(json!({ name: value })));
            }
        } else if let Some(variants) = schema["enum"].as_array() {
            let said = (self.parse)(&wrap(UNKNOWN.into()));
            // Some are plain text to the parser, and checked later.
            if said.contains(UNKNOWN) {
                self.expect_names(
                    wrap(UNKNOWN.into()),
                    variants.iter().filter_map(Value::as_str),
                );
            }
        } else if schema["type"] == "array" {
            self.visit(&schema["items"], &|value| wrap(json!([value])));
        } else if let Some(kind) = schema["type"].as_str() {
            self.expect_type(kind, wrap);
        }
    }

    fn expect_names<'n>(&mut self, document: Value, names: impl Iterator<Item = &'n str>) {
        let said = (self.parse)(&document);
        let list = said.split_once(", expected ").map_or("", |it| it.1);
        let known: BTreeSet<_> = list.split('`').skip(1).step_by(2).collect();
        assert_eq!(
            known,
            names.collect(),
            "the parser's and the schema's, at {document}: {said}"
        );
        self.places += 1;
    }

    /// A value of the type gets no complaint of its type. Only the rest of the document is missing.
    fn expect_type(&self, kind: &str, wrap: &dyn Fn(Value) -> Value) {
        let value = match kind {
            "string" => json!("x"),
            "integer" => json!(1),
            "number" => json!(0.5),
            "boolean" => json!(true),
            _ => json!({}),
        };
        let document = wrap(value);
        let said = (self.parse)(&document);
        assert!(
            said.contains("missing ") || !said.contains("expected"),
            "{document}: {said}"
        );
    }
}

fn agrees_with_its_parser(kind: &str, file: &str) -> usize {
    let (newcomer, text) = (Newcomer::new(UNSTALE), read(&format!("schema/{kind}.json")));
    assert_eq!(newcomer.run(&["schema", kind]).stdout, text);
    fs::write(
        newcomer.path("unstale.toml"),
        SETTINGS.replace("PORT", &free_port().to_string()),
    )
    .unwrap();
    let parse = |document: &Value| {
        fs::write(newcomer.path(file), toml::to_string(document).unwrap()).unwrap();
        // Each document lacks something that is required, so nothing is connected to.
        let outcome = newcomer.run(&["check", "--log-format", "json"]);
        assert!(!outcome.stdout.contains("FAILED"), "{outcome:?}");
        outcome.stderr
    };
    let root: Value = serde_json::from_str(&text).unwrap();
    let mut walk = Walk {
        root: &root,
        parse: &parse,
        places: 0,
    };
    walk.visit(&root, &|value| value);
    walk.places
}

#[test]
fn the_settings_schema_has_the_parsers_names_and_types() {
    assert!(agrees_with_its_parser("settings", "unstale.toml") >= 10);
}

#[test]
fn the_mapping_schema_has_the_parsers_names_and_types() {
    assert!(agrees_with_its_parser("mapping", "rules.toml") >= 3);
}

#[test]
fn a_validator_takes_the_manuals_examples_and_refuses_a_misspelling() {
    let files = Newcomer::new(UNSTALE);
    let validator = |kind: &str| {
        let mut command = Command::new(install("validators").join("bin/check-jsonschema"));
        command
            .arg("--schemafile")
            .arg(path(&format!("schema/{kind}.json")));
        command
    };
    let (mut settings, mut mappings) = (validator("settings"), validator("mapping"));
    for (number, (page, example)) in toml_examples().into_iter().enumerate() {
        let file = files.path(&format!("{page}-{number}.toml"));
        fs::write(&file, &example).unwrap();
        if example.contains("[[rule]]") {
            mappings.arg(file);
        } else if example.contains("mappings =") {
            settings.arg(file);
        }
    }
    output_of(&mut settings);
    output_of(&mut mappings);
    fs::write(
        files.path("wrong.toml"),
        "[[rule]]\ntable = 'a.b'\ndelet = ['x']",
    )
    .unwrap();
    let refusal = validator("mapping")
        .arg(files.path("wrong.toml"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&refusal.stdout).contains("'delet' was unexpected"));
}
