//! Reaching into nodes. Each use is in the audit log before it begins.

pub mod backup;
pub mod bundle;
pub mod exec;
pub mod logs;
pub mod terminals;

use std::{sync::Arc, time::Duration};

use muster_model::names::NodeName;
use muster_proto::v1::*;
use tokio::sync::mpsc;

use super::Caller;
use crate::{
    control::Control,
    error::{Error, Result},
    state::{State, events::Event, sessions::Request},
    streams::Ends,
    wire::calls::Attached,
};

const ATTACH_PATIENCE: Duration = Duration::from_secs(20);
const MAX_INPUT_BYTES: usize = 256 << 10;

fn only<T>(names: Vec<T>) -> Result<T> {
    let [name] = names.try_into().map_err(|_| Error::Invalid("name just one node".to_owned()))?;
    Ok(name)
}

/// No project reads it, though the node is in one of its clusters.
fn audit(state: &mut State, caller: &Caller, action: &str, nodes: &[NodeName], what: &str) {
    let message = format!("{what} {}", muster_hostlist::fold(nodes));
    state.record(Event::new(action, message).on(nodes).by(&caller.name));
}

/// The error goes on from the node's name.
fn check_reach(state: &State, name: &NodeName) -> Result<()> {
    check_session(state, name)?;
    match state.inventory[name].is_managed() {
        true => Ok(()),
        false => Err(Error::Conflict("its agent runs without --manage-host".to_owned())),
    }
}

fn check_session(state: &State, name: &NodeName) -> Result<()> {
    let why = match state.sessions.get(name) {
        None => "it is offline",
        Some(session) if !session.takes_calls => "its agent is too old for this: upgrade it",
        Some(_) => return Ok(()),
    };
    Err(Error::Conflict(why.to_owned()))
}

fn on(name: &NodeName) -> impl Fn(Error) -> Error {
    move |why| Error::Conflict(format!("{name}: {why}"))
}

/// The node begins only once this has returned it, so after an error nothing has run.
pub(super) async fn call(control: &Control, node: &NodeName, kind: call::Kind) -> Result<Attached> {
    let (reply, attached) = tokio::sync::oneshot::channel();
    let name = node.clone();
    let needs_root = !matches!(kind, call::Kind::Backup(_) | call::Kind::Restore(_));
    let requests = control.hub.read(move |state| {
        if needs_root { check_reach(state, &name) } else { check_session(state, &name) }?;
        Ok(state.sessions[&name].requests.clone())
    });
    let requests = requests.await?;
    let attaching = async {
        requests.send(Request::Call(kind.into(), reply)).await.ok()?;
        attached.await.ok()
    };
    let attached = tokio::time::timeout(ATTACH_PATIENCE, attaching).await.ok().flatten();
    attached.ok_or_else(|| Error::Conflict("its agent does not answer".to_owned()))
}

/// Passes on a call's output and its caller's input, to the call's end.
pub(super) async fn relay(mut attached: Attached, Ends { output, mut input }: Ends) {
    let to_node = attached.input.clone();
    let type_in = async {
        while let Some(message) = input.recv().await {
            to_node.send(message).await.ok();
        }
    };
    let show = async {
        let outcome = forward(&mut attached, &output, "", u64::MAX).await;
        output.send(StreamPiece::last("", outcome)).await.ok();
    };
    tokio::select! {
        () = type_in => {}
        () = show => {}
    }
}

/// Puts `prefix` before each piece's source.
async fn forward(
    attached: &mut Attached,
    output: &mpsc::Sender<StreamPiece>,
    prefix: &str,
    mut room: u64,
) -> Result<StreamEnd> {
    loop {
        let piece = attached.next().await?;
        if let Some(end) = piece.end {
            return Ok(end);
        }
        let too_much = || Error::Conflict("it sent more than it was asked for".to_owned());
        room = room.checked_sub(piece.data.len() as u64).ok_or_else(too_much)?;
        let source = format!("{prefix}{}", piece.source);
        output.send(StreamPiece { source, ..piece }).await.ok();
    }
}

pub async fn read(
    control: &Arc<Control>,
    caller: Caller,
    request: ReadStreamRequest,
) -> Result<StreamOutput> {
    Ok(control.streams.find(&caller.key_id, &request.stream)?.read().await)
}

pub async fn write(
    control: &Arc<Control>,
    caller: Caller,
    request: WriteStreamRequest,
) -> Result<Done> {
    let WriteStreamRequest { stream, data, size } = request;
    let stream = control.streams.find(&caller.key_id, &stream)?;
    if data.len() > MAX_INPUT_BYTES {
        return Err(Error::Invalid(format!("one write has at most {MAX_INPUT_BYTES} bytes")));
    }
    if !data.is_empty() || size.is_some() {
        stream.write(CallInput { data, size, cancel: false }).await?;
    }
    Ok(Done::default())
}

pub async fn close(
    control: &Arc<Control>,
    caller: Caller,
    request: CloseStreamRequest,
) -> Result<Done> {
    control.streams.find(&caller.key_id, &request.stream)?.close();
    Ok(Done::default())
}
