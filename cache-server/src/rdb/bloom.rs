//! Bloom filters in RedisBloom's two serial forms: the module value of RDB, and the header that
//! BF.SCANDUMP sends ahead of the bits.

use std::io::{self, BufRead, Write};

use super::error::{Error, Result, ensure};
use super::wire::{Reader, Writer};
use crate::value::bloom::{Bloom, Layer, LayerShape, MAX_BYTES};

pub const MODULE_VERSION: u16 = 4;

/// The options for layers of any size and 64-bit hashes. Only RedisBloom 1 made filters without them.
const CURRENT_OPTIONS: u64 = 0b0101;
const NOT_SCALING: u64 = 0b1000;

/// In a module value, a tag precedes each item.
const TAG_END: u64 = 0;
const TAG_UNSIGNED: u64 = 2;
const TAG_DOUBLE: u64 = 4;
const TAG_STRING: u64 = 5;

const WHAT: &str = "Bloom filter";

/// The number of layers, the options and the expansion, which both forms give in this order.
fn summary(filter: &Bloom) -> [u64; 3] {
    let layers = filter.layers().len() as u64;
    match filter.expansion() {
        Some(expansion) => [layers, CURRENT_OPTIONS, expansion.into()],
        None => [layers, CURRENT_OPTIONS | NOT_SCALING, 0],
    }
}

fn assemble(items: u64, options: u64, expansion: u64, layers: Vec<Layer>) -> Result<Bloom> {
    ensure(options & !NOT_SCALING == CURRENT_OPTIONS, WHAT)?;
    let expansion = (options & NOT_SCALING == 0).then_some(expansion as u32);
    let filter = Bloom::restore(layers, expansion).filter(|filter| filter.items() == items);
    filter.ok_or(Error::Damaged(WHAT))
}

pub fn write(out: &mut Writer<impl Write>, filter: &Bloom) -> io::Result<()> {
    let unsigned = |out: &mut Writer<_>, number| {
        out.length(TAG_UNSIGNED)?;
        out.length(number)
    };
    let double = |out: &mut Writer<_>, number| {
        out.length(TAG_DOUBLE)?;
        out.double(number)
    };
    unsigned(out, filter.items())?;
    for number in summary(filter) {
        unsigned(out, number)?;
    }
    for layer in filter.layers() {
        let shape = layer.shape();
        unsigned(out, shape.capacity)?;
        double(out, shape.error_rate)?;
        unsigned(out, shape.hashes.into())?;
        double(out, shape.bits_per_item())?;
        unsigned(out, shape.bytes * 8)?;
        unsigned(out, 0)?;
        out.length(TAG_STRING)?;
        out.string(layer.bits())?;
        unsigned(out, shape.items)?;
    }
    out.length(TAG_END)
}

fn tagged<R: BufRead>(input: &mut Reader<R>, tag: u64) -> Result<&mut Reader<R>> {
    ensure(input.length()? == tag, WHAT)?;
    Ok(input)
}

fn unsigned(input: &mut Reader<impl BufRead>) -> Result<u64> {
    tagged(input, TAG_UNSIGNED)?.length()
}

pub fn read(input: &mut Reader<impl BufRead>) -> Result<Bloom> {
    let items = unsigned(input)?;
    let count = unsigned(input)?;
    let options = unsigned(input)?;
    let expansion = unsigned(input)?;
    let layers = (0..count)
        .map(|_| read_layer(input))
        .collect::<Result<_>>()?;
    tagged(input, TAG_END)?;
    assemble(items, options, expansion, layers)
}

fn read_layer(input: &mut Reader<impl BufRead>) -> Result<Layer> {
    let capacity = unsigned(input)?;
    let error_rate = tagged(input, TAG_DOUBLE)?.double()?;
    let hashes = unsigned(input)?.try_into().unwrap_or(0);
    let _bits_per_item = tagged(input, TAG_DOUBLE)?.double()?;
    let bit_count = unsigned(input)?;
    let power_of_two = unsigned(input)?;
    ensure(bit_count % 8 == 0 && power_of_two == 0, WHAT)?;
    let bits = tagged(input, TAG_STRING)?.string()?;
    let shape = LayerShape {
        capacity,
        error_rate,
        hashes,
        bytes: bit_count / 8,
        items: unsigned(input)?,
    };
    Layer::restore(shape, bits).ok_or(Error::Damaged(WHAT))
}

/// Everything about a filter but its bits, as packed little-endian numbers.
pub fn header(filter: &Bloom) -> Vec<u8> {
    let mut header = filter.items().to_le_bytes().to_vec();
    for number in summary(filter) {
        header.extend((number as u32).to_le_bytes());
    }
    for shape in filter.layers().iter().map(Layer::shape) {
        header.extend(shape.bytes.to_le_bytes());
        header.extend((shape.bytes * 8).to_le_bytes());
        header.extend(shape.items.to_le_bytes());
        header.extend(shape.error_rate.to_le_bytes());
        header.extend(shape.bits_per_item().to_le_bytes());
        header.extend(shape.hashes.to_le_bytes());
        header.extend(shape.capacity.to_le_bytes());
        header.push(0);
    }
    header
}

/// The filter that a [`header`] describes, with every bit clear.
pub fn from_header(header: &[u8]) -> Result<Bloom> {
    let input = &mut Reader::new(header);
    let items = u64::from_le_bytes(input.array()?);
    let mut small = || input.array().map(u32::from_le_bytes).map(u64::from);
    let count = small()?;
    let options = small()?;
    let expansion = small()?;
    let mut layers = Vec::new();
    let mut bytes = 0;
    for _ in 0..count {
        let shape = shape_in_header(input)?;
        bytes += shape.bytes;
        ensure(bytes <= MAX_BYTES, WHAT)?;
        layers.push(Layer::empty(shape));
    }
    ensure(input.offset() == header.len() as u64, WHAT)?;
    assemble(items, options, expansion, layers)
}

fn shape_in_header(input: &mut Reader<&[u8]>) -> Result<LayerShape> {
    let mut large = || input.array().map(u64::from_le_bytes);
    let bytes = large()?;
    let bit_count = large()?;
    let items = large()?;
    let error_rate = input.double()?;
    let _bits_per_item = input.double()?;
    let shape = LayerShape {
        hashes: u32::from_le_bytes(input.array()?),
        capacity: u64::from_le_bytes(input.array()?),
        error_rate,
        bytes,
        items,
    };
    let power_of_two = input.byte()?;
    ensure(
        shape.is_sound() && bit_count == bytes * 8 && power_of_two == 0,
        WHAT,
    )?;
    Ok(shape)
}
