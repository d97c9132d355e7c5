//! The sizes that slots come in.

pub const SLAB_BYTES: usize = 16 << 10;
const SMALLEST_SLOT: usize = 24;
/// Up to here slots come in every even size.
pub const LARGEST_FINE_SLOT: usize = 256;
/// Seven to a slab. With fewer, the sizes would be nearly as far apart as jemalloc's.
pub const LARGEST_SLOT: usize = slot_bytes(SLAB_BYTES / 7 - 8);
pub const MOST_SLOTS: usize = SLAB_BYTES / SMALLEST_SLOT;
pub const CLASSES: usize = TABLES.classes;

/// A multiple of 8 stays one, so that its slots are aligned. A larger slot is widened to use the
/// end of the slab, which makes for fewer classes at no cost.
const fn slot_bytes(bytes: usize) -> usize {
    if bytes <= SMALLEST_SLOT {
        SMALLEST_SLOT
    } else if bytes <= LARGEST_FINE_SLOT {
        bytes.next_multiple_of(2)
    } else {
        let slots = SLAB_BYTES / bytes.next_multiple_of(8);
        SLAB_BYTES / slots / 8 * 8
    }
}

struct Tables {
    /// By half the size, rounded up.
    class_of: [u8; LARGEST_SLOT / 2 + 1],
    slot_bytes: [u16; 256],
    slots: [u16; 256],
    classes: usize,
}

static TABLES: Tables = {
    let mut tables = Tables {
        class_of: [0; _],
        slot_bytes: [0; _],
        slots: [0; _],
        classes: 0,
    };
    let (mut half, mut slot) = (0, 0);
    while half < tables.class_of.len() {
        if slot_bytes(2 * half) > slot {
            slot = slot_bytes(2 * half);
            tables.slot_bytes[tables.classes] = slot as u16;
            tables.slots[tables.classes] = (SLAB_BYTES / slot) as u16;
            tables.classes += 1;
        }
        tables.class_of[half] = (tables.classes - 1) as u8;
        half += 1;
    }
    tables
};

#[derive(Clone, Copy, Default)]
pub struct Class(u8);

impl Class {
    /// The smallest that holds `bytes`, if any does.
    #[inline]
    pub fn holding(bytes: usize) -> Option<Self> {
        TABLES.class_of.get(bytes.div_ceil(2)).copied().map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn slot_bytes(self) -> usize {
        TABLES.slot_bytes[self.index()].into()
    }

    /// How many fit in a slab.
    #[inline]
    pub fn slots(self) -> usize {
        TABLES.slots[self.index()].into()
    }
}
