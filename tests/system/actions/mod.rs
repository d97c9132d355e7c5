//! The mapping language from end to end: filters, conditions, lookups, fields, messages and mirrors.

mod filters;

use unstale_tests::{Deployment, MySql, MySqlVersion, Redis, RedisVersion, unique};

/// A database and a cache of its own. In text given to it, `DB` is that database.
struct Site {
    mysql: &'static MySql,
    database: String,
    cache: Redis,
}

impl Site {
    fn on_redis(tables: &str) -> Self {
        Self::open(Redis::start(RedisVersion::V7_2, &[]), tables)
    }

    fn open(cache: Redis, tables: &str) -> Self {
        let site = Self {
            mysql: MySql::shared(MySqlVersion::V8_4),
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

    fn deploy(&self, mapping: &str) -> Deployment {
        let (url, mapping) = (self.cache.url(), self.spell(mapping));
        Deployment::new(crate::UNSTALE, self.mysql, &url, &mapping)
    }
}
