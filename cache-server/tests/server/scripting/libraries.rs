//! cjson, cmsgpack, struct, bit and math.random, against Redis's own on seeded and damaged input.

use fastrand::Rng;
use unstale_tests::rounds;

use super::{agree_on_scripts, eval};
use crate::oracle::Pair;

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(choices.split(' '))).unwrap()
}

fn number(rng: &mut Rng) -> String {
    match rng.u8(..4) {
        0 => (rng.i64(..) >> rng.u32(..64)).to_string(),
        1 => format!("{}e{}", rng.i32(-999..999), rng.i32(-20..20)),
        2 => (rng.f64() * 1000.0).to_string(),
        _ => pick(
            rng,
            "0 -0.0 127 128 255 256 -32 -33 -128 -129 65535 65536 0.5 1e14",
        )
        .to_owned(),
    }
}

/// Objects have one field at most, as the order of several depends on Lua's hash function.
fn json(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => pick(rng, "null true false {} []").to_owned(),
        1 | 2 => number(rng),
        3 => {
            let pieces = r#"a é / \/ \n \" \\ \u0000 \u007f \u20ac \ud83d\ude00 0123456789abcdef"#;
            let text: String = (0..rng.u8(..6)).map(|_| pick(rng, pieces)).collect();
            format!("\"{text}\"")
        }
        4 => format!("{{\"k\" : {}}}", json(rng, depth - 1)),
        _ => {
            let items: Vec<_> = (0..rng.u8(..18) / depth)
                .map(|_| json(rng, depth - 1))
                .collect();
            format!("[{}]", items.join(", "))
        }
    }
}

fn damaged(rng: &mut Rng, bytes: &[u8], alphabet: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let (at, byte) = (rng.usize(..bytes.len()), *rng.choice(alphabet).unwrap());
    match rng.u8(..3) {
        0 => bytes.truncate(at),
        1 => bytes[at] = byte,
        _ => bytes.insert(at, byte),
    }
    bytes
}

#[test]
fn json_and_messagepack_agree() {
    let mut pair = Pair::start();
    let tags = b"\x00\x7f\x81\x90\x92\xa3\xc0\xc1\xc3\xca\xcb\xcc\xcd\xd0\xd1\xd3\xd9\xda\xe0";
    for seed in rounds(400) {
        let rng = &mut Rng::with_seed(seed);
        let text = json(rng, 2).into_bytes();
        let broken = damaged(rng, &text, b"[]{},:\"\\-+.e0nu \x00\xff");
        for input in [&text, &broken] {
            pair.agree_on(&eval(
                "return cjson.encode(cjson.decode(ARGV[1]))",
                &[input],
            ));
        }
        let packed = pair.agree_on(&eval(
            "return cmsgpack.pack(cjson.decode(ARGV[1]))",
            &[&text],
        ));
        for input in [packed.text(), &damaged(rng, packed.text(), tags)] {
            // Redis misreads unsigned integers from 2^63 up as negative.
            if input
                .windows(2)
                .any(|pair| matches!(pair, [0xcf, 0x80..=0xff]))
            {
                continue;
            }
            let script = "local next, value = cmsgpack.unpack_one(ARGV[1]) \
                          return {next, #cmsgpack.pack(value), type(value) == 'table' or cmsgpack.pack(value)}";
            pair.agree_on(&eval(script, &[input]));
        }
    }
}

#[test]
fn struct_and_bit_agree() {
    let mut pair = Pair::start();
    for seed in rounds(400) {
        let rng = &mut Rng::with_seed(seed);
        let options = "< > ! !2 !4 x b B h H l L T i I i3 I5 i8 f d s c c2 c0";
        let format: String = (0..rng.u8(..5)).map(|_| pick(rng, options)).collect();
        let values: Vec<_> = (0..5)
            .map(|_| (rng.i64(..) >> rng.u32(12..64)).to_string())
            .collect();
        let (operation, values) = (
            "band bor bxor bnot bswap lshift rshift arshift rol ror tobit tohex",
            values.join(","),
        );
        let scripts = format!(
            "return struct.size('{format}')
            return struct.pack('{format}', {values})
            return cmsgpack.pack(struct.unpack('{format}', struct.pack('{format}', {values})))
            return bit.{}({values})
            math.randomseed({seed}) return {{math.random(1000), math.random(-5, 5), math.random() * 1e9}}",
            pick(rng, operation)
        );
        agree_on_scripts(&mut pair, &scripts);
    }
}

#[test]
fn settings_and_misuse_agree() {
    agree_on_scripts(
        &mut Pair::start(),
        "return cjson.encode({1, nil, 3, cjson.null})
        return cjson.encode({[100]=1})
        return cjson.encode({[1.5]=1})
        return cjson.encode({[true]=1})
        return cjson.encode(type)
        return cjson.encode(1/0)
        return cjson.encode()
        return cjson.decode(('['):rep(1001))
        return table.concat(cjson.decode('[0x10, +1, 01, Infinity, -inf, 1.]'), ' ')
        return cjson.encode_number_precision(20)
        return {cjson.encode_sparse_array()}
        cjson.encode_sparse_array(true) return cjson.encode({[100]=1})
        cjson.encode_invalid_numbers('null') return cjson.encode({1/0})
        cjson.encode_number_precision(3) return cjson.encode({1234, 0.12345, 999, 1e-5})
        cjson.decode_invalid_numbers(false) return cjson.decode('01')
        local t = {} t.t = t return cmsgpack.pack(t)
        return cmsgpack.pack({[2]=1}, 2^63, 1/0, type, nil, ('a'):rep(70000))
        return {cmsgpack.unpack_limit('abc', 2)}
        return cmsgpack.unpack_one('a', 5)
        return cmsgpack.pack()
        return struct.pack('i33', 1)
        return struct.pack('i')
        return struct.pack('y')
        return {struct.unpack('Bc0', '\\2abc')}
        return struct.unpack('b', 'a', 0)
        return bit.band('x')
        return math.random(0)",
    );
}
