//! What Linux knows of the TCP sockets of the present runtime, which tokio does not tell.
//!
//! The runtime's epoll instance lists its sockets in `/proc`, so those of other tests in the process are left out. Their
//! counters come from `sock_diag(7)`, as those of `ss` do.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek},
};

use socket2::{Domain, Protocol, Socket, Type};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_DUMP: u16 = 0x300;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const IPPROTO_TCP: u8 = 6;
const INET_DIAG_INFO: u8 = 2;
/// Of `nlmsghdr`, `inet_diag_sockid` and `inet_diag_msg`.
const HEADER_BYTES: usize = 16;
const ID_BYTES: usize = 48;
const MESSAGE_BYTES: usize = 72;

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const FIN_WAIT: [u8; 2] = [4, 5];
const TIME_WAIT: u8 = 6;
const LISTEN: u8 = 10;

/// A list of all sockets can skip one while others come and go.
const SEARCHES: u8 = 2;

pub(super) type Inode = u32;
/// An address and a port.
pub(super) type Peer = ([u8; 16], u16);

/// One socket, now.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub port: u16,
    pub peer: Peer,
    pub traffic: Traffic,
    /// In milliseconds, but only as fine as the kernel's tick.
    pub sent_ago: u32,
    pub received_ago: u32,
}

/// What changes when something happens on a socket.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Traffic {
    pub state: State,
    /// Only segments with data count.
    pub segments_out: u32,
    pub segments_in: u32,
    pub bytes_in: u64,
    pub unread: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    Listening,
    Connecting,
    Open,
    /// Nothing more can arrive.
    #[default]
    Closed,
}

/// A family and an `inet_diag_sockid`.
type Id = (u8, [u8; ID_BYTES]);

pub(super) struct Sockets {
    epoll: File,
    netlink: Socket,
    buffer: Vec<u8>,
    /// Of each file that the runtime polls: its socket, or how often that was searched for in vain.
    known: BTreeMap<Inode, Result<Id, u8>>,
}

impl Sockets {
    pub fn of_this_runtime() -> io::Result<Self> {
        let epoll = find_epoll()?;
        let netlink = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_SOCK_DIAG)))?;
        let mut sockets = Self { epoll, netlink, buffer: vec![0; 1 << 15], known: BTreeMap::new() };
        sockets.known = polled(&mut sockets.epoll)?.map(|inode| (inode, Err(SEARCHES - 1))).collect();
        // A kernel without the interface refuses this.
        sockets.ask((AF_INET, [0; _]), NLM_F_DUMP, |_| {})?;
        Ok(sockets)
    }

    /// Each file that the runtime polls. Whatever is no TCP socket counts as a closed one.
    pub fn read(&mut self) -> io::Result<BTreeMap<Inode, Reading>> {
        let known = polled(&mut self.epoll)?.map(|inode| (inode, self.known.get(&inode).copied().unwrap_or(Err(0))));
        let mut known: BTreeMap<_, _> = known.collect();
        let sought = known.values_mut().filter_map(|id| id.as_mut().err()).filter(|searches| **searches < SEARCHES);
        if sought.map(|searches| *searches += 1).count() > 0 {
            for family in [AF_INET, AF_INET6] {
                // A machine need not have both.
                let _ = self.ask((family, [0; _]), NLM_F_DUMP, |message| {
                    if let Some((id, inode)) = bytes(message, 4).zip(number(message, 68)) {
                        known.entry(inode).and_modify(|known| *known = Ok((family, id)));
                    }
                });
            }
        }
        let mut readings = BTreeMap::new();
        for (inode, id) in &known {
            let reading: &mut Reading = readings.entry(*inode).or_default();
            if let Ok(id) = id {
                // One that was reset is not found.
                let _ = self.ask(*id, 0, |message| *reading = read_message(message).unwrap_or_default());
            }
        }
        self.known = known;
        Ok(readings)
    }

    /// Sends an `inet_diag_req_v2`, and hands on each `inet_diag_msg` of the answer.
    fn ask(&mut self, (family, id): Id, flags: u16, mut see: impl FnMut(&[u8])) -> io::Result<()> {
        let (length, states) = ((HEADER_BYTES + 8 + ID_BYTES) as u32, !(1_u32 << TIME_WAIT));
        let extensions = if flags == NLM_F_DUMP { 0 } else { 1 << (INET_DIAG_INFO - 1) };
        let request: [&[u8]; _] = [
            &length.to_ne_bytes(),
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &(NLM_F_REQUEST | flags).to_ne_bytes(),
            &[0; 8],
            &[family, IPPROTO_TCP, extensions, 0],
            &states.to_ne_bytes(),
            &id,
        ];
        self.netlink.send(&request.concat())?;
        loop {
            let received = self.netlink.read(&mut self.buffer)?;
            let mut rest = &self.buffer[..received];
            while let Some((length, sort)) = number(rest, 0).zip(bytes(rest, 4).map(u16::from_ne_bytes)) {
                let message = rest.get(HEADER_BYTES..length as usize).ok_or(io::ErrorKind::InvalidData)?;
                if sort != SOCK_DIAG_BY_FAMILY {
                    return match bytes(message, 0).map_or(0, i32::from_ne_bytes) {
                        0 => Ok(()),
                        error => Err(io::Error::from_raw_os_error(-error)),
                    };
                }
                see(message);
                if flags != NLM_F_DUMP {
                    return Ok(());
                }
                rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// The offsets are those of `inet_diag_msg` and of `tcp_info`, which is one of the attributes that follow it.
fn read_message(message: &[u8]) -> Option<Reading> {
    let mut attributes = message.get(MESSAGE_BYTES..)?;
    let info = loop {
        let [length, sort] = [0, 2].map(|at| bytes(attributes, at).map(u16::from_ne_bytes));
        if sort? == u16::from(INET_DIAG_INFO) {
            break attributes.get(4..usize::from(length?))?;
        }
        attributes = attributes.get(usize::from(length?).max(4).next_multiple_of(4)..)?;
    };
    let state = match message[1] {
        LISTEN => State::Listening,
        SYN_SENT => State::Connecting,
        state if state == ESTABLISHED || FIN_WAIT.contains(&state) => State::Open,
        _ => State::Closed,
    };
    let traffic = Traffic {
        state,
        segments_out: number(info, 156)?,
        segments_in: number(info, 152)?,
        bytes_in: u64::from_ne_bytes(bytes(info, 128)?),
        unread: number(message, 56)?,
    };
    Some(Reading {
        port: u16::from_be_bytes(bytes(message, 4)?),
        peer: (bytes(message, 24)?, u16::from_be_bytes(bytes(message, 6)?)),
        traffic,
        sent_ago: number(info, 44)?,
        received_ago: number(info, 52)?,
    })
}

fn bytes<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

fn number(data: &[u8], at: usize) -> Option<u32> {
    bytes(data, at).map(u32::from_ne_bytes)
}

/// An epoll instance's `fdinfo` has a line such as `tfd: 9 events: 19 data: 0 pos:0 ino:8ba0 sdev:8` for each file.
fn polled(epoll: &mut File) -> io::Result<impl Iterator<Item = Inode> + use<>> {
    let mut info = String::new();
    epoll.rewind()?;
    epoll.read_to_string(&mut info)?;
    let inodes = info.split(" ino:").skip(1).filter_map(|rest| Inode::from_str_radix(rest.split(' ').next()?, 16).ok());
    Ok(Vec::from_iter(inodes).into_iter())
}

/// Ours is the one that polls a socket which we make for the purpose, and never connect.
#[cfg(unix)]
fn find_epoll() -> io::Result<File> {
    use std::os::{fd::AsRawFd, unix::fs::MetadataExt};

    let marker = tokio::net::UnixDatagram::unbound()?;
    let inode = fs::metadata(format!("/proc/self/fd/{}", marker.as_raw_fd()))?.ino();
    let is_epoll = |file: &fs::DirEntry| fs::read_link(file.path()).is_ok_and(|to| to == *"anon_inode:[eventpoll]");
    let ours = fs::read_dir("/proc/self/fd")?.flatten().filter(is_epoll).find_map(|file| {
        let mut info = File::open(std::path::Path::new("/proc/self/fdinfo").join(file.file_name())).ok()?;
        polled(&mut info).ok()?.any(|polled| u64::from(polled) == inode).then_some(info)
    });
    ours.ok_or(io::ErrorKind::Unsupported.into())
}

#[cfg(not(unix))]
fn find_epoll() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
