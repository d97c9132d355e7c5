//! Sentinel, a hash ring and TLS, from their settings to deleted keys.

use unstale_tests::{Certificates, Redis, RedisVersion, SentinelGroup, free_port, wait_until};

use super::{PRODUCTS, assert_refused, open_shop, results};

#[test]
fn one_change_reaches_a_cache_of_each_shape() {
    let shop = open_shop();
    let group = SentinelGroup::start(RedisVersion::V7_2);
    let sentinel = &group.sentinels[0];
    sentinel.query::<()>(&["ACL", "SETUSER", "watcher", "on", ">p@ss/%41", "+@all"]);
    let shards = [(); 2].map(|()| Redis::start(RedisVersion::V7_2, &[]));
    let (tls, tls_port) = (Certificates::generate(), free_port().to_string());
    let flags = [
        ["--tls-port", &tls_port],
        ["--tls-cert-file", &tls.certificate],
        ["--tls-key-file", &tls.key],
        ["--tls-ca-cert-file", &tls.authority],
    ];
    let secured = Redis::start(RedisVersion::V8_8, flags.as_flattened());
    let caches = format!(
        "[[cache]]
         name = 'watched'
         sentinel = {{ master = '{}', urls = ['redis://watcher@{}'], password = 'p@ss/%41' }}
         [[cache]]
         name = 'ring'
         ketama = {{ servers = ['{}:1', '{}:1 second'], hash = 'md5', hash_tag = '{{}}' }}
         [[cache]]
         name = 'secured'
         url = 'rediss://localhost:{tls_port}'
         tls = {{ ca = '{}', cert = '{}', key = '{}' }}",
        SentinelGroup::SERVICE,
        sentinel.address(),
        shards[0].address(),
        shards[1].address(),
        tls.authority,
        tls.certificate,
        tls.key,
    );
    let deployment = shop.deploy(PRODUCTS).with(&caches);
    let report = results(deployment.run(&["check"]));
    assert!(report.contains(&group.nodes[0].address()), "{report}");

    let _unstale = deployment.start("run");
    let groups = [&group.nodes[..1], &shards, std::slice::from_ref(&secured)];
    let nodes = || groups.iter().copied().flatten();
    nodes().for_each(|node| node.fill(["product:1", "product:2"]));
    shop.execute("DELETE FROM DB.products WHERE id = 1");
    let holders = |nodes: &[Redis], key| nodes.iter().filter(|it| it.exists(key)).count();
    // On the ring, only the shard that the key belongs on loses it.
    wait_until("the deletions", || {
        groups.map(|nodes| holders(nodes, "product:1")) == [0, 1, 0]
    });
    assert!(nodes().all(|node| node.exists("product:2")));

    let stranger = Certificates::generate();
    let identity = |it: &Certificates| format!(", cert = '{}', key = '{}'", it.certificate, it.key);
    for (right, wrong, cause) in [
        ("master = 'main'", "master = 'mian'", "No such master"),
        ("p@ss/%41", "p@ss/A", "password"),
        (&tls.authority, &stranger.authority, "TLS"),
        (&tls.authority, &tls.key, "TLS"),
        (&tls.certificate, &tls.key, "TLS"),
        (&tls.key, &tls.authority, "TLS"),
        (&tls.key, &stranger.key, "TLS"),
        (&identity(&tls), &identity(&stranger), "TLS"),
        (&identity(&tls), "", "TLS"),
    ] {
        let spoilt = shop.deploy(PRODUCTS).with(&caches.replace(right, wrong));
        assert_refused(spoilt.run(&["run"]), cause);
    }
}
