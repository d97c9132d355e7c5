//! LCS: the longest common subsequence of two strings.

use crate::command::prelude::*;

/// A run of bytes that is unbroken in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

/// The subsequence's runs, last first.
fn common_runs(left: &[u8], right: &[u8], memory_limit: usize) -> Result<Vec<Run>> {
    let width = right.len() + 1;
    let cells = width.checked_mul(left.len() + 1);
    let cells = cells.filter(|cells| *cells <= memory_limit / size_of::<u32>());
    let too_large = "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len";
    // The length of the answer for each pair of prefixes.
    let mut lengths = vec![0u32; cells.ok_or(Error::fixed(too_large))?];
    for (row, byte) in left.iter().enumerate() {
        let (above, current) = lengths[row * width..].split_at_mut(width);
        let mut best = 0;
        for ((cell, above), other) in current[1..].iter_mut().zip(above.windows(2)).zip(right) {
            best = best.max(above[1]).max(above[0] + u32::from(byte == other));
            *cell = best;
        }
    }
    let mut runs: Vec<Run> = Vec::new();
    let mut row = left.len();
    let mut column = right.len();
    while row > 0 && column > 0 {
        if left[row - 1] == right[column - 1] {
            let len = runs.pop_if(|run| run.starts == [row, column]);
            row -= 1;
            column -= 1;
            runs.push(Run {
                starts: [row, column],
                len: len.map_or(0, |run| run.len) + 1,
            });
        } else if lengths[(row - 1) * width + column] > lengths[row * width + column - 1] {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    Ok(runs)
}

fn write_matches(reply: &mut Reply, runs: &[Run], shortest: i64, with_lengths: bool) {
    let shown = || runs.iter().filter(|run| run.len as i64 >= shortest);
    reply.array(shown().count());
    for run in shown() {
        reply.array(2 + usize::from(with_lengths));
        for start in run.starts {
            reply.array(2);
            reply.count(start);
            reply.count(start + run.len - 1);
        }
        if with_lengths {
            reply.count(run.len);
        }
    }
}

pub fn lcs(cx: &mut Context, mut args: Args) -> Result {
    let entries = cx.db.entries(args.take(2)?);
    let [left, right] = [0, 1].map(|index| entries[index].map_or(Ok(&[][..]), Entry::string));
    let (Ok(left), Ok(right)) = (left, right) else {
        return Err(Error::fixed(
            "ERR The specified keys must contain string values",
        ));
    };
    let mut indexes = false;
    let mut length_only = false;
    let mut with_lengths = false;
    let mut shortest = 0;
    while let Some(word) = args.keyword() {
        match &*word {
            "idx" => indexes = true,
            "len" => length_only = true,
            "withmatchlen" => with_lengths = true,
            "minmatchlen" => shortest = args.integer()?,
            _ => return Err(Error::SYNTAX),
        }
    }
    if indexes && length_only {
        let error = "ERR If you want both the length and indexes, please just use IDX.";
        return Err(Error::fixed(error));
    }
    let runs = common_runs(left, right, cx.config.proto_max_bulk_len)?;
    let len = runs.iter().map(|run| run.len).sum();
    if indexes {
        cx.reply.map(2);
        cx.reply.text("matches");
        write_matches(cx.reply, &runs, shortest, with_lengths);
        cx.reply.field("len").count(len);
    } else if length_only {
        cx.reply.count(len);
    } else {
        let parts = runs
            .iter()
            .rev()
            .map(|run| &left[run.starts[0]..][..run.len]);
        cx.reply.bulk(&parts.collect::<Vec<_>>().concat());
    }
    Ok(())
}
