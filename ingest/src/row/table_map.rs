//! The table map event, which precedes a statement's rows and says how its columns are stored.

use unstale_schemas::table::TableName;

use super::flavor::Flavor;
use super::storage::Storage;
use crate::binlog::collation::charset_name;
use crate::binlog::cursor::{Cursor, Malformed, little_endian};

#[derive(Debug, Clone)]
pub struct TableMap {
    pub(super) flavor: Flavor,
    pub(super) columns: Vec<MappedColumn>,
}

/// All but `storage` is there only as far as `binlog_row_metadata` says.
#[derive(Debug, Clone)]
pub(super) struct MappedColumn {
    pub storage: Storage,
    pub name: Option<String>,
    pub unsigned: Option<bool>,
    pub charset: Option<&'static str>,
    /// Of an ENUM or SET, in the column's character set.
    pub labels: Option<Vec<Vec<u8>>>,
}

/// The table id of a table map or a rows event.
#[inline]
pub fn table_id(body: &[u8]) -> Result<u64, Malformed> {
    let [a, b, c, d, e, f] = Cursor(body).array()?;
    Ok(little_endian(&[a, b, c, d, e, f, 0, 0]))
}

impl TableMap {
    /// Reads only the name, which works even for a table with column types unknown here.
    pub fn name(body: &[u8]) -> Result<TableName, Malformed> {
        read_name(&mut Cursor(body))
    }

    pub fn parse(body: &[u8], flavor: Flavor) -> Result<TableMap, Malformed> {
        let mut cursor = Cursor(body);
        read_name(&mut cursor)?;
        let codes = cursor.packed_bytes()?;
        let mut metadata = Cursor(cursor.packed_bytes()?);
        let _nullable = cursor.take(codes.len().div_ceil(8))?;
        let column = |&code| {
            Ok(MappedColumn {
                storage: Storage::read(code, &mut metadata)?,
                name: None,
                unsigned: None,
                charset: None,
                labels: None,
            })
        };
        let mut map = TableMap {
            flavor,
            columns: codes.iter().map(column).collect::<Result<_, _>>()?,
        };
        while !cursor.is_empty() {
            map.read_optional(cursor.u8()?, Cursor(cursor.packed_bytes()?))?;
        }
        Ok(map)
    }

    /// Hidden columns included.
    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    fn read_optional(&mut self, field: u8, mut data: Cursor) -> Result<(), Malformed> {
        let flavor = self.flavor;
        let is_text = |storage| has_charset(storage, flavor);
        let is_enum = |storage| matches!(storage, Storage::Enum { .. });
        let is_set = |storage| matches!(storage, Storage::Set { .. });
        let has_labels = |storage| is_enum(storage) || is_set(storage);
        match field {
            1 => read_signs(self.those(has_sign), data.0),
            2 => read_usual_charset(self.those(is_text), data)?,
            3 => read_charsets(self.those(is_text), data)?,
            4 => {
                for column in &mut self.columns {
                    column.name = Some(text(data.packed_bytes()?)?);
                }
            }
            5 => read_labels(self.those(is_set), data)?,
            6 => read_labels(self.those(is_enum), data)?,
            10 => read_usual_charset(self.those(has_labels), data)?,
            11 => read_charsets(self.those(has_labels), data)?,
            _ => {}
        }
        Ok(())
    }

    fn those(&mut self, test: impl Fn(Storage) -> bool) -> Vec<&mut MappedColumn> {
        let columns = self.columns.iter_mut();
        columns.filter(|column| test(column.storage)).collect()
    }
}

fn read_name(cursor: &mut Cursor) -> Result<TableName, Malformed> {
    let _id_and_flags = cursor.take(8)?;
    let mut part = || {
        let name = text(cursor.short_bytes()?)?;
        cursor.u8().and(Ok(name))
    };
    Ok(TableName {
        database: part()?,
        table: part()?,
    })
}

fn text(bytes: &[u8]) -> Result<String, Malformed> {
    String::from_utf8(bytes.to_vec()).or(Err(Malformed("a name is not UTF-8")))
}

fn has_sign(storage: Storage) -> bool {
    use Storage::{Decimal, Double, Float, Integer, Year};
    matches!(
        storage,
        Integer { .. } | Decimal { .. } | Float | Double | Year
    )
}

fn has_charset(storage: Storage, flavor: Flavor) -> bool {
    use Storage::{Blob, Char, Geometry, VarChar, Vector};
    match storage {
        Char { .. } | VarChar { .. } | Blob { .. } | Vector { .. } => true,
        Geometry { .. } => flavor == Flavor::MariaDb,
        _ => false,
    }
}

/// Unlike every other bitmap in the binlog, this one starts at the high bit.
fn read_signs(columns: Vec<&mut MappedColumn>, bits: &[u8]) {
    for (index, column) in columns.into_iter().enumerate() {
        column.unsigned = bits
            .get(index / 8)
            .map(|byte| byte & 0x80 >> (index % 8) != 0);
    }
}

/// The commonest collation, then the columns that have another.
fn read_usual_charset(
    mut columns: Vec<&mut MappedColumn>,
    mut data: Cursor,
) -> Result<(), Malformed> {
    let usual = charset_name(data.packed()?);
    columns.iter_mut().for_each(|column| column.charset = usual);
    while !data.is_empty() {
        let (index, collation) = (data.packed()?, data.packed()?);
        if let Some(column) = columns.get_mut(index) {
            column.charset = charset_name(collation);
        }
    }
    Ok(())
}

fn read_charsets(columns: Vec<&mut MappedColumn>, mut data: Cursor) -> Result<(), Malformed> {
    for column in columns {
        column.charset = charset_name(data.packed()?);
    }
    Ok(())
}

fn read_labels(columns: Vec<&mut MappedColumn>, mut data: Cursor) -> Result<(), Malformed> {
    for column in columns {
        let labels = (0..data.packed()?).map(|_| data.packed_bytes().map(<[u8]>::to_vec));
        column.labels = Some(labels.collect::<Result<_, _>>()?);
    }
    Ok(())
}
