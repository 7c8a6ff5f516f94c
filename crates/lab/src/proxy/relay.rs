//! Passing one request to the API server and its answer back, through the faults in force.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Incoming};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::faults::{Effect, Moment, Rule};
use super::request::Request;
use crate::lock;

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(super) struct Relay {
    pub upstream: kube::Client,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub log: Vec<Request>,
    pub rules: Vec<Rule>,
    /// The open watches, each with the token that cuts it.
    pub watches: Vec<(Request, CancellationToken)>,
}

impl Relay {
    /// An error closes the client's connection with no answer.
    pub async fn handle(
        self: Arc<Self>,
        incoming: http::Request<Incoming>,
    ) -> Result<Response<Body>> {
        let (mut head, body) = incoming.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut request = Request {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or_default().into(),
            body: String::from_utf8_lossy(&body).into_owned(),
            status: None,
        };
        let (position, rules) = self.admit(&request);

        for rule in &rules {
            rule.pass(Moment::Before, &request).await?;
        }
        let response = match rules.iter().find_map(|rule| Some((rule, rule.rejection()?))) {
            Some((rule, status)) => {
                rule.record_hit(&request);
                rejection(status)?
            }
            None => {
                head.headers.remove(header::HOST);
                let response =
                    self.upstream.send(http::Request::from_parts(head, body.into())).await?;
                response.map(|body| body.map_err(anyhow::Error::from).boxed_unsync())
            }
        };
        request.status = Some(response.status().as_u16());
        lock(&self.state).log[position].status = request.status;
        for rule in &rules {
            rule.pass(Moment::After, &request).await?;
        }
        let streams = request.is_watch() && response.status().is_success();
        Ok(if streams {
            response.map(|events| self.relay_events(request, events))
        } else {
            response
        })
    }

    /// Logs the request, and returns its position in the log and the rules that it has just been
    /// counted by.
    fn admit(&self, request: &Request) -> (usize, Vec<Rule>) {
        let mut state = lock(&self.state);
        state.log.push(request.clone());
        state.rules.retain(|rule| !rule.lifted.is_cancelled());
        let count = |rule: &mut Rule| {
            rule.seen += 1;
            rule.clone()
        };
        let rules =
            state.rules.iter_mut().filter(|rule| rule.concerns(request)).map(count).collect();
        (state.log.len() - 1, rules)
    }

    fn relay_events(self: Arc<Self>, request: Request, events: Body) -> Body {
        let cut = CancellationToken::new();
        {
            let mut state = lock(&self.state);
            state.watches.retain(|(_, cut)| !cut.is_cancelled());
            state.watches.push((request.clone(), cut.clone()));
        }
        // The guard marks the watch as closed when the client goes away.
        let stream = (self, request, events, cut.clone(), cut.drop_guard());
        let frames = futures::stream::unfold(stream, async |mut stream| {
            let (relay, request, events, cut, _) = &mut stream;
            let next = async {
                let frame = events.frame().await;
                while let Some(hold) = relay.hold_on(request) {
                    hold.record_hit(request);
                    hold.lifted.cancelled().await;
                }
                frame
            };
            let frame = match cut.run_until_cancelled(next).await {
                Some(frame) if !cut.is_cancelled() => frame?,
                _ => Err(anyhow!("the watch was cut")),
            };
            Some((frame, stream))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    fn hold_on(&self, watch: &Request) -> Option<Rule> {
        let holds =
            |rule: &&Rule| matches!(rule.effect, Effect::HoldEvents) && rule.concerns(watch);
        lock(&self.state).rules.iter().find(holds).cloned()
    }
}

/// A failure in the API server's own form.
fn rejection(code: u16) -> Result<Response<Body>> {
    let status = StatusCode::from_u16(code)?;
    let reason = match code {
        410 => "Expired".into(),
        422 => "Invalid".into(),
        500 => "InternalError".into(),
        504 => "Timeout".into(),
        _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let body = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected by the lab's proxy",
    });
    let mut response =
        Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    if status == StatusCode::TOO_MANY_REQUESTS {
        response = response.header(header::RETRY_AFTER, "1");
    }
    Ok(response.body(Full::from(body.to_string()).map_err(anyhow::Error::from).boxed_unsync())?)
}
