//! A key with its value and deadline, in one allocation behind one pointer.
//!
//! ```text
//! header (8) | deadline (8, if any) | Vec<u8> or Collection (if not inline) | key | inline string
//! ```
//!
//! Invariant: the header describes the allocation exactly, every part that it names is initialised,
//! and the entry owns it all, as a `Box` would.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;

use super::kind::Kind;
use crate::error::{Error, Result};
use crate::memory::allocation_size;
use crate::value::Collection;

const ALIGN: usize = 8;
const _: () = assert!(align_of::<Collection>() == ALIGN && align_of::<Vec<u8>>() == ALIGN);

/// The allocator gives anything larger whole pages of its own.
const LARGEST_RELOCATED: usize = 14 << 10;

const BUFFER: u32 = 1;
const COLLECTION: u32 = 2;
const HAS_DEADLINE: u32 = 4;
/// Tells a snapshot whether it has this entry: see `capture.rs`.
const COLOUR: u32 = 8;
const FLAG_BITS: u32 = 4;
const FLAGS: u32 = (1 << FLAG_BITS) - 1;
/// The width of the record of use that eviction keeps in each entry.
pub const USAGE_BITS: u32 = 32 - FLAG_BITS;

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// The flags, with the record of use above them.
    meta: u32,
    /// For an inline string, its length above the key's, 16 bits each. Otherwise the key's length.
    lengths: u32,
}

impl Header {
    #[inline]
    fn is_inline(self) -> bool {
        self.meta & (BUFFER | COLLECTION) == 0
    }

    #[inline]
    fn body_offset(self) -> usize {
        size_of::<Self>() + usize::from(self.meta & HAS_DEADLINE != 0) * size_of::<i64>()
    }

    /// The key's offset and length, and the length of the inline string after it.
    #[inline]
    fn key_span(self) -> (usize, usize, usize) {
        let (body, lengths) = (self.body_offset(), self.lengths as usize);
        if self.is_inline() {
            (body, lengths & 0xffff, lengths >> 16)
        } else if self.meta & BUFFER != 0 {
            (body + size_of::<Vec<u8>>(), lengths, 0)
        } else {
            (body + size_of::<Collection>(), lengths, 0)
        }
    }

    #[inline]
    fn size(self) -> usize {
        let (key_offset, key_len, inline_len) = self.key_span();
        key_offset + key_len + inline_len
    }

    /// Rounded as the allocator would round it anyway, so that more overwrites fit in place.
    #[inline]
    fn layout(self) -> Layout {
        Layout::from_size_align(self.size().next_multiple_of(16), ALIGN).expect("under 5 GiB")
    }

    #[inline]
    fn with_deadline(mut self, deadline: Option<i64>) -> Self {
        self.meta = self.meta & !HAS_DEADLINE | deadline.map_or(0, |_| HAS_DEADLINE);
        self
    }

    #[inline]
    fn for_inline(key_len: usize, value_len: usize) -> Option<Self> {
        let (key_len, value_len) = (u16::try_from(key_len).ok()?, u16::try_from(value_len).ok()?);
        let lengths = u32::from(value_len) << 16 | u32::from(key_len);
        Some(Self { meta: 0, lengths })
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    String(&'a [u8]),
    Collection(&'a Collection),
}

pub struct Entry(NonNull<u8>);

// SAFETY: an entry owns its contents, which are `Send` and `Sync`, and changes them only by `&mut`.
unsafe impl Send for Entry where Collection: Send {}
// SAFETY: as above.
unsafe impl Sync for Entry where Collection: Sync {}

impl Entry {
    /// Allocates and writes the header and deadline. The caller must write all that follows them.
    #[inline]
    unsafe fn allocate(header: Header, deadline: Option<i64>) -> Self {
        let layout = header.with_deadline(deadline).layout();
        // SAFETY: the layout is never empty, and has room for the header and deadline.
        unsafe {
            let start = NonNull::new(alloc::alloc(layout));
            let mut entry = Self(start.unwrap_or_else(|| alloc::handle_alloc_error(layout)));
            entry.write_head(header, deadline);
            entry
        }
    }

    /// The allocation must have the layout of `header` with this deadline.
    #[inline]
    unsafe fn write_head(&mut self, header: Header, deadline: Option<i64>) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.0.cast().write(header.with_deadline(deadline));
            if let Some(deadline) = deadline {
                self.0.add(size_of::<Header>()).cast().write(deadline);
            }
        }
    }

    /// `bytes` must fit the allocation at `offset`.
    #[inline]
    unsafe fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        let source = NonNull::from(bytes).cast();
        // SAFETY: by the caller's promise; `&mut self` rules out overlap.
        unsafe { (self.0.add(offset)).copy_from_nonoverlapping(source, bytes.len()) }
    }

    /// `T` must be the type that `shape` names.
    unsafe fn holding<T>(shape: u32, key: &[u8], body: T, deadline: Option<i64>) -> Self {
        let header = Header {
            meta: shape,
            lengths: u32::try_from(key.len()).expect("arguments are under 4 GiB"),
        };
        // SAFETY: the body and the key are all that follows the head, and the header sizes both.
        unsafe {
            let mut entry = Self::allocate(header, deadline);
            entry.body().write(body);
            entry.write_bytes(entry.header().key_span().0, key);
            entry
        }
    }

    #[inline]
    pub fn of_string(key: &[u8], value: &[u8], deadline: Option<i64>) -> Self {
        let Some(header) = Header::for_inline(key.len(), value.len()) else {
            return Self::of_buffer(key, value.to_vec(), deadline);
        };
        // SAFETY: the key and the string are all that follows the head, and the header sizes both.
        unsafe {
            let mut entry = Self::allocate(header, deadline);
            let key_offset = entry.header().body_offset();
            entry.write_bytes(key_offset, key);
            entry.write_bytes(key_offset + key.len(), value);
            entry
        }
    }

    /// A string that can grow in place.
    pub fn of_buffer(key: &[u8], value: Vec<u8>, deadline: Option<i64>) -> Self {
        // SAFETY: the shape names the type.
        unsafe { Self::holding(BUFFER, key, value, deadline) }
    }

    pub fn of_collection(key: &[u8], value: Collection, deadline: Option<i64>) -> Self {
        // SAFETY: the shape names the type.
        unsafe { Self::holding(COLLECTION, key, value, deadline) }
    }

    #[inline]
    fn header(&self) -> Header {
        // SAFETY: every entry starts with a header.
        unsafe { self.0.cast().read() }
    }

    #[inline]
    fn body<T>(&self) -> NonNull<T> {
        // SAFETY: the offset is within the allocation, or at its end.
        unsafe { self.0.add(self.header().body_offset()).cast() }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let (offset, len, _) = self.header().key_span();
        // SAFETY: the header says where the key is.
        unsafe { slice::from_raw_parts(self.0.add(offset).as_ptr(), len) }
    }

    /// In Unix milliseconds.
    #[inline]
    pub fn deadline(&self) -> Option<i64> {
        // SAFETY: the flag says that a deadline follows the header.
        let read = || unsafe { self.0.add(size_of::<Header>()).cast().read() };
        (self.header().meta & HAS_DEADLINE != 0).then(read)
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        let header = self.header();
        // SAFETY: the header says which kind of value there is, and where.
        unsafe {
            if header.is_inline() {
                let (key_offset, key_len, len) = header.key_span();
                let start = self.0.add(key_offset + key_len);
                Value::String(slice::from_raw_parts(start.as_ptr(), len))
            } else if header.meta & BUFFER != 0 {
                Value::String(self.body::<Vec<u8>>().as_ref())
            } else {
                Value::Collection(self.body().as_ref())
            }
        }
    }

    #[inline]
    pub fn collection_mut(&mut self) -> Option<&mut Collection> {
        // SAFETY: the flag says that the body is a collection.
        (self.header().meta & COLLECTION != 0).then(|| unsafe { self.body().as_mut() })
    }

    fn buffer_mut(&mut self) -> Option<&mut Vec<u8>> {
        // SAFETY: the flag says that the body is a vector.
        (self.header().meta & BUFFER != 0).then(|| unsafe { self.body().as_mut() })
    }

    #[inline]
    pub fn usage(&self) -> u32 {
        self.header().meta >> FLAG_BITS
    }

    #[inline]
    pub fn set_usage(&mut self, usage: u32) {
        let mut header = self.header();
        header.meta = header.meta & FLAGS | usage << FLAG_BITS;
        // SAFETY: the flags and lengths are unchanged.
        unsafe { self.0.cast().write(header) }
    }

    #[inline]
    pub fn colour(&self) -> bool {
        self.header().meta & COLOUR != 0
    }

    #[inline]
    pub fn set_colour(&mut self, colour: bool) {
        let mut header = self.header();
        header.meta = header.meta & !COLOUR | (u32::from(colour) * COLOUR);
        // SAFETY: the colour has no bearing on the layout.
        unsafe { self.0.cast().write(header) }
    }

    /// Replaces an inline string without allocating, if the new one takes the same room.
    #[inline]
    pub fn overwrite(&mut self, value: &[u8], deadline: Option<i64>) -> bool {
        let old = self.header();
        let (key_offset, key_len, _) = old.key_span();
        let Some(mut new) = Header::for_inline(key_len, value.len()) else {
            return false;
        };
        new.meta = old.meta;
        let same_head = deadline.is_some() == (old.meta & HAS_DEADLINE != 0);
        let fits = old.is_inline() && same_head && new.layout() == old.layout();
        if fits {
            // SAFETY: the layout and the key's place are unchanged.
            unsafe {
                self.write_head(new, deadline);
                self.write_bytes(key_offset + key_len, value);
            }
        }
        fits
    }

    pub fn set_deadline(&mut self, deadline: Option<i64>) {
        if deadline.is_some() == self.deadline().is_some() {
            // SAFETY: the layout is unchanged.
            unsafe { self.write_head(self.header(), deadline) }
        } else {
            self.reallocate(deadline);
        }
    }

    /// Moves the entry to a new allocation.
    fn reallocate(&mut self, deadline: Option<i64>) {
        let header = self.header();
        // SAFETY: all that follows the head is moved bit for bit, and the old allocation is freed
        // without dropping what was moved out of it.
        unsafe {
            let new = Self::allocate(header, deadline);
            let len = header.size() - header.body_offset();
            new.body::<u8>().copy_from_nonoverlapping(self.body(), len);
            let old = ManuallyDrop::new(std::mem::replace(self, new));
            alloc::dealloc(old.0.as_ptr(), header.layout());
        }
    }

    /// The same value, deadline and record of use under another key.
    pub fn renamed(mut self, key: &[u8]) -> Self {
        let (header, deadline) = (self.header(), self.deadline());
        let mut renamed = if let Some(buffer) = self.buffer_mut() {
            Self::of_buffer(key, std::mem::take(buffer), deadline)
        } else if let Value::String(value) = self.value() {
            Self::of_string(key, value, deadline)
        } else {
            let old = ManuallyDrop::new(self);
            // SAFETY: the body is a collection, which is moved out before its place is freed.
            let collection = unsafe {
                let collection = old.body().read();
                alloc::dealloc(old.0.as_ptr(), header.layout());
                collection
            };
            Self::of_collection(key, collection, deadline)
        };
        renamed.set_usage(header.meta >> FLAG_BITS);
        renamed
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch_entry(self.address());
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        let header = self.header();
        // SAFETY: the flags say what the body is, and the header gives the allocation's layout.
        unsafe {
            if header.meta & BUFFER != 0 {
                self.body::<Vec<u8>>().drop_in_place();
            } else if header.meta & COLLECTION != 0 {
                self.body::<Collection>().drop_in_place();
            }
            alloc::dealloc(self.0.as_ptr(), header.layout());
        }
    }
}

/// Asks the processor to load a cache line. It is only a hint, so any address will do.
#[inline]
pub fn prefetch(address: usize) {
    let line = std::ptr::without_provenance::<i8>(address);
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Starts loading the lines that a lookup and a short value will need.
#[inline]
pub fn prefetch_entry(address: usize) {
    prefetch(address);
    prefetch(address + 64);
    prefetch(address + 95);
}

impl Entry {
    #[inline]
    pub fn string(&self) -> Result<&[u8]> {
        match self.value() {
            Value::String(value) => Ok(value),
            Value::Collection(_) => Err(Error::WRONG_TYPE),
        }
    }

    #[inline]
    pub fn collection<T: Kind>(&self) -> Result<&T> {
        match self.value() {
            Value::Collection(collection) => T::of(collection).ok_or(Error::WRONG_TYPE),
            Value::String(_) => Err(Error::WRONG_TYPE),
        }
    }

    /// The string as a vector, moving it out of line if need be.
    pub fn string_mut(&mut self) -> Result<&mut Vec<u8>> {
        if self.is_inline() {
            let mut moved = Self::of_buffer(self.key(), self.string()?.to_vec(), self.deadline());
            moved.set_usage(self.usage());
            moved.set_colour(self.colour());
            *self = moved;
        }
        self.buffer_mut().ok_or(Error::WRONG_TYPE)
    }

    pub fn is_inline(&self) -> bool {
        self.header().is_inline()
    }

    pub fn type_name(&self) -> &'static str {
        match self.value() {
            Value::String(_) => "string",
            Value::Collection(collection) => collection.type_name(),
        }
    }

    /// When the key or one of its fields next expires. `i64::MAX` is never.
    #[inline]
    pub fn next_deadline(&self) -> i64 {
        let of_field = match self.value() {
            Value::Collection(collection) => collection.next_field_deadline(),
            Value::String(_) => None,
        };
        (self.deadline().unwrap_or(i64::MAX)).min(of_field.unwrap_or(i64::MAX))
    }

    #[inline]
    pub fn is_expired(&self, now: i64) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    /// A deep copy under another key.
    pub fn copied(&self, key: &[u8]) -> Self {
        match self.value() {
            Value::String(value) => Self::of_string(key, value, self.deadline()),
            Value::Collection(value) => Self::of_collection(key, value.clone(), self.deadline()),
        }
    }

    /// Moves the entry and its value to new allocations, unless they are too large to share a page
    /// with others or to copy without a pause.
    pub fn relocate(&mut self) {
        if self.header().size() <= LARGEST_RELOCATED {
            self.reallocate(self.deadline());
        }
        if let Some(buffer) = self.buffer_mut() {
            if buffer.len() <= LARGEST_RELOCATED {
                *buffer = buffer.to_vec();
            }
        } else if let Some(collection) = self.collection_mut()
            && collection.heap_bytes() <= 8 * LARGEST_RELOCATED
        {
            *collection = collection.clone();
        }
    }

    /// The memory that the entry and its value take.
    pub fn allocated_bytes(&self) -> usize {
        let outside = match self.value() {
            Value::String(_) if self.is_inline() => 0,
            Value::String(value) => allocation_size(value.len()),
            Value::Collection(collection) => collection.heap_bytes(),
        };
        allocation_size(self.header().layout().size()) + outside
    }
}
