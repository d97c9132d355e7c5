//! A database called `shop`, a cache, and Unstale between them.

use unstale_tests::{
    Deployment, MySql, MySqlVersion, Redis, RedisVersion, Role, Session, on_exclusive_servers,
    wait_until,
};

pub const MYSQL: [MySqlVersion; 3] = [MySqlVersion::V8_0, MySqlVersion::V8_4, MySqlVersion::V9];
pub const BOTH_FAMILIES: [MySqlVersion; 2] = [MySqlVersion::V8_4, MySqlVersion::MariaDb];

/// Every mapping gets this rule, by whose keys a test sees that earlier changes were handled.
const FENCE: &str = "table = 'fence.{kind}'\ndelete = ['fence:{kind}:{id}']";

pub struct Site<'a> {
    pub mysql: &'a MySql,
    pub session: Session,
    roles: Vec<Role>,
    pub cache: Redis,
    deployment: Option<Deployment>,
    fences: u32,
}

/// Runs `test` on each version side by side. It has the server to itself, since a write in
/// statement format or a global setting would reach the readers of other tests.
pub fn on_each(versions: &[MySqlVersion], test: impl Fn(&mut Site) + Sync) {
    on_exclusive_servers(versions, |mysql| test(&mut Site::new(mysql)));
}

/// A rule that deletes the space-separated `templates`.
pub fn rule(table: &str, templates: &str) -> String {
    let templates: Vec<_> = templates.split(' ').collect();
    format!("[[rule]]\ntable = '{table}'\ndelete = {templates:?}\n")
}

impl Site<'_> {
    pub fn new(mysql: &MySql) -> Site<'_> {
        let mut session = mysql.session();
        session.execute(
            "DROP DATABASE IF EXISTS shop; DROP DATABASE IF EXISTS fence; CREATE DATABASE fence;
             CREATE TABLE fence.exact (id INT); CREATE TABLE fence.swept (id INT);
             CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
             SET NAMES utf8mb4; SET time_zone = '+00:00'",
        );
        Site {
            mysql,
            session,
            cache: Redis::start(RedisVersion::V8_8, &[]),
            roles: Vec::new(),
            deployment: None,
            fences: 0,
        }
    }

    pub fn is_mariadb(&self) -> bool {
        self.mysql.version() == MySqlVersion::MariaDb
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.session.execute(sql);
    }

    pub fn start(&mut self, mapping: &str) {
        self.start_with(mapping, |deployment| deployment);
    }

    pub fn start_with(&mut self, mapping: &str, adjust: impl FnOnce(Deployment) -> Deployment) {
        let mapping = format!("{mapping}\n[[rule]]\n{FENCE}");
        let deployment = adjust(Deployment::new(
            crate::UNSTALE,
            self.mysql,
            &self.cache.url(),
            &mapping,
        ));
        self.roles = deployment.start_pipeline();
        self.deployment = Some(deployment);
    }

    pub fn deployment(&self) -> &Deployment {
        self.deployment.as_ref().expect("started")
    }

    /// The process that reads the binlog.
    pub fn reader(&self) -> &Role {
        &self.roles[0]
    }

    /// Caches the space-separated keys of `gone` and `kept`, runs `sql`, and checks the outcome.
    /// Deletions are repeated for a while, so no key that was once `gone` can later be `kept`.
    #[track_caller]
    pub fn check(&mut self, sql: &str, gone: &str, kept: &str) {
        self.fill(gone, kept);
        self.execute(sql);
        self.settle();
        self.expect(sql, gone, kept);
    }

    /// Like [`Site::check`], with the reader stopped while `sql` runs.
    #[track_caller]
    pub fn check_while_stopped(&mut self, sql: &str, gone: &str, kept: &str) {
        assert!(self.reader().terminate().success());
        self.fill(gone, kept);
        self.execute(sql);
        self.reader().restart();
        self.settle();
        self.expect(sql, gone, kept);
    }

    fn fill(&self, gone: &str, kept: &str) {
        self.cache
            .fill(gone.split_whitespace().chain(kept.split_whitespace()));
    }

    #[track_caller]
    pub fn expect(&self, sql: &str, gone: &str, kept: &str) {
        for key in gone.split_whitespace() {
            wait_until(&format!("{key} to go after: {sql}"), || {
                !self.cache.exists(key)
            });
        }
        for key in kept.split_whitespace() {
            assert!(
                self.cache.exists(key),
                "{key} went after: {sql}\n{}",
                self.reader().log()
            );
        }
    }

    /// Waits for a later deletion and a later sweep, which travel apart.
    #[track_caller]
    pub fn settle(&mut self) {
        self.fences += 1;
        let keys = ["exact", "swept"].map(|kind| format!("fence:{kind}:{}", self.fences));
        self.cache.fill(&keys);
        self.mysql.execute(&format!(
            "INSERT INTO fence.exact VALUES ({}); TRUNCATE fence.swept",
            self.fences
        ));
        wait_until("the fence to fall", || {
            self.roles.iter().for_each(|role| role.assert_running());
            !keys.iter().any(|key| self.cache.exists(key))
        });
    }
}
