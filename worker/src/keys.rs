//! Many keys in one allocation.

/// Keys, each after its length. The bytes can be stored and taken back as they are.
#[derive(Clone, Debug, Default)]
pub struct KeyList(Vec<u8>);

impl KeyList {
    pub fn push(&mut self, key: &[u8]) {
        self.0.extend_from_slice(&(key.len() as u32).to_le_bytes());
        self.0.extend_from_slice(key);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            let key;
            (key, rest) = tail.split_at(u32::from_le_bytes(*length) as usize);
            Some(key)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Adds the keys of another list's [`as_bytes`](Self::as_bytes).
    pub fn append_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}

impl<'a> FromIterator<&'a [u8]> for KeyList {
    fn from_iter<T: IntoIterator<Item = &'a [u8]>>(keys: T) -> Self {
        let mut list = Self::default();
        keys.into_iter().for_each(|key| list.push(key));
        list
    }
}

/// One database of one cache, the cache given by its place in the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub cache: usize,
    pub db: u32,
    /// The rule wants the fill guard, where there is one.
    pub wants_guard: bool,
}
