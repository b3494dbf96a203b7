//! A controller calls a mock through an ordinary client.

use std::{
    io::{Read, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rstest::rstest;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};
use towtank::{Result, Tank, hours, minutes, seconds};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::bare;

/// When a call ended, and the length of its reply unless it timed out.
type Call = (Duration, Option<usize>);

const MOMENT: Duration = Duration::from_millis(20);

/// Calls each URL in turn on one pooled client, and again every hour.
async fn add_caller(tank: &Tank, urls: Vec<String>, limit: Duration) -> Result<mpsc::Receiver<Call>> {
    let (log, calls) = mpsc::channel();
    let call_all = async move |urls: Vec<String>| -> Result {
        let (client, started) = (Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>(), Instant::now());
        loop {
            for url in &urls {
                let call = async { Result::<_>::Ok(client.get(url.parse()?).await?.collect().await?.to_bytes().len()) };
                let length = timeout(limit, call).await.ok().transpose()?;
                log.send((started.elapsed(), length))?;
            }
            sleep(hours(1)).await;
        }
    };
    let start = move |_| {
        let (call_all, urls) = (call_all.clone(), urls.clone());
        async move { call_all(urls).await }
    };
    tank.controller("caller").run(start).await?;
    Ok(calls)
}

/// A server that is no other test's, with a path for each reply.
async fn mock(replies: &[(Duration, usize)]) -> (MockServer, Vec<String>) {
    let (server, mut urls) = (MockServer::builder().start().await, Vec::new());
    for (index, (delay, length)) in replies.iter().enumerate() {
        let reply = ResponseTemplate::new(200).set_delay(*delay).set_body_bytes(vec![0; *length]);
        Mock::given(path(format!("/{index}"))).respond_with(reply).mount(&server).await;
        urls.push(format!("{}/{index}", server.uri()));
    }
    (server, urls)
}

#[rstest]
fn replies_take_no_virtual_time_and_an_idle_connection_holds_nothing_up(
    #[values("127.0.0.1", "localhost")] host: &str,
) -> Result {
    towtank::run(bare(), async |tank| {
        let replies = [(MOMENT, 1), (Duration::ZERO, 2), (MOMENT, 3), (Duration::ZERO, 4 << 20)];
        let (_server, urls) = mock(&replies).await;
        let calls =
            add_caller(tank, urls.iter().map(|url| url.replace("127.0.0.1", host)).collect(), seconds(10)).await?;
        let all_at = |time| replies.map(|(_, length)| (time, Some(length)));
        assert_eq!(Vec::from_iter(calls.try_iter()), all_at(seconds(0)));
        tank.advance(minutes(150)).await;
        assert_eq!(Vec::from_iter(calls.try_iter()), [all_at(hours(1)), all_at(hours(2))].concat());
        Ok(())
    })
}

#[test]
fn a_reply_that_is_later_than_the_timeout_misses_it() -> Result {
    towtank::run(bare(), async |tank| {
        let (limit, (_server, urls)) = (Duration::from_millis(200), mock(&[(seconds(8), 1)]).await);
        let calls = add_caller(tank, urls, limit).await?;
        tank.advance(minutes(90)).await;
        assert_eq!(Vec::from_iter(calls.try_iter()), [(limit, None), (hours(1) + limit * 2, None)]);
        Ok(())
    })
}

#[test]
fn a_server_that_never_answers_times_out() -> Result {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    towtank::run(bare(), async |tank| {
        let calls = add_caller(tank, vec![format!("http://{}", silent.local_addr()?)], seconds(1)).await?;
        tank.advance(minutes(1)).await;
        assert_eq!(Vec::from_iter(calls.try_iter()), [(seconds(1), None)]);
        let failure = tank.expect(&towtank::Objects::of("Secret").exist()).await.unwrap_err();
        assert!(failure.to_string().ends_with("a real server has left a call unanswered"), "{failure}");
        Ok(())
    })
}

#[test]
fn the_rest_of_a_reply_is_waited_for() -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let server = thread::spawn(move || {
        let (mut socket, _) = listener.accept()?;
        assert!(socket.read(&mut [0; 1024])? > 0);
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n")?;
        thread::sleep(MOMENT);
        socket.write_all(b"ok")
    });
    let call = towtank::run(bare(), async |tank| Ok(add_caller(tank, vec![url], seconds(10)).await?.try_recv()?))?;
    assert_eq!(call, (seconds(0), Some(2)));
    Ok(server.join().unwrap()?)
}

#[test]
fn a_server_in_the_tests_own_runtime_is_on_virtual_time() -> Result {
    towtank::run(bare(), async |tank| {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await?;
            assert!(socket.read(&mut [0; 1024]).await? > 0);
            sleep(minutes(5)).await;
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.map(|()| socket)
        });
        let calls = add_caller(tank, vec![url], minutes(10)).await?;
        tank.advance(minutes(20)).await;
        assert_eq!(calls.try_recv()?, (minutes(5), Some(0)));
        server.await??;
        Ok(())
    })
}
