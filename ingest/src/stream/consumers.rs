//! DDL for the topic's other consumers, who expect it of Canal. Workers get sweeps in its place.

use unstale_schemas::{
    canal::write_ddl,
    record::{Header, Kind, encode},
};
use unstale_transport::Topic;

use super::Translator;
use crate::{
    error::Result,
    message::Message,
    mysql::folded,
    options::Columns,
    statement::{Action, Query, TableChange},
};

impl Translator {
    pub(super) async fn publish_ddl(
        &mut self,
        query: &Query<'_>,
        changes: &[TableChange],
    ) -> Result<()> {
        let new_name = |change: &TableChange| match &change.action {
            Action::RenameTo(name) => folded(name.clone(), self.folds_names),
            _ => folded(change.table.clone(), self.folds_names),
        };
        let old_name = |change: &TableChange| folded(change.table.clone(), self.folds_names);
        let mut names = changes.iter().flat_map(|it| [old_name(it), new_name(it)]);
        if self.context.options.columns != Columns::All
            || !names.any(|name| self.catalog.is_mapped(&name))
        {
            return Ok(());
        }
        let table = new_name(&changes[0]);
        let room = self.context.log.max_message_bytes() / 8;
        let sql = query.shareable_text().filter(|sql| sql.len() <= room);
        let event_ms = u64::from(self.latest_timestamp) * 1000;
        let mut header = Header::new(Kind::Ddl, self.context.source());
        header.position = self.here().to_string();
        let message = Message {
            lane: Topic::Changes.lane(0),
            header: encode(&header),
            body: write_ddl(
                query.canal_type(),
                &table,
                sql.unwrap_or_default(),
                event_ms,
            ),
        };
        self.publish().await?;
        self.publisher.publish(&[message], self.here()).await
    }
}
