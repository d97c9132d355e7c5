//! Requests as Redis commands, and their replies as answers.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use super::machine::{Answer, Hello, Opinion, Pulse, Report, Request, Vote, is_id};
use crate::error::lossy;
use crate::number::parse_i64;

/// INFO is the longest reply, at a few kilobytes.
pub const LONGEST_REPLY: usize = 1 << 20;
const MOST_ITEMS: i64 = 16;

#[derive(Debug, PartialEq)]
pub enum Frame {
    Text(String),
    Error(String),
    Integer(i64),
    Null,
    /// Never nested.
    List(Vec<Frame>),
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply is not a Redis one")
}

/// Takes a RESP2 reply off the front of `input`, which is of no further use if there is none yet.
pub fn parse(input: &mut &[u8], may_be_list: bool) -> io::Result<Option<Frame>> {
    let Some(end) = memchr::memmem::find(input, b"\r\n") else {
        return Ok(None);
    };
    let (&kind, line) = input[..end].split_first().ok_or_else(malformed)?;
    *input = &input[end + 2..];
    Ok(Some(match (kind, parse_i64(line)) {
        (b'+', _) => Frame::Text(lossy(line).into()),
        (b'-', _) => Frame::Error(lossy(line).into()),
        (b':', Some(number)) => Frame::Integer(number),
        (b'$' | b'*', Some(-1)) => Frame::Null,
        (b'$', Some(length @ 0..)) if length <= LONGEST_REPLY as i64 => {
            let Some((text, rest)) = input.split_at_checked(length as usize + 2) else {
                return Ok(None);
            };
            *input = rest;
            Frame::Text(lossy(&text[..length as usize]).into())
        }
        (b'*', Some(count @ 0..=MOST_ITEMS)) if may_be_list => {
            let items = (0..count).map(|_| parse(input, false));
            return Ok(items.collect::<io::Result<Option<_>>>()?.map(Frame::List));
        }
        _ => return Err(malformed()),
    }))
}

pub type Command = Vec<String>;

/// `renamed` gives the servers' own names for commands.
pub fn command(words: &[&str], renamed: &BTreeMap<String, String>) -> Command {
    let name = renamed.get(words[0]).map_or(words[0], String::as_str);
    let words = [name].into_iter().chain(words[1..].iter().copied());
    words.map(str::to_owned).collect()
}

/// The commands to send. Only the reply to the last one matters.
pub fn encode(
    request: &Request,
    local: IpAddr,
    renamed: &BTreeMap<String, String>,
) -> Vec<Command> {
    let command = |words: &[&str]| command(words, renamed);
    match request {
        Request::Ping => vec![command(&["PING"])],
        Request::Info => vec![command(&["INFO"])],
        Request::KillScript => vec![command(&["SCRIPT", "KILL"])],
        Request::Hello(hello) => {
            let mut hello = hello.clone();
            if hello.from.host.is_empty() {
                hello.from.host = local.to_string();
            }
            vec![command(&["PUBLISH", Hello::CHANNEL, &hello.to_string()])]
        }
        Request::Ask(question) => vec![command(&[
            "SENTINEL",
            "is-master-down-by-addr",
            &question.primary.host,
            &question.primary.port.to_string(),
            &question.epoch.to_string(),
            question.candidate.as_deref().unwrap_or("*"),
        ])],
        // Clients that are dropped ask a Sentinel where the primary is.
        Request::Follow(primary) => vec![
            command(&["MULTI"]),
            match primary {
                Some(place) => command(&["SLAVEOF", &place.host, &place.port.to_string()]),
                None => command(&["SLAVEOF", "NO", "ONE"]),
            },
            command(&["CONFIG", "REWRITE"]),
            command(&["CLIENT", "KILL", "TYPE", "normal"]),
            command(&["CLIENT", "KILL", "TYPE", "pubsub"]),
            command(&["EXEC"]),
        ],
    }
}

impl Frame {
    /// The first word of an error. The rest may repeat a password.
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Error(text) => text.split(' ').next(),
            _ => None,
        }
    }

    /// The hello in a message from a subscription.
    pub fn hello(&self) -> Option<Hello> {
        let Self::List(items) = self else { return None };
        match &items[..] {
            [_, _, Self::Text(message)] => Hello::parse(message),
            _ => None,
        }
    }
}

pub fn decode(request: Request, reply: &Frame) -> Option<Answer> {
    match (request, reply) {
        (Request::Ping, _) => Some(Answer::Pulse(match reply.refusal() {
            None | Some("MASTERDOWN") => Pulse::Well,
            Some("LOADING") => Pulse::Loading,
            Some("BUSY") => Pulse::Busy,
            Some(_) => Pulse::Refusing,
        })),
        (Request::Info, Frame::Text(text)) => Report::parse(text).map(Answer::Report),
        (Request::Ask(question), Frame::List(items)) => {
            use Frame::{Integer, Text};
            let [Integer(is_down), Text(leader), Integer(epoch @ 0..)] = &items[..] else {
                return None;
            };
            let vote = is_id(leader).then(|| Vote {
                leader: leader.clone(),
                epoch: *epoch as u64,
            });
            let is_down = *is_down == 1;
            Some(Answer::Opinion(question.primary, Opinion { is_down, vote }))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_reply_is_read_only_once_it_is_whole() {
        let reply = b"*4\r\n:1\r\n$4\r\na\r\nb\r\n$-1\r\n-ERR no\r\n";
        for length in 0..reply.len() {
            assert_eq!(parse(&mut &reply[..length], true).unwrap(), None);
        }
        let items = vec![
            Frame::Integer(1),
            Frame::Text("a\r\nb".into()),
            Frame::Null,
            Frame::Error("ERR no".into()),
        ];
        let parsed = parse(&mut &reply[..], true).unwrap();
        assert_eq!(parsed, Some(Frame::List(items)));
    }

    #[test]
    fn replies_past_the_limits_are_refused_at_their_first_line() {
        for reply in ["*17\r\n", "*1\r\n*1\r\n", "$1048577\r\n", "HTTP/1.1\r\n"] {
            assert!(parse(&mut reply.as_bytes(), true).is_err(), "{reply}");
        }
    }

    proptest! {
        #[test]
        fn a_parsed_reply_does_not_depend_on_what_follows(
            text in "([-+:$*](-?[0-9]{1,2}|[0-9]{19}|é)?(\r\n)?){0,12}",
        ) {
            let mut rest = text.as_bytes();
            if let Ok(Some(frame)) = parse(&mut rest, true) {
                let mut alone = &text.as_bytes()[..text.len() - rest.len()];
                prop_assert_eq!(parse(&mut alone, true).unwrap(), Some(frame));
            }
        }

        #[test]
        fn a_hello_that_is_accepted_reads_back(
            text in "([a1.:]{1,4}| ),[0-9]{1,5},a{39,40},[0-9]{1,20},\\PC{0,3},::1,[0-9]{1,5},-?[0-9]",
        ) {
            if let Some(hello) = Hello::parse(&text) {
                prop_assert_eq!(Hello::parse(&hello.to_string()), Some(hello));
            }
        }

        #[test]
        fn no_report_names_a_place_that_could_break_a_line(
            text in "run_id:a{40}\nrole:(master|slave)\n\
                     ((master_host:|master_port:|slave0:(ip=|port=|,){0,3})[1a ,é]{0,3}(,port=1)?\n){0,6}",
        ) {
            for mut report in Report::parse(&text).into_iter() {
                prop_assert!(report.places().all(|it| it.port != 0 && !it.host.contains([' ', ','])));
            }
        }
    }
}
