//! Messages as Redis's cluster bus spells them: big-endian fields at fixed offsets.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::message::{Beat, Body, Gossip, Header, Message, Rumour};
use super::node::{Endpoint, ID_BYTES, Id};
use super::slots::{BITMAP_BYTES, Slots};
use crate::config::is_host;

const SIGNATURE: &[u8; 4] = b"RCmb";
const VERSION: u16 = 1;
/// Enough to tell a message's length and kind.
pub const PREFIX_BYTES: usize = 14;
const HEADER_BYTES: usize = 2256;
const HOST_BYTES: usize = 46;
const RESERVED_BYTES: usize = 30;
const EXTENSION_HEAD_BYTES: usize = 8;
/// For all but published messages. Gossip about the most nodes that there may be is under half.
const LONGEST_MESSAGE: usize = 1 << 20;

mod role {
    pub const PRIMARY: u16 = 1;
    pub const REPLICA: u16 = 1 << 1;
    pub const SUSPECTED: u16 = 1 << 2;
    pub const FAILED: u16 = 1 << 3;
    pub const MYSELF: u16 = 1 << 4;
    pub const NO_ADDRESS: u16 = 1 << 6;
    pub const NEVER_STANDS: u16 = 1 << 9;
}

mod mark {
    pub const PAUSED: u8 = 1;
    pub const FORCED: u8 = 1 << 1;
    pub const EXTENDED: u8 = 1 << 2;
}

mod extension {
    pub const HOSTNAME: u16 = 0;
    pub const NICKNAME: u16 = 1;
    pub const BANNED: u16 = 2;
    pub const SHARD: u16 = 3;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(&'static str);

const CUT_SHORT: Malformed = Malformed("a message is shorter than its contents");

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        CUT_SHORT
    }
}

/// The length of the whole message that begins so.
pub fn length(prefix: &[u8; PREFIX_BYTES], longest_published: usize) -> Result<usize, Malformed> {
    let fields = prefix.strip_prefix(SIGNATURE);
    let mut fields = fields.ok_or(Malformed("this is not the protocol of the cluster bus"))?;
    let length = fields.get_u32() as usize;
    let version = fields.get_u16();
    let _port = fields.get_u16();
    let kind = fields.get_u16();
    let longest = match kind {
        4 | 10 => LONGEST_MESSAGE.saturating_add(longest_published),
        _ => LONGEST_MESSAGE,
    };
    match length {
        _ if version != VERSION => Err(Malformed("the version of the protocol is unknown")),
        ..HEADER_BYTES => Err(CUT_SHORT),
        _ if length > longest => Err(Malformed("a message is too long")),
        _ => Ok(length),
    }
}

struct Reader(Bytes);

impl Reader {
    fn take(&mut self, count: usize) -> Result<Bytes, Malformed> {
        let taken = (count <= self.0.len()).then(|| self.0.split_to(count));
        taken.ok_or(CUT_SHORT)
    }

    fn id(&mut self) -> Result<Id, Malformed> {
        Id::parse(&self.take(ID_BYTES)?).ok_or(Malformed("a node's id is invalid"))
    }

    /// Names go into replies and the nodes file, so one that could break a line there reads as none.
    fn name(&mut self, room: usize) -> Result<Arc<str>, Malformed> {
        let field = self.take(room)?;
        let text = field.split(|byte| *byte == 0).next().unwrap_or_default();
        let name = str::from_utf8(text).ok().filter(|text| is_host(text));
        Ok(name.unwrap_or_default().into())
    }

    fn slots(&mut self) -> Result<Slots, Malformed> {
        let bitmap = self.take(BITMAP_BYTES)?;
        Ok(Slots::from_bitmap(bitmap.first_chunk().ok_or(CUT_SHORT)?))
    }

    fn rumour(&mut self) -> Result<Rumour, Malformed> {
        let id = self.id()?;
        let pinged_secs = self.0.try_get_u32()?;
        let ponged_secs = self.0.try_get_u32()?;
        let host = self.name(HOST_BYTES)?;
        let mut fields = self.take(10)?;
        let [port, bus_port, flags, other_port] = [(); 4].map(|()| fields.get_u16());
        let host = Some(host).filter(|_| flags & role::NO_ADDRESS == 0);
        Ok(Rumour {
            id,
            endpoint: Endpoint {
                host: host.unwrap_or_default(),
                port,
                other_port,
                bus_port,
            },
            is_replica: flags & role::REPLICA != 0,
            is_suspected: flags & role::SUSPECTED != 0,
            has_failed: flags & role::FAILED != 0,
            pinged_secs,
            ponged_secs,
        })
    }

    fn gossip(&mut self, rumours: u16, extensions: u16) -> Result<Gossip, Malformed> {
        let mut gossip = Gossip::default();
        for _ in 0..rumours {
            gossip.rumours.push(self.rumour()?);
        }
        for _ in 0..extensions {
            let mut head = self.take(EXTENSION_HEAD_BYTES)?;
            let length = head.get_u32() as usize;
            let kind = head.get_u16();
            let length = length.checked_sub(EXTENSION_HEAD_BYTES).ok_or(CUT_SHORT)?;
            let mut own = Self(self.take(length)?);
            match kind {
                extension::HOSTNAME => gossip.names.hostname = own.name(length)?,
                extension::NICKNAME => gossip.names.nickname = own.name(length)?,
                extension::BANNED => gossip.banned.push((own.id()?, own.0.try_get_u64()?)),
                extension::SHARD => gossip.shard = Some(own.id()?),
                _ => {}
            }
        }
        Ok(gossip)
    }

    fn body(&mut self, kind: u16, rumours: u16, extensions: u16) -> Result<Body, Malformed> {
        Ok(match kind {
            0 => Body::Heartbeat(Beat::Ping, self.gossip(rumours, extensions)?),
            1 => Body::Heartbeat(Beat::Pong, self.gossip(rumours, extensions)?),
            2 => Body::Heartbeat(Beat::Meet, self.gossip(rumours, extensions)?),
            3 => Body::Fail(self.id()?),
            4 | 10 => {
                let lengths = (self.0.try_get_u32()?, self.0.try_get_u32()?);
                Body::Publish {
                    is_sharded: kind == 10,
                    channel: self.take(lengths.0 as usize)?,
                    payload: self.take(lengths.1 as usize)?,
                }
            }
            5 => Body::VoteRequest,
            6 => Body::Vote,
            7 => Body::Update {
                config_epoch: self.0.try_get_u64()?,
                owner: self.id()?,
                slots: self.slots()?,
            },
            8 => Body::PauseRequest,
            _ => Body::Unknown(kind),
        })
    }
}

/// Reads one whole message, whose prefix [`length`] has accepted.
pub fn decode(bytes: Bytes) -> Result<Message, Malformed> {
    let mut reader = Reader(bytes);
    let mut front = reader.take(40)?.split_off(10);
    let [port, kind, rumours] = [(); 3].map(|()| front.get_u16());
    let [current_epoch, config_epoch, offset] = [(); 3].map(|()| front.get_u64());
    let sender = reader.id()?;
    let slots = reader.slots()?;
    let primary = match reader.0.starts_with(&[0; ID_BYTES]) {
        true => reader.take(ID_BYTES).map(|_| None)?,
        false => Some(reader.id()?),
    };
    let host = reader.name(HOST_BYTES)?;
    let extensions = reader.0.try_get_u16()?;
    let mut back = reader.take(RESERVED_BYTES + 10)?.split_off(RESERVED_BYTES);
    let [other_port, bus_port, flags] = [(); 3].map(|()| back.get_u16());
    let state = back.get_u8();
    let marks = back.get_u8();
    let header = Header {
        sender,
        endpoint: Endpoint {
            host,
            port,
            other_port,
            bus_port,
        },
        primary,
        current_epoch,
        config_epoch,
        slots,
        offset,
        never_stands: flags & role::NEVER_STANDS != 0,
        is_down: state != 0,
        is_paused: marks & mark::PAUSED != 0,
        is_forced: marks & mark::FORCED != 0,
    };
    let extensions = when(marks & mark::EXTENDED != 0, extensions);
    let body = reader.body(kind, rumours, extensions)?;
    Ok(Message { header, body })
}

fn when<T: Default>(condition: bool, value: T) -> T {
    if condition { value } else { T::default() }
}

fn role_flag(is_replica: bool) -> u16 {
    when(is_replica, role::REPLICA) | when(!is_replica, role::PRIMARY)
}

fn put_padded(out: &mut Vec<u8>, bytes: &[u8], room: usize) {
    let end = out.len() + room;
    out.put_slice(bytes);
    out.resize(end, 0);
}

fn put_rumour(out: &mut Vec<u8>, rumour: &Rumour) {
    let endpoint = &rumour.endpoint;
    let flags = role_flag(rumour.is_replica)
        | when(rumour.is_suspected, role::SUSPECTED)
        | when(rumour.has_failed, role::FAILED)
        | when(endpoint.host.is_empty(), role::NO_ADDRESS);
    out.put_slice(rumour.id.as_bytes());
    out.put_u32(rumour.pinged_secs);
    out.put_u32(rumour.ponged_secs);
    put_padded(out, endpoint.host.as_bytes(), HOST_BYTES);
    let port = endpoint.port;
    let bus_port = endpoint.bus_port;
    for field in [port, bus_port, flags, endpoint.other_port, 0] {
        out.put_u16(field);
    }
}

fn extensions_of(gossip: &Gossip) -> Vec<(u16, Vec<u8>)> {
    let names = [
        (extension::HOSTNAME, &gossip.names.hostname),
        (extension::NICKNAME, &gossip.names.nickname),
    ];
    let names = names.into_iter().filter(|(_, name)| !name.is_empty());
    let names = names.map(|(kind, name)| (kind, [name.as_bytes(), &[0]].concat()));
    let banned = gossip
        .banned
        .iter()
        .map(|(id, secs)| [id.as_bytes(), &secs.to_be_bytes()].concat())
        .map(|data| (extension::BANNED, data));
    let shard = gossip
        .shard
        .map(|id| (extension::SHARD, id.as_bytes().to_vec()));
    names.chain(banned).chain(shard).collect()
}

fn put_header(out: &mut Vec<u8>, message: &Message, rumours: usize, extensions: usize) {
    let header = &message.header;
    let endpoint = &message.header.endpoint;
    out.put_slice(SIGNATURE);
    out.put_u32(0);
    for field in [VERSION, endpoint.port, message.body.kind(), rumours as u16] {
        out.put_u16(field);
    }
    for field in [header.current_epoch, header.config_epoch, header.offset] {
        out.put_u64(field);
    }
    out.put_slice(header.sender.as_bytes());
    header.slots.write_bitmap(out);
    let primary = header.primary.as_ref().map(Id::as_bytes);
    put_padded(out, primary.unwrap_or_default(), ID_BYTES);
    put_padded(out, endpoint.host.as_bytes(), HOST_BYTES);
    out.put_u16(extensions as u16);
    out.put_bytes(0, RESERVED_BYTES);
    let flags = role::MYSELF
        | role_flag(header.primary.is_some())
        | when(header.never_stands, role::NEVER_STANDS);
    for field in [endpoint.other_port, endpoint.bus_port, flags] {
        out.put_u16(field);
    }
    // Redis sends its own extensions only to a node that has set this mark.
    let marks = when(matches!(message.body, Body::Heartbeat(..)), mark::EXTENDED)
        | when(header.is_paused, mark::PAUSED)
        | when(header.is_forced, mark::FORCED);
    out.put_slice(&[header.is_down.into(), marks, 0, 0]);
}

pub fn encode(message: &Message) -> Bytes {
    let (rumours, extensions) = match &message.body {
        Body::Heartbeat(_, gossip) => (gossip.rumours.as_slice(), extensions_of(gossip)),
        _ => Default::default(),
    };
    let mut out = Vec::with_capacity(HEADER_BYTES + 512);
    put_header(&mut out, message, rumours.len(), extensions.len());
    rumours.iter().for_each(|it| put_rumour(&mut out, it));
    for (kind, data) in extensions {
        let room = data.len().next_multiple_of(8);
        out.put_u32((EXTENSION_HEAD_BYTES + room) as u32);
        out.put_u16(kind);
        out.put_u16(0);
        put_padded(&mut out, &data, room);
    }
    match &message.body {
        Body::Fail(id) => out.put_slice(id.as_bytes()),
        Body::Publish {
            channel, payload, ..
        } => {
            out.put_u32(channel.len() as u32);
            out.put_u32(payload.len() as u32);
            out.put_slice(channel);
            out.put_slice(payload);
        }
        Body::Update {
            owner,
            config_epoch,
            slots,
        } => {
            out.put_u64(*config_epoch);
            out.put_slice(owner.as_bytes());
            slots.write_bitmap(&mut out);
        }
        _ => {}
    }
    let length = out.len() as u32;
    out[SIGNATURE.len()..][..4].copy_from_slice(&length.to_be_bytes());
    out.into()
}
