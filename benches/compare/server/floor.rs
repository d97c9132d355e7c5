//! A server that only replies: what the network alone costs any server.

use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use unstale_tests::Redis;

/// The first argument that turns the benchmark into this server.
pub const ROLE: &str = "only-reply";
pub const NAME: &str = "A server that only replies";

pub fn start() -> Redis {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(ROLE);
    Redis::start_program(command, &[])
}

/// Answers each command, which it knows by the `*` at its start, and never parses one.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() {
    let mut arguments = std::env::args().skip_while(|it| it != "--port");
    let port: u16 = arguments.nth(1).unwrap().parse().unwrap();
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let (mut input, mut output) = (vec![0; 16 << 10], Vec::new());
            while let Ok(length @ 1..) = stream.read(&mut input).await {
                let commands = input[..length].iter().filter(|it| **it == b'*').count();
                output.clear();
                (0..commands).for_each(|_| output.extend(b"+PONG\r\n"));
                if stream.write_all(&output).await.is_err() {
                    break;
                }
            }
        });
    }
}
