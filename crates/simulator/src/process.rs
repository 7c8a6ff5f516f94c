//! One of Holystone's processes: its real loops, run until each waits for the world. Dropping it is a crash.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, LocalBoxFuture};
use holystone_api::Kind;
use holystone_runtime::simulation::{Bytes, Feed, Request, Server};
use holystone_runtime::{Client, Error, Query};
use parking_lot::Mutex;

use crate::actor::Actor;
use crate::clock::VirtualClock;
use crate::watch::Watch;

pub struct Process {
    pub actor: Actor,
    /// Where an agent runs.
    pub node: Option<String>,
    pub client: Client,
    pub watches: Vec<Watch>,
    /// How a command ended.
    pub result: Rc<Cell<Option<anyhow::Result<()>>>>,
    outbox: Arc<Outbox>,
    tasks: Vec<(LocalBoxFuture<'static, ()>, Arc<Woken>)>,
}

/// A request on its way to the server, or with an answer on its way back.
pub struct Call {
    pub by: Actor,
    pub request: Request,
    pub answer: Option<Result<Bytes, Error>>,
    /// `None` once the caller has given up.
    pub caller: Option<oneshot::Sender<Result<Bytes, Error>>>,
}

impl Process {
    pub fn new(actor: Actor, clock: &VirtualClock) -> Self {
        let outbox = Arc::new(Outbox { actor, calls: Mutex::default(), watches: Mutex::default() });
        let client = Client::linked_to(outbox.clone(), Arc::new(clock.clone()));
        Self {
            actor,
            node: None,
            client,
            watches: Vec::new(),
            result: Rc::default(),
            outbox,
            tasks: Vec::new(),
        }
    }

    pub fn spawn(&mut self, task: impl Future + 'static) {
        self.tasks.push((task.map(drop).boxed_local(), Arc::new(Woken(AtomicBool::new(true)))));
    }

    pub fn has_ended(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Adds the requests that it makes to `calls`.
    pub fn run(&mut self, calls: &mut Vec<Call>) {
        while let Some(position) =
            self.tasks.iter().position(|(_, woken)| woken.0.load(Ordering::Relaxed))
        {
            let (task, woken) = &mut self.tasks[position];
            woken.0.store(false, Ordering::Relaxed);
            let waker = Waker::from(woken.clone());
            if task.poll_unpin(&mut std::task::Context::from_waker(&waker)).is_ready() {
                drop(self.tasks.remove(position));
            }
            calls.append(&mut self.outbox.calls.lock());
            self.watches.append(&mut self.outbox.watches.lock());
        }
    }
}

pub fn no_answer() -> Error {
    Error::Connection { action: "reach the server".into(), cause: "the connection was cut".into() }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Outbox {
    actor: Actor,
    calls: Mutex<Vec<Call>>,
    watches: Mutex<Vec<Watch>>,
}

impl Server for Outbox {
    fn call(&self, request: Request) -> BoxFuture<'static, Result<Bytes, Error>> {
        let (caller, answer) = oneshot::channel();
        self.calls.lock().push(Call {
            by: self.actor,
            request,
            answer: None,
            caller: Some(caller),
        });
        answer.map(|answer| answer.unwrap_or_else(|_| Err(no_answer()))).boxed()
    }

    fn watch(&self, kind: &'static Kind, query: Query, feed: Box<dyn Feed>) {
        self.watches.lock().push(Watch::new(kind, query, feed));
    }
}
