//! The commands that stand for each family. None lets its data grow without bound.

use super::load::Size;

/// Within the limits of the peers' packed encodings.
pub const SMALL: Size = Size {
    keys: 2_000,
    members: 8,
    value_bytes: 16,
};

/// Past those limits.
pub const LARGE: Size = Size {
    keys: 32,
    members: 1_000,
    value_bytes: 128,
};

pub struct Family {
    pub name: &'static str,
    pub size: fn(Size) -> Size,
    pub setup: &'static str,
    /// Names and templates.
    pub commands: &'static [(&'static str, &'static str)],
}

fn collections(size: Size) -> Size {
    size
}

/// Strings of 16 bytes or 16 KB.
fn strings(size: Size) -> Size {
    let is_large = size.members > SMALL.members;
    Size::strings(SMALL.keys, if is_large { 16_000 } else { 16 })
}

pub const FAMILIES: &[Family] = &[
    Family {
        name: "string",
        size: strings,
        setup: "SET s:{k} {v}",
        commands: &[
            ("GET", "GET s:{k}"),
            ("SET EX", "SET s:{k} {v} EX 1000"),
            ("MGET", "MGET s:{k} absent:{k}"),
            ("INCR", "INCR counter:{k}"),
        ],
    },
    Family {
        name: "key",
        size: strings,
        setup: "SET s:{k} {v}",
        commands: &[
            ("EXPIRE, TTL", "EXPIRE s:{k} 1000 ; TTL s:{k}"),
            ("SCAN", "SCAN 0 COUNT 10"),
            ("DUMP", "DUMP s:{k}"),
            ("DEL, SET", "DEL s:{k} ; SET s:{k} {v}"),
        ],
    },
    Family {
        name: "hash",
        size: collections,
        setup: "HSET h:{k} field{m} {v}",
        commands: &[
            ("HGET", "HGET h:{k} field{m}"),
            ("HSET", "HSET h:{k} field{m} {v}"),
            ("HGETALL", "HGETALL h:{k}"),
            ("HEXPIRE", "HEXPIRE h:{k} 1000 FIELDS 1 field{m}"),
        ],
    },
    Family {
        name: "list",
        size: collections,
        setup: "RPUSH l:{k} {v}",
        commands: &[
            ("RPUSH, LPOP", "RPUSH l:{k} {v} ; LPOP l:{k}"),
            ("LINDEX", "LINDEX l:{k} {m}"),
            ("LRANGE", "LRANGE l:{k} 0 99"),
        ],
    },
    Family {
        name: "set",
        size: collections,
        setup: "SADD s:{k} member{m} ; SADD other member{m}",
        commands: &[
            ("SISMEMBER", "SISMEMBER s:{k} member{m}"),
            ("SREM, SADD", "SREM s:{k} member{m} ; SADD s:{k} member{m}"),
            ("SINTER", "SINTER s:{k} other"),
        ],
    },
    Family {
        name: "sorted set",
        size: collections,
        setup: "ZADD z:{k} {m} member{m}",
        commands: &[
            ("ZSCORE", "ZSCORE z:{k} member{m}"),
            ("ZRANK", "ZRANK z:{k} member{m}"),
            ("ZRANGE", "ZRANGE z:{k} 0 99 WITHSCORES"),
            ("ZINCRBY", "ZINCRBY z:{k} 3 member{m}"),
        ],
    },
    Family {
        name: "stream",
        size: collections,
        setup: "XADD x:{k} * field {v}",
        commands: &[
            ("XRANGE", "XRANGE x:{k} - + COUNT 100"),
            ("XADD", "XADD x:{k} MAXLEN ~ 1000 * field {v}"),
        ],
    },
    Family {
        name: "bitmap",
        size: strings,
        setup: "SET b:{k} {v}",
        commands: &[
            ("SETBIT", "SETBIT b:{k} 100 1"),
            ("BITCOUNT", "BITCOUNT b:{k}"),
            ("BITFIELD", "BITFIELD b:{k} INCRBY u8 40 1"),
        ],
    },
    Family {
        name: "HyperLogLog",
        size: collections,
        setup: "PFADD p:{k} a{m} b{m} c{m} d{m} ; PFADD other {m}",
        commands: &[
            ("PFADD", "PFADD p:{k} e{m}"),
            ("PFCOUNT of two", "PFCOUNT p:{k} other"),
        ],
    },
    Family {
        name: "geo",
        size: collections,
        setup: "GEOADD g:{k} {degrees} {degrees} place{m}",
        commands: &[
            ("GEOADD", "GEOADD g:{k} {degrees} {degrees} place{m}"),
            (
                "GEOSEARCH",
                "GEOSEARCH g:{k} FROMMEMBER place{m} BYRADIUS 2 km ASC",
            ),
        ],
    },
    Family {
        name: "sort",
        size: collections,
        setup: "SADD s:{k} {m}",
        commands: &[("SORT", "SORT s:{k} DESC LIMIT 0 10")],
    },
    Family {
        name: "Bloom",
        size: collections,
        setup: "BF.ADD f:{k} item{m}",
        commands: &[
            ("BF.EXISTS", "BF.EXISTS f:{k} item{m}"),
            ("BF.ADD", "BF.ADD f:{k} other{m}"),
        ],
    },
    Family {
        name: "transaction",
        size: strings,
        setup: "SET s:{k} {v}",
        commands: &[(
            "MULTI, GET, SET, EXEC",
            "MULTI ; GET s:{k} ; SET s:{k} {v} ; EXEC",
        )],
    },
    Family {
        name: "script",
        size: strings,
        setup: "SET s:{k} {v}",
        commands: &[("EVAL", "EVAL return(redis.call('GET',KEYS[1])) 1 s:{k}")],
    },
    Family {
        name: "pub/sub",
        size: collections,
        setup: "PING",
        commands: &[("PUBLISH", "PUBLISH news {v}")],
    },
];
