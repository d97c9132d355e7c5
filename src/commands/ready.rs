//! `unstale ready`: asks `/readyz`, for images and hosts that have no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::output::{Output, unless_closed};

pub async fn run(address: Option<SocketAddr>, output: Output) -> Result<()> {
    let Some(mut address) = address else {
        bail!("there is no address to ask; set http.listen, or give --listen");
    };
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let response = tokio::time::timeout(Duration::from_secs(5), get(address)).await;
    let response = response.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let response = response.map_err(|error| anyhow!("no answer from {address}: {error}"))?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    let is_ready = head.split(' ').nth(1) == Some("200");
    let reasons = Vec::from_iter(body.lines().filter(|_| !is_ready));
    let answer = serde_json::json!({ "is_ready": is_ready, "reasons": reasons });
    unless_closed(output.give(&answer, || is_ready.then_some("ready")))?;
    if !is_ready {
        bail!("not ready: {}", reasons.join("; "));
    }
    Ok(())
}

async fn get(address: SocketAddr) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.take(64 << 10).read_to_string(&mut response).await?;
    Ok(response)
}
