//! Libraries of functions.

use crate::oracle::Pair;
use crate::wire::words;

const FIRST: &str = r##""#!lua name=first\nlocal n = 0 redis.register_function{function_name='Count', description='d', flags={'no-writes'}, callback=function(keys, args) n = n + 1 return {n, keys, args} end}""##;
const SECOND: &str = r##""#!lua name=second\nredis.register_function('write', function() return redis.call('incr', 'k') end)""##;

#[test]
fn libraries_load_run_and_fail_as_in_redis() {
    Pair::start().agree(&format!(
        r##"FUNCTION LOAD {FIRST}
        FUNCTION LOAD {FIRST}
        FUNCTION LIST WITHCODE
        FCALL count 1 a b
        FCALL_RO COUNT 0
        FUNCTION LOAD REPLACE "#!lua name=first\nreturn math"
        FUNCTION LOAD REPLACE "#!lua name=first\nx x"
        FUNCTION LOAD "#!lua name=other\nredis.register_function('Count', function() end)"
        FUNCTION LOAD "#!lua name=empty\nreturn"
        FUNCTION LOAD "#!lua name=slow\nwhile true do end"
        FUNCTION LOAD "#!js name=a\n"
        FUNCTION LOAD "#!lua name=a-b\n"
        FUNCTION LOAD "#!lua\n"
        FUNCTION LOAD "return"
        FCALL count 0
        FUNCTION LOAD {SECOND}
        FCALL write 0
        FCALL_RO write 0
        FCALL write x
        FUNCTION LIST LIBRARYNAME SEC*
        FUNCTION STATS
        FUNCTION DELETE second
        FUNCTION DELETE second
        FCALL write 0
        FUNCTION RESTORE damaged
        FUNCTION FLUSH SYNC extra
        FUNCTION FLUSH
        FUNCTION STATS"##
    ));
}

#[test]
fn dumps_move_between_this_server_and_redis() {
    let mut pair = Pair::start();
    pair.ours.check(&format!("FUNCTION LOAD {FIRST}"), "$first");
    pair.theirs
        .check(&format!("FUNCTION LOAD {SECOND}"), "$second");
    let dumps = [
        pair.ours.call("FUNCTION DUMP"),
        pair.theirs.call("FUNCTION DUMP"),
    ];
    for (dump, policy) in [(0, "FLUSH"), (1, "APPEND"), (1, "APPEND"), (0, "REPLACE")] {
        let mut command = words("FUNCTION RESTORE");
        command.extend([dumps[dump].text().to_vec(), policy.into()]);
        pair.agree_on(&command);
        pair.agree("FUNCTION STATS \n FCALL count 0 \n FCALL write 0");
    }
}
