//! Bloom filters. No reference server has them, so the expected replies are RedisBloom's
//! documented ones.

use crate::fixture::{Client, start};
use crate::wire::Word;

#[test]
fn a_filter_remembers_items_in_both_protocols() {
    let server = start("");
    let mut client = server.client();
    client.check("BF.EXISTS f a", ":0");
    client.check("BF.CARD f", ":0");
    client.check("BF.ADD f a", ":1");
    client.check("BF.MADD f a b", "*[:0, :1]");
    client.check("BF.MEXISTS f b c", "*[:1, :0]");
    client.check("BF.CARD f", ":2");
    client.check("TYPE f", "+MBbloom--");
    client.check("BF.INFO f capacity", "*[:100]");
    client.call("HELLO 3");
    client.check("BF.INSERT f NOCREATE ITEMS b c", "*[#f, #t]");
    client.check("BF.INFO f ITEMS", "%[+Number of items inserted, :3]");
}

#[test]
fn a_filter_grows_unless_told_not_to() {
    let server = start("");
    let mut client = server.client();
    client.check("BF.RESERVE grows 0.0001 2 EXPANSION 3", "+OK");
    client.check("BF.MADD grows a b c", "*[:1, :1, :1]");
    client.check("BF.INFO grows FILTERS", "*[:2]");
    client.check("BF.INFO grows CAPACITY", "*[:8]");
    client.check(
        "BF.INSERT fixed CAPACITY 2 ERROR 0.0001 NONSCALING ITEMS a b c d",
        "*[:1, :1, -ERR non scaling filter is full]",
    );
    client.check("BF.INFO fixed EXPANSION", "*[$-1]");
    assert_eq!(client.call("BF.INFO fixed").items().len(), 10);
}

#[test]
fn bad_requests_are_refused_and_create_nothing() {
    let server = start("");
    let mut client = server.client();
    client.pipeline(["SET string x", "BF.ADD filter x"]);
    for (command, error) in [
        ("BF.RESERVE filter 0.1 10", "ERR item exists"),
        ("BF.RESERVE f x 10", "ERR bad error rate"),
        ("BF.RESERVE f 1 10", "ERR error rate must be in the range"),
        ("BF.RESERVE f 0.1 0", "ERR capacity must be in the range"),
        ("BF.RESERVE f 0.1 9 EXPANSION", "ERR no expansion"),
        ("BF.RESERVE f 0.1 9 EXPANSION -1", "ERR expansion must be"),
        ("BF.RESERVE f 0.1 9 NONSCALING EXPANSION 2", "Nonscaling"),
        ("BF.RESERVE f 1e-9 1000000000", "ERR Insufficient memory"),
        ("BF.INSERT f NOCREATE ITEMS a", "ERR not found"),
        ("BF.INSERT f CAPACITY 9 ITEMS", "ERR wrong number"),
        ("BF.INSERT f ERROR 2 ITEMS a", "Bad error rate"),
        ("BF.INFO f", "ERR not found"),
        ("BF.INFO filter colour", "Invalid information value"),
        ("BF.LOADCHUNK f 1 junk", "ERR received bad data"),
        ("BF.LOADCHUNK filter 9999 junk", "ERR invalid offset"),
        ("BF.ADD string a", "WRONGTYPE"),
        ("GET filter", "WRONGTYPE"),
    ] {
        let reply = client.text(command);
        assert!(reply.starts_with(error), "{command}: {reply}");
    }
    client.check("DBSIZE", ":2");
}

fn call_with(client: &mut Client, words: &[&[u8]]) {
    let command: Vec<Word> = words.iter().map(|word| word.to_vec()).collect();
    assert_eq!(client.0.call(&command).text(), b"OK");
}

#[test]
fn a_filter_is_copied_whole_by_chunks_and_by_dump() {
    let server = start("");
    let mut client = server.client();
    client.pipeline((0..500).map(|item| format!("BF.ADD original {item}")));
    let mut cursor = 0;
    loop {
        let reply = client.call(&format!("BF.SCANDUMP original {cursor}"));
        let (next, chunk) = (&reply.items()[0], &reply.items()[1]);
        cursor = next.integer().unwrap();
        if cursor == 0 {
            break;
        }
        call_with(
            &mut client,
            &[b"BF.LOADCHUNK", b"chunked", next.text(), chunk.text()],
        );
    }
    let payload = client.call("DUMP original");
    call_with(
        &mut client,
        &[b"RESTORE", b"restored", b"0", payload.text()],
    );
    for copy in ["chunked", "restored"] {
        assert_eq!(client.call(&format!("DUMP {copy}")), payload);
        client.check(&format!("BF.MEXISTS {copy} 0 250 499"), "*[:1, :1, :1]");
    }
}
