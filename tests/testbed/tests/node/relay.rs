//! Passes TCP connections on from a loopback port.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};

use meshscale_testbed::process::Task;

pub struct Relay {
    pub port: u16,
    _task: Task,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let task = Task::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(target).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
        Ok(Self { port, _task: task })
    }
}
