//! A database that one test has to itself, on a server that others may share.

use crate::mysql::MySql;
use crate::names::unique;

/// In text that is given to it, `DB` stands for its name.
pub struct Database<'a> {
    pub mysql: &'a MySql,
    pub name: String,
}

impl<'a> Database<'a> {
    #[track_caller]
    pub fn create(mysql: &'a MySql, tables: &str) -> Self {
        let name = unique("shop");
        mysql.execute(&format!("CREATE DATABASE {name}"));
        let database = Self { mysql, name };
        database.execute(tables);
        database
    }

    pub fn spell(&self, text: &str) -> String {
        text.replace("DB", &self.name)
    }

    /// Runs statements in it as `root`, on a connection of their own.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let sql = self.spell(&format!("USE DB; {sql}"));
        self.mysql.session().rows(&sql)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }
}
