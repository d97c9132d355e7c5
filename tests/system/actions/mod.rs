//! The mapping language from end to end: filters, conditions, lookups, fields, messages and mirrors.

mod filters;
mod mirrors;
mod rules;

use unstale_tests::{Deployment, MySql, MySqlVersion, Redis, RedisVersion, unique, wait_until};

/// A database and a cache of its own. In text given to it, `DB` is that database.
struct Site<'a> {
    mysql: &'a MySql,
    database: String,
    cache: Redis,
}

impl<'a> Site<'a> {
    fn on_redis(tables: &str) -> Self {
        let cache = Redis::start(RedisVersion::V7_2, &[]);
        Self::open(MySql::shared(MySqlVersion::V8_4), cache, tables)
    }

    fn open(mysql: &'a MySql, cache: Redis, tables: &str) -> Self {
        let site = Self {
            mysql,
            database: unique("site"),
            cache,
        };
        site.mysql.execute(&site.spell("CREATE DATABASE DB"));
        site.execute(tables);
        site
    }

    fn spell(&self, text: &str) -> String {
        text.replace("DB", &self.database)
    }

    fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let sql = self.spell(&format!("USE DB; {sql}"));
        self.mysql.session().rows(&sql)
    }

    fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    fn get(&self, key: &str) -> Option<String> {
        self.cache.query(&["GET", key])
    }

    #[track_caller]
    fn wait_until_gone(&self, key: &str) {
        wait_until(&format!("{key} to go"), || !self.cache.exists(key));
    }

    fn deploy(&self, mapping: &str) -> Deployment {
        let (url, mapping) = (self.cache.url(), self.spell(mapping));
        Deployment::new(crate::UNSTALE, self.mysql, &url, &mapping)
    }
}
