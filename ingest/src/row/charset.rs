//! Decodes a column's bytes into the text that the server would send a utf8mb4 client.

use encoding_rs::{DecoderResult, Encoding};

#[derive(Clone, Copy)]
pub(super) enum Charset {
    Utf8,
    /// One character from U+0000 to U+00FF for each byte.
    Binary,
    Utf32,
    /// The web's encoding of the same name, except for the characters on which the two disagree.
    Web {
        encoding: &'static Encoding,
        disputed: fn(char) -> bool,
    },
    /// Only ASCII is known.
    Ascii,
    Unknown,
}

impl Charset {
    pub fn named(name: &str) -> Charset {
        use encoding_rs as web;

        let except = |encoding, disputed| Charset::Web { encoding, disputed };
        let same = |encoding| except(encoding, |_| false);
        match name {
            "utf8mb4" | "utf8mb3" => Charset::Utf8,
            "binary" => Charset::Binary,
            "utf32" => Charset::Utf32,
            "utf16" | "ucs2" => same(web::UTF_16BE),
            "utf16le" => same(web::UTF_16LE),
            "latin1" => same(web::WINDOWS_1252),
            "latin2" => same(web::ISO_8859_2),
            "latin5" => same(web::WINDOWS_1254),
            "latin7" => same(web::ISO_8859_13),
            "cp1250" => same(web::WINDOWS_1250),
            "cp1251" => same(web::WINDOWS_1251),
            "cp1256" => same(web::WINDOWS_1256),
            "cp1257" => same(web::WINDOWS_1257),
            "cp866" => same(web::IBM866),
            "greek" => same(web::ISO_8859_7),
            "hebrew" => same(web::ISO_8859_8),
            "koi8r" => same(web::KOI8_R),
            "koi8u" => same(web::KOI8_U),
            "macroman" => same(web::MACINTOSH),
            "tis620" => same(web::WINDOWS_874),
            "big5" => same(web::BIG5),
            "gb2312" | "gbk" => same(web::GBK),
            "gb18030" => same(web::GB18030),
            "sjis" | "cp932" => same(web::SHIFT_JIS),
            "ujis" | "eucjpms" => same(web::EUC_JP),
            "euckr" => same(web::EUC_KR),
            "ascii" | "armscii8" | "cp850" | "cp852" | "dec8" | "geostd8" | "hp8" | "keybcs2"
            | "macce" => Charset::Ascii,
            _ => Charset::Unknown,
        }
    }

    /// The most bytes that a character of the named set takes.
    pub fn max_bytes(name: &str) -> usize {
        match name {
            "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => 4,
            "utf8mb3" | "ujis" | "eucjpms" => 3,
            "ucs2" | "big5" | "gb2312" | "gbk" | "sjis" | "cp932" | "euckr" => 2,
            _ => 1,
        }
    }

    pub fn exceeds_utf8mb3(name: &str) -> bool {
        name == "binary" || Charset::max_bytes(name) == 4
    }

    /// Borrows `bytes` when they already are the text. `buffer` is empty.
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], buffer: &'a mut String) -> Option<&'a str> {
        if let Charset::Utf8 = self {
            return std::str::from_utf8(bytes).ok();
        }
        self.append(bytes, buffer)?;
        Some(buffer)
    }

    pub fn append(self, bytes: &[u8], out: &mut String) -> Option<()> {
        match self {
            Charset::Ascii if !bytes.is_ascii() => return None,
            Charset::Utf8 | Charset::Ascii => out.push_str(std::str::from_utf8(bytes).ok()?),
            Charset::Binary => out.extend(bytes.iter().copied().map(char::from)),
            Charset::Utf32 => {
                for unit in bytes.chunks(4) {
                    out.push(char::from_u32(u32::from_be_bytes(unit.try_into().ok()?))?);
                }
            }
            Charset::Web { encoding, disputed } => {
                let start = out.len();
                let mut decoder = encoding.new_decoder_without_bom_handling();
                out.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len())?);
                let (result, _) = decoder.decode_to_string_without_replacement(bytes, out, true);
                if result != DecoderResult::InputEmpty || out[start..].chars().any(disputed) {
                    return None;
                }
            }
            Charset::Unknown => return None,
        }
        Some(())
    }
}
