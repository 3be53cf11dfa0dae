//! openraft's types for Stratalog, and their stored and sent forms.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{EmptyNode, EntryPayload};
use prost::Message;
use stratalog_log::{EntryId, Frame, FrameKind, LogIndex};

use crate::store::StateMachine;
use crate::{Command, Member, wire};

openraft::declare_raft_types!(
    pub Types:
        D = Command,
        R = (),
        NodeId = Member,
        Node = EmptyNode,
        LeaderId = LeaderId<u64, Member>,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type RaftId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<Member, EmptyNode>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;

pub(crate) fn raft_id(id: EntryId) -> RaftId {
    RaftId::new(CommittedLeaderId::new(id.term), id.index.0)
}

pub(crate) fn entry_id(id: RaftId) -> EntryId {
    EntryId {
        term: id.leader_id.term,
        index: LogIndex(id.index),
    }
}

impl From<RaftId> for wire::EntryId {
    fn from(id: RaftId) -> Self {
        Self {
            term: id.leader_id.term,
            index: id.index,
        }
    }
}

impl From<wire::EntryId> for RaftId {
    fn from(id: wire::EntryId) -> Self {
        RaftId::new(CommittedLeaderId::new(id.term), id.index)
    }
}

pub(crate) fn raft_vote(term: u64, member: u64, committed: bool) -> Vote {
    Vote {
        committed,
        ..Vote::new(term, member.into())
    }
}

impl From<Vote> for wire::Vote {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            member: vote.leader_id.voted_for.into(),
            committed: vote.committed,
        }
    }
}

impl From<wire::Vote> for Vote {
    fn from(vote: wire::Vote) -> Self {
        raft_vote(vote.term, vote.member, vote.committed)
    }
}

impl From<&Membership> for wire::Membership {
    fn from(membership: &Membership) -> Self {
        let voters = |config: &BTreeSet<Member>| wire::Voters {
            members: config.iter().map(|&member| member.into()).collect(),
        };
        Self {
            configs: membership.get_joint_config().iter().map(voters).collect(),
            members: membership.nodes().map(|(&id, _)| id.into()).collect(),
        }
    }
}

impl From<wire::Membership> for Membership {
    fn from(stored: wire::Membership) -> Self {
        let voters = |config: wire::Voters| config.members.into_iter().map(Member::from).collect();
        Membership::new_with_defaults(
            stored.configs.into_iter().map(voters).collect(),
            stored.members.into_iter().map(Member::from),
        )
    }
}

/// Whether the members that pass `test` are a majority of every voter set.
pub(crate) fn is_majority(membership: &Membership, test: impl Fn(Member) -> bool) -> bool {
    let configs = membership.get_joint_config();
    let passes = |voters: &BTreeSet<Member>| {
        voters.iter().filter(|&&voter| test(voter)).count() * 2 > voters.len()
    };
    !configs.is_empty() && configs.iter().all(passes)
}

pub(crate) fn frame_of(entry: Entry) -> Frame {
    let (kind, command) = match entry.payload {
        EntryPayload::Blank => (FrameKind::Blank, Command::default()),
        EntryPayload::Normal(command) => (FrameKind::Command, command),
        EntryPayload::Membership(membership) => {
            let stored = wire::Membership::from(&membership);
            (FrameKind::Membership, Command::of(&stored))
        }
    };
    Frame {
        id: entry_id(entry.log_id),
        kind,
        encoding: command.encoding,
        base_offset: command.base_offset,
        count: command.count,
        append_time: command.append_time,
        meta: command.meta,
        body: command.body,
    }
}

pub(crate) fn entry_of(frame: Frame) -> io::Result<Entry> {
    let payload = match frame.kind {
        FrameKind::Blank => EntryPayload::Blank,
        FrameKind::Membership => {
            EntryPayload::Membership(wire::Membership::decode(frame.meta)?.into())
        }
        FrameKind::Command => EntryPayload::Normal(Command {
            base_offset: frame.base_offset,
            count: frame.count,
            append_time: frame.append_time,
            encoding: frame.encoding,
            meta: frame.meta,
            body: frame.body,
        }),
    };
    let log_id = raft_id(frame.id);
    Ok(Entry { log_id, payload })
}

/// The parts to send for `request` and `frames`. Large bodies are shared, not copied.
pub(crate) fn pack(request: &wire::Request, frames: impl IntoIterator<Item = Frame>) -> Vec<Bytes> {
    const WORTH_SHARING: usize = 4096;
    let mut parts = Vec::new();
    let mut small = request.encode_length_delimited_to_vec();
    for frame in frames {
        if frame.body.bytes().len() < WORTH_SHARING {
            frame.encode(&mut small);
        } else {
            small.extend(frame.encode_header());
            small.extend_from_slice(&frame.meta);
            parts.extend([std::mem::take(&mut small).into(), frame.body.into_bytes()]);
        }
    }
    parts.push(small.into());
    parts
}

/// The reverse of [`pack`]. It verifies every frame's checksums.
pub(crate) fn unpack(mut bytes: Bytes) -> io::Result<(wire::Request, Vec<Frame>)> {
    let request = wire::Request::decode_length_delimited(&mut bytes)?;
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        frames.push(Frame::decode(&mut bytes).map_err(io::Error::other)?);
    }
    Ok((request, frames))
}
