//! Builds a value from any of the forms that RDB has for it.

use std::io::BufRead;

use super::error::{Error, Result, ensure};
use super::format::{self, Dialect};
use super::packed::{Item, Packing};
use super::wire::Reader;
use super::{bloom, stream};
use crate::number::parse_f64_lenient;
use crate::value::{Bloom, Collection, End, Hash, Limits, List, Set, SortedSet};

#[derive(Debug)]
pub enum Loaded {
    String(Vec<u8>),
    Collection(Collection),
}

/// Reads the value that follows the type byte `kind`. Hash fields keep deadlines that have passed.
pub fn read_value(
    input: &mut Reader<impl BufRead>,
    kind: u8,
    dialect: Dialect,
    limits: &Limits,
) -> Result<Loaded> {
    use Collection::{Bloom, Hash, List, Set, SortedSet, Stream};
    use format::*;
    let mut from = Source { input, limits };
    let collection = match kind {
        STRING => return from.input.string().map(Loaded::String),
        LIST => List(from.list()?),
        LIST_OF_ZIPLISTS => List(from.packed_list(Packing::Ziplist)?),
        LIST_OF_LISTPACKS => List(from.packed_list(Packing::Listpack)?),
        SET => Set(from.set()?),
        SET_INTSET => Set(from.packed_set(Packing::Intset)?),
        SET_LISTPACK => Set(from.packed_set(Packing::Listpack)?),
        SORTED_SET => SortedSet(from.sorted_set()?),
        SORTED_SET_ZIPLIST => SortedSet(from.packed_sorted_set(Packing::Ziplist)?),
        SORTED_SET_LISTPACK => SortedSet(from.packed_sorted_set(Packing::Listpack)?),
        HASH => Hash(from.hash(Deadlines::None)?),
        HASH_ZIPLIST => Hash(from.packed_hash(Packing::Ziplist, 2)?),
        HASH_LISTPACK => Hash(from.packed_hash(Packing::Listpack, 2)?),
        MODULE => Bloom(from.module()?),
        STREAM | STREAM_WITH_COUNTERS | STREAM_WITH_ACTIVITY => {
            Stream(stream::read(from.input, kind, limits)?)
        }
        VALKEY_HASH_WITH_DEADLINES if dialect == Dialect::Valkey => {
            Hash(from.hash(Deadlines::After)?)
        }
        _ if dialect == Dialect::Valkey => return Err(Error::UnknownType(kind)),
        HASH_WITH_DEADLINES => {
            let earliest = from.input.milliseconds()?;
            Hash(from.hash(Deadlines::Before { earliest })?)
        }
        HASH_LISTPACK_WITH_DEADLINES => {
            let _earliest = from.input.milliseconds()?;
            Hash(from.packed_hash(Packing::Listpack, 3)?)
        }
        STREAM_WITH_PRODUCERS | STREAM_WITH_RELEASED => {
            Stream(stream::read(from.input, kind, limits)?)
        }
        _ => return Err(Error::UnknownType(kind)),
    };
    if collection.is_empty() {
        return Err(Error::Empty);
    }
    Ok(Loaded::Collection(collection))
}

/// Where a hash keeps each field's deadline.
#[derive(Clone, Copy)]
enum Deadlines {
    None,
    /// Zero for none, or else one more than its distance from the earliest.
    Before {
        earliest: i64,
    },
    /// -1 for none.
    After,
}

struct Source<'a, R> {
    input: &'a mut Reader<R>,
    limits: &'a Limits,
}

impl<R: BufRead> Source<'_, R> {
    /// Reads a count and then that many strings. `take` reads whatever follows each.
    fn each(&mut self, mut take: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        let mut string = Vec::new();
        for _ in 0..self.input.length()? {
            self.input.string_into(&mut string)?;
            take(self, &string)?;
        }
        Ok(())
    }

    /// Reads a packed string, and passes on its items in groups of `width`.
    fn groups(
        &mut self,
        packing: Packing,
        width: usize,
        mut take: impl FnMut(&Self, &[Item]) -> Result<()>,
    ) -> Result<()> {
        let packed = self.input.string()?;
        let items = packing.unpack(&packed)?;
        ensure(items.len() % width == 0, "count of packed elements")?;
        items.chunks(width).try_for_each(|group| take(self, group))
    }

    fn list(&mut self) -> Result<List> {
        let mut list = List::default();
        self.each(|_, element| {
            list.push(End::Back, element);
            Ok(())
        })?;
        Ok(list)
    }

    fn packed_list(&mut self, packing: Packing) -> Result<List> {
        const ONE_ELEMENT: u64 = 1;
        const PACKED: u64 = 2;
        let mut list = List::default();
        for _ in 0..self.input.length()? {
            let node = match packing {
                Packing::Listpack => self.input.length()?,
                _ => PACKED,
            };
            match node {
                ONE_ELEMENT => list.push(End::Back, &self.input.string()?),
                PACKED => self.groups(packing, 1, |_, group| {
                    list.push(End::Back, &group[0].text());
                    Ok(())
                })?,
                _ => return Err(Error::Damaged("list node")),
            }
        }
        Ok(list)
    }

    fn add_member(&self, set: &mut Set, member: &[u8]) -> Result<()> {
        ensure(set.insert(member, self.limits), "set: a member is repeated")
    }

    fn set(&mut self) -> Result<Set> {
        let mut set = Set::default();
        self.each(|from, member| from.add_member(&mut set, member))?;
        Ok(set)
    }

    fn packed_set(&mut self, packing: Packing) -> Result<Set> {
        let mut set = Set::default();
        self.groups(packing, 1, |from, group| {
            from.add_member(&mut set, &group[0].text())
        })?;
        Ok(set)
    }

    fn add_scored(&self, set: &mut SortedSet, member: &[u8], score: f64) -> Result<()> {
        ensure(!score.is_nan(), "sorted set: a score is not a number")?;
        let is_new = set.insert(member, score, self.limits).is_none();
        ensure(is_new, "sorted set: a member is repeated")
    }

    fn sorted_set(&mut self) -> Result<SortedSet> {
        let mut set = SortedSet::default();
        self.each(|from, member| {
            let score = from.input.double()?;
            from.add_scored(&mut set, member, score)
        })?;
        Ok(set)
    }

    fn packed_sorted_set(&mut self, packing: Packing) -> Result<SortedSet> {
        let mut set = SortedSet::default();
        self.groups(packing, 2, |from, group| {
            let score = match group[1] {
                Item::Integer(score) => score as f64,
                Item::Bytes(text) => parse_f64_lenient(text).unwrap_or(f64::NAN),
            };
            from.add_scored(&mut set, &group[0].text(), score)
        })?;
        Ok(set)
    }

    fn add_field(
        &self,
        hash: &mut Hash,
        field: &[u8],
        value: &[u8],
        deadline: Option<i64>,
    ) -> Result<()> {
        ensure(
            hash.insert(field, value, self.limits),
            "hash: a field is repeated",
        )?;
        if let Some(deadline) = deadline {
            ensure(deadline >= 0, "hash: a deadline is out of range")?;
            hash.set_deadline(field, deadline);
        }
        Ok(())
    }

    fn hash(&mut self, deadlines: Deadlines) -> Result<Hash> {
        let mut hash = Hash::default();
        let mut field = Vec::new();
        let mut value = Vec::new();
        for _ in 0..self.input.length()? {
            let mut deadline = None;
            if let Deadlines::Before { earliest } = deadlines {
                let distance = self.input.length()?.checked_sub(1);
                deadline = distance.map(|distance| earliest.wrapping_add_unsigned(distance));
            }
            self.input.string_into(&mut field)?;
            self.input.string_into(&mut value)?;
            if let Deadlines::After = deadlines {
                deadline = Some(self.input.milliseconds()?).filter(|deadline| *deadline != -1);
            }
            self.add_field(&mut hash, &field, &value, deadline)?;
        }
        Ok(hash)
    }

    /// A third item in each group is a deadline, or zero for none.
    fn packed_hash(&mut self, packing: Packing, width: usize) -> Result<Hash> {
        let mut hash = Hash::default();
        self.groups(packing, width, |from, group| {
            let deadline = group.get(2).map(|item| item.integer().unwrap_or(-1));
            let deadline = deadline.filter(|deadline| *deadline != 0);
            from.add_field(&mut hash, &group[0].text(), &group[1].text(), deadline)
        })?;
        Ok(hash)
    }

    fn module(&mut self) -> Result<Bloom> {
        let (name, version) = format::module_name(self.input.length()?);
        if (name.as_str(), version) != (Bloom::TYPE_NAME, bloom::MODULE_VERSION) {
            return Err(Error::UnknownModule { name, version });
        }
        bloom::read(self.input)
    }
}
