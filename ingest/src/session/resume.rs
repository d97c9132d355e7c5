//! Decides where on a server to begin, and whether anything before that is lost.

use std::time::{Duration, Instant};

use crate::{
    binlog::position::{Position, TransactionId},
    error::Result,
    mysql::Connection,
    options::Start,
    row::Flavor,
};

/// A promoted replica may still be applying the last of what we have read.
const CATCH_UP_WAIT: Duration = Duration::from_secs(3);

/// The position for a first start.
pub(crate) async fn first_position(server: &mut Connection, start: &Start) -> Result<Position> {
    const MEND: &str = "Correct source.start, or set it to \"now\" and run `unstale sweep`";
    let end = server.binlog_end().await?;
    let mut position = Position {
        server: end.server.clone(),
        portable: true,
        ..Position::default()
    };
    match (start, server.flavor) {
        (Start::Now, _) => return Ok(end),
        (Start::File { name, offset }, _) => {
            let size = server.binlog_size(name).await?;
            if size.is_none_or(|size| size < u64::from(*offset)) {
                return Err(server.unfit(format!("its binlog has no {name}:{offset}"), MEND));
            }
            position.file.clone_from(name);
            position.offset = u64::from(*offset);
            position.portable = false;
        }
        (Start::Gtids(gtids), Flavor::MySql) if end.portable => {
            let [purged] = server.row("SELECT @@global.gtid_purged").await?;
            if !gtids.covers(&server.parse(&purged)?) {
                let cause = format!("it has purged {purged}, and source.start lacks some of that");
                return Err(server.unfit(cause, MEND));
            }
            position.gtids = gtids.clone();
        }
        (Start::MariaGtids(gtids), Flavor::MariaDb) => position.maria_gtids = gtids.clone(),
        _ => return Err(server.unfit("it does not use the GTIDs that source.start has", MEND)),
    }
    if !end.covers_gtids_of(&position) {
        return Err(server.unfit("source.start has GTIDs that it has not executed", MEND));
    }
    Ok(position)
}

/// Carries a stored position over to this server, or says why that cannot be done.
///
/// `furthest` is how far we have read, which may be beyond `stored`. If the server has lost any of
/// that, rows have gone back in time with no event to say so.
pub(crate) async fn resume(
    server: &mut Connection,
    stored: &Position,
    furthest: Option<&Position>,
) -> Result<Result<Position, String>> {
    let began = Instant::now();
    let mut end = server.binlog_end().await?;
    for seen in [Some(stored), furthest].into_iter().flatten() {
        if seen.server == end.server {
            let size = server.binlog_size(&seen.file).await?;
            if size.is_some_and(|size| size < seen.offset) {
                return Ok(Err(format!(
                    "{} is shorter than when it was read",
                    seen.file
                )));
            }
        }
    }
    let mut position = stored.clone();
    if !(stored.portable && end.portable) {
        if stored.server != end.server || stored.file.is_empty() {
            return Ok(Err(
                "this is another server, and there are no GTIDs to find the place by".into(),
            ));
        }
        position.add(TransactionId::Anonymous);
        return Ok(Ok(position));
    }
    // On the same server, the last of it may only be slow to commit.
    let needed = furthest.filter(|it| it.server != end.server && it.covers_gtids_of(stored));
    while !end.covers_gtids_of(needed.unwrap_or(stored)) {
        if began.elapsed() > CATCH_UP_WAIT {
            return Ok(Err(
                "the server lacks transactions that have been read before".into(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        end = server.binlog_end().await?;
    }
    if stored.server != end.server {
        position = Position {
            server: end.server,
            gtids: position.gtids,
            maria_gtids: position.maria_gtids,
            portable: true,
            ..Position::default()
        };
    }
    Ok(Ok(position))
}
