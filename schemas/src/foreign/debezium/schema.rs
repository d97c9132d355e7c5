//! The columns, as the schema of a message describes them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::foreign::field::{Authority, Encoding, Field};
use crate::value::FIGURES;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    field: String,
    r#type: String,
    name: Option<String>,
    parameters: Option<BTreeMap<String, String>>,
    optional: bool,
    default: Option<Box<RawValue>>,
    fields: Vec<Schema>,
}

pub fn fields(schema: &str) -> Vec<Field> {
    let envelope: Schema = serde_json::from_str(schema).unwrap_or_default();
    let row = envelope.fields.into_iter().find(|it| it.field == "after");
    let field = |schema: Schema| {
        let name = schema.name.unwrap_or_default();
        let scale = schema
            .parameters
            .and_then(|it| it.get("scale")?.parse().ok());
        let stand_in = schema.default.filter(|_| schema.optional);
        let encoding = Encoding {
            literal: schema.r#type,
            logical: name.rsplit('.').next().unwrap_or_default().to_owned(),
            scale,
            stand_in: stand_in.map(|json| json.get().to_owned()),
        };
        let mut field = Field::undeclared(&schema.field, &encoding.type_text(), Authority::Message);
        field.encoding = Some(encoding);
        field
    };
    row.into_iter()
        .flat_map(|it| it.fields)
        .map(field)
        .collect()
}

impl Encoding {
    /// The nearest MySQL type. A schema gives no time's precision, and no float's digits.
    fn type_text(&self) -> Cow<'static, str> {
        Cow::Borrowed(match (&*self.logical, &*self.literal) {
            ("Decimal", _) => return format!("decimal(65,{})", self.scale.unwrap_or(0)).into(),
            ("Bits", _) => "bit(64)",
            ("Date", _) => "date",
            ("Year", _) => "year",
            ("Json", _) => "json",
            ("", "boolean" | "int8" | "int16" | "int32" | "int64") => "bigint",
            ("", "bytes") | (_, "struct" | "array") => "blob",
            ("" | "Enum" | "EnumSet", "string") => "text",
            _ => FIGURES,
        })
    }
}
