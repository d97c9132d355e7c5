//! AUTH and ACL.

use fastrand::Rng;
use unstale_cache_server::{Config, Server};

use crate::fixture::start;
use crate::oracle::Pair;

const NO_AUTH: &str = "-NOAUTH Authentication required.";

#[test]
fn random_rules_allow_what_they_allow_in_redis() {
    let rules = "on off nopass >a <a resetpass reset ~a* %R~b %W~b %RW~c resetkeys allkeys &x* \
        resetchannels allchannels +@all -@all +@read -@write +@string +@pubsub -@dangerous +get \
        -set +copy +config -config|set +config|get +select|1 +eval -nosuch clearselectors \
        '(+set ~b)' '(+@all %R~* &y)' (+get";
    let rules = unstale_cache_server::words::split(rules.as_bytes()).unwrap();
    let commands = "get a1,get b,set b 1,set b 1 get,mset a 1 c 2,copy b a,copy a b,lpush b 1,\
        lpop b,strlen b,config get x,config set x y,select 1,select 2,publish x1 m,subscribe x y,\
        psubscribe x*,psubscribe x1*,eval s 1 a,eval_ro s 1 b,flushall,auth p";
    let (mut pair, mut rng) = (Pair::start(), Rng::with_seed(7));
    for _ in 0..200 {
        let mut command = crate::wire::words("ACL SETUSER u");
        command.extend((0..rng.u8(1..4)).map(|_| rng.choice(&rules).unwrap().clone()));
        pair.agree_on(&command);
        pair.agree("ACL GETUSER u \n ACL LIST");
        for command in commands.split(',').filter(|_| rng.bool()) {
            pair.agree(&format!("ACL DRYRUN u {command}"));
        }
    }
}

#[test]
fn refusals_read_as_in_redis() {
    Pair::start().agree(
        r#"AUTH password
        AUTH a b c
        AUTH nobody password
        ACL SETUSER "a b"
        ACL SETUSER u #abc
        ACL SETUSER u +config|get|x
        ACL DELUSER default
        ACL GENPASS 0
        ACL CAT nosuch
        ACL SETUSER u on >password ~own &own +@all -del
        AUTH u password
        ACL WHOAMI
        DEL own
        GET other
        PUBLISH other message
        SORT own BY other*
        EVAL "return redis.call('del', 'own')" 0
        EVAL "return {redis.acl_check_cmd('get', 'own'), redis.acl_check_cmd('get', 'other')}" 0
        MULTI
        GET other
        EXEC
        RESET
        ACL WHOAMI"#,
    );
}

#[test]
fn a_password_is_needed_until_it_is_removed() {
    let server = start("--requirepass secret");
    let (mut admin, mut other) = (server.client(), server.client());
    admin.check("GET k", NO_AUTH);
    assert!(
        admin
            .text("HELLO 3 AUTH default wrong")
            .starts_with("WRONGPASS")
    );
    admin.check("AUTH secret", "+OK");
    admin.check("CONFIG SET requirepass changed", "+OK");
    admin.check("GET k", "$-1");
    assert!(other.text("AUTH secret").starts_with("WRONGPASS"));
    other.check("AUTH changed", "+OK");
    other.check("RESET", "+RESET");
    other.check("GET k", NO_AUTH);
    admin.check("CONFIG SET requirepass ''", "+OK");
    other.check("GET k", "$-1");
}

#[test]
fn lost_rights_reach_clients_that_are_already_at_work() {
    let server = start("--user u on nopass ~* &* +@all");
    let mut admin = server.client();
    let [mut queued, mut blocked, mut listening, mut idle] = [(); 4].map(|()| {
        let mut client = server.client();
        client.check("AUTH u any", "+OK");
        client
    });
    queued.pipeline(["MULTI", "GET k"]);
    listening.call("SUBSCRIBE news");
    blocked.send("BLPOP k 0");
    admin.wait_for("blocked_clients", 1);

    admin.check("ACL SETUSER u resetkeys resetchannels", "+OK");
    admin.check("RPUSH k secret", ":1");
    queued.check("EXEC", "*[-NOPERM No permissions to access a key]");
    blocked.expect("-NOPERM No permissions to access a key");
    listening.expect_closed();
    idle.check("PING", "+PONG");
    admin.check("ACL DELUSER u nobody", ":1");
    idle.expect_closed();
}

#[test]
fn the_log_groups_equal_refusals_and_is_bounded() {
    let server = start("--acllog-max-len 2 --user u on nopass +get");
    let (mut admin, mut user) = (server.client(), server.client());
    user.pipeline(["AUTH a b", "AUTH u any", "PING", "GET k", "GET k"]);
    let log = admin.call("ACL LOG");
    let starts = log
        .items()
        .iter()
        .map(|entry| format!("{:?}", &entry.items()[..10]));
    assert_eq!(
        Vec::from_iter(starts),
        [
            "[$count, :2, $reason, $key, $context, $toplevel, $object, $k, $username, $u]",
            "[$count, :1, $reason, $command, $context, $toplevel, $object, $ping, $username, $u]",
        ]
    );
    assert_eq!(admin.stat("acl_access_denied_auth"), 1);
    admin.check("ACL LOG RESET", "+OK");
    admin.check("ACL LOG", "*[]");
}

#[test]
fn the_acl_file_is_saved_and_loaded_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("users.acl");
    std::fs::write(&file, "\u{feff}# staff\r\nuser a on >one (+get ~x)\r\n").unwrap();
    let flags = format!(
        "--dir {} --aclfile users.acl --requirepass p",
        dir.path().display()
    );
    let server = start(&flags);
    let mut client = server.client();
    client.check("PING", NO_AUTH);
    client.pipeline(["AUTH p", "ACL SETUSER b on >two", "ACL SAVE"]);
    let users = client.call("ACL LIST");
    assert_eq!(users.items().len(), 3);
    client.pipeline(["ACL DELUSER a b", "ACL LOAD"]);
    assert_eq!(client.call("ACL LIST"), users);

    std::fs::write(&file, "user c on\nuser d on <hunter2\n").unwrap();
    let error = client.text("ACL LOAD");
    assert!(
        error.contains("users.acl:2: rule 2") && !error.contains("hunter2"),
        "{error}"
    );
    assert_eq!(client.call("ACL LIST"), users);
    let config = Config::from_args(&Vec::from_iter(flags.split(' ').map(String::from))).unwrap();
    let error = Server::start(config).err().unwrap().to_string();
    assert!(error.contains("users.acl:2: rule 2"), "{error}");
}
