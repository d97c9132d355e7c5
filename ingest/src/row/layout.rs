//! A table's columns as `information_schema` describes them, and how they compare to a table map.

use serde::{Deserialize, Serialize};
use unstale_schemas::table::same_name;

use super::charset::Charset;
use super::flavor::Flavor;
use super::storage::{Clock, Storage};
use super::table_map::{MappedColumn, TableMap};

/// Every column in order, the invisible and generated ones too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<ColumnLayout>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub name: String,
    /// `COLUMN_TYPE`, such as `int(5) unsigned zerofill`.
    pub mysql_type: String,
    /// `CHARACTER_SET_NAME`, which binary columns lack.
    pub charset: Option<String>,
    /// `EXTRA` says `VIRTUAL GENERATED`.
    #[serde(default)]
    pub is_virtual: bool,
}

/// A `COLUMN_TYPE` taken apart.
pub(super) struct Declared<'a> {
    pub name: &'a str,
    pub size: Option<usize>,
    scale: Option<usize>,
    pub unsigned: bool,
}

const GEOMETRIES: [&str; 9] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geomcollection",
    "geometrycollection",
];

impl ColumnLayout {
    pub(super) fn declared(&self) -> Declared<'_> {
        let text = &self.mysql_type;
        let (name, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let inside = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let mut numbers = inside
            .unwrap_or_default()
            .0
            .split(',')
            .map(|n| n.parse().ok());
        Declared {
            name,
            size: numbers.next().flatten(),
            scale: numbers.next().flatten(),
            unsigned: rest.contains(" unsigned"),
        }
    }

    pub(super) fn charset_name(&self) -> &str {
        match self.charset.as_deref() {
            None => "binary",
            Some("utf8") => "utf8mb3",
            Some(name) => name,
        }
    }

    /// Whether everything that the table map says of a column is true of this one.
    pub(super) fn fits(&self, mapped: &MappedColumn) -> bool {
        let declared = self.declared();
        let sign_fits = mapped.storage == Storage::Year
            || mapped.unsigned.is_none_or(|u| u == declared.unsigned);
        sign_fits
            && mapped
                .name
                .as_ref()
                .is_none_or(|name| same_name(name, &self.name))
            && mapped
                .charset
                .is_none_or(|name| name == self.charset_name())
            && declared.is_stored_as(mapped.storage, Charset::max_bytes(self.charset_name()))
    }
}

impl Declared<'_> {
    fn is_stored_as(&self, storage: Storage, bytes_per_character: usize) -> bool {
        let size_is = |number: u8| self.size.unwrap_or(0) == usize::from(number);
        let bytes = self
            .size
            .map(|size| size.saturating_mul(bytes_per_character));
        match storage {
            Storage::Decimal { precision, scale } => {
                self.name == "decimal" && size_is(precision) && self.scale == Some(scale.into())
            }
            Storage::Bit { bits } => self.name == "bit" && size_is(bits),
            Storage::Clock { kind, precision } => {
                self.name == clock_name(kind) && size_is(precision)
            }
            Storage::Char { max_bytes } => match self.name {
                "char" | "binary" => bytes == Some(max_bytes.into()),
                "uuid" | "inet6" => max_bytes == 16,
                name => name == "inet4" && max_bytes == 4,
            },
            Storage::VarChar {
                max_bytes,
                compressed,
            } => match self.name {
                "varchar" | "varbinary" => {
                    bytes == usize::from(max_bytes).checked_sub(compressed.into())
                }
                name => name == "vector",
            },
            Storage::Blob { prefix, .. } => {
                matches!(
                    self.name.strip_prefix(blob_size(prefix)),
                    Some("text" | "blob")
                )
            }
            Storage::Geometry { .. } => GEOMETRIES.contains(&self.name),
            _ => Some(self.name) == plain_name(storage),
        }
    }
}

fn clock_name(kind: Clock) -> &'static str {
    match kind {
        Clock::Time => "time",
        Clock::DateTime => "datetime",
        Clock::Timestamp => "timestamp",
    }
}

fn blob_size(prefix: u8) -> &'static str {
    match prefix {
        1 => "tiny",
        2 => "",
        3 => "medium",
        _ => "long",
    }
}

/// The name of a type for which the table map has nothing more to compare.
fn plain_name(storage: Storage) -> Option<&'static str> {
    Some(match storage {
        Storage::Integer { bytes: 1 } => "tinyint",
        Storage::Integer { bytes: 2 } => "smallint",
        Storage::Integer { bytes: 3 } => "mediumint",
        Storage::Integer { bytes: 4 } => "int",
        Storage::Integer { .. } => "bigint",
        Storage::Float => "float",
        Storage::Double => "double",
        Storage::Year => "year",
        Storage::Date => "date",
        Storage::Clock { kind, .. } | Storage::OldClock { kind, .. } => clock_name(kind),
        Storage::Enum { .. } => "enum",
        Storage::Set { .. } => "set",
        Storage::Json { .. } => "json",
        Storage::Geometry { .. } => "geometry",
        Storage::Vector { .. } => "vector",
        _ => return None,
    })
}

impl TableMap {
    /// The layout as of this event, when the server logs `binlog_row_metadata=FULL`.
    ///
    /// That metadata lacks ZEROFILL, a FLOAT's digits and MariaDB's UUID and INET types, so a
    /// column of `known` that has the same name and fits lends its definition.
    pub fn layout(&self, known: Option<&Layout>) -> Option<Layout> {
        let known = known.map_or(&[][..], |layout| &layout.columns);
        let visible = self
            .columns
            .iter()
            .rposition(|column| !column.is_hidden())?;
        let column = |mapped: &MappedColumn| {
            let name = mapped.name.clone()?;
            let lender = known.iter().find(|column| column.fits(mapped));
            match (lender, mapped.storage) {
                (Some(lender), _) if mapped.labels.is_none() => Some(ColumnLayout {
                    name,
                    ..lender.clone()
                }),
                (_, Storage::OldClock { .. }) if self.flavor == Flavor::MariaDb => None,
                _ => Some(ColumnLayout {
                    name,
                    mysql_type: mapped.type_text()?,
                    charset: mapped.charset.filter(|&c| c != "binary").map(str::to_owned),
                    is_virtual: lender.is_some_and(|lender| lender.is_virtual),
                }),
            }
        };
        let columns = self.columns[..=visible].iter().map(column);
        columns
            .collect::<Option<_>>()
            .map(|columns| Layout { columns })
    }
}

impl MappedColumn {
    /// Functional indexes and MariaDB's long unique keys add these.
    fn is_hidden(&self) -> bool {
        let name = self.name.as_deref().unwrap_or_default();
        self.storage == Storage::Array
            || name.starts_with("!hidden!")
            || name.starts_with("DB_ROW_HASH_")
    }

    /// The label at `index`, if the table map has it and it decodes exactly.
    pub(super) fn label(&self, index: usize) -> Option<String> {
        let bytes = self.labels.as_ref()?.get(index)?;
        let charset = match self.charset? {
            "binary" => Charset::Utf8,
            name => Charset::named(name),
        };
        charset.decode(bytes, &mut String::new()).map(str::to_owned)
    }

    fn type_text(&self) -> Option<String> {
        let string = |text: &str, binary: &str, max_bytes: u16| {
            let charset = self.charset?;
            let size = usize::from(max_bytes) / Charset::max_bytes(charset);
            Some(format!(
                "{}({size})",
                if charset == "binary" { binary } else { text }
            ))
        };
        let mut text = match self.storage {
            Storage::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Storage::Bit { bits } => format!("bit({bits})"),
            Storage::Clock {
                kind,
                precision: p @ 1..,
            } => format!("{}({p})", clock_name(kind)),
            Storage::Char { max_bytes } => string("char", "binary", max_bytes)?,
            Storage::VarChar {
                max_bytes,
                compressed,
            } => string(
                "varchar",
                "varbinary",
                max_bytes.checked_sub(compressed.into())?,
            )?,
            Storage::Blob { prefix, .. } => {
                let family = if self.charset? == "binary" {
                    "blob"
                } else {
                    "text"
                };
                format!("{}{family}", blob_size(prefix))
            }
            storage @ (Storage::Enum { .. } | Storage::Set { .. }) => {
                format!("{}({})", plain_name(storage)?, self.label_list()?)
            }
            storage => plain_name(storage)?.to_owned(),
        };
        if self.unsigned == Some(true) && self.storage != Storage::Year {
            text.push_str(" unsigned");
        }
        Some(text)
    }

    /// Quoted as `information_schema` does it, which also writes `?` for what it cannot spell.
    fn label_list(&self) -> Option<String> {
        let quoted = |index| {
            let label = self.label(index).unwrap_or_else(|| "?".to_owned());
            let label = label.replace('\\', r"\\").replace('\'', "''");
            let label = label
                .replace('\0', r"\0")
                .replace('\n', r"\n")
                .replace('\r', r"\r");
            format!("'{label}'")
        };
        let labels: Vec<_> = (0..self.labels.as_ref()?.len()).map(quoted).collect();
        Some(labels.join(","))
    }
}
