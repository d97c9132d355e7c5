//! The name of an XA transaction, which ties its prepared rows to a later commit.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::binlog::cursor::{Cursor, Malformed};

/// An X/Open transaction identifier.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Xid {
    pub format: u32,
    pub gtrid: Vec<u8>,
    pub bqual: Vec<u8>,
}

impl Xid {
    /// Reads an XA_PREPARE event. The flag is set for `XA COMMIT ... ONE PHASE`, which commits.
    pub fn from_prepare_event(body: &[u8]) -> Result<(Xid, bool), Malformed> {
        let mut cursor = Cursor(body);
        let one_phase = cursor.u8()? != 0;
        let format = cursor.u32()?;
        let lengths = [cursor.u32()? as usize, cursor.u32()? as usize];
        Ok((Xid::read(format, lengths, &mut cursor)?, one_phase))
    }

    pub(crate) fn read(
        format: u32,
        [gtrid, bqual]: [usize; 2],
        cursor: &mut Cursor,
    ) -> Result<Xid, Malformed> {
        Ok(Xid {
            format,
            gtrid: cursor.take(gtrid)?.to_vec(),
            bqual: cursor.take(bqual)?.to_vec(),
        })
    }
}

/// Prints the form that `XA COMMIT` accepts.
impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for part in [&self.gtrid, &self.bqual] {
            f.write_str("X'")?;
            part.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            f.write_str("',")?;
        }
        write!(f, "{}", self.format)
    }
}
