//! Listening on a port, until the server is told to stop.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use axum::serve::ListenerExt;
use tokio::sync::oneshot;

use crate::readiness::Readiness;
use crate::shutdown::{self, InFlight};
use crate::{Config, Models, routes, signals};

/// Refuses an address that other machines can reach, unless there is an API key.
pub fn bind(host: &str, port: u16, config: &Config) -> io::Result<TcpListener> {
    let addresses: Vec<_> = (host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect();
    let has_key = config.api_key.as_ref().is_some_and(|key| !key.trim().is_empty());
    if !has_key && addresses.iter().any(|address| !address.ip().is_loopback()) {
        let problem = format!("other machines can reach {host}, so it needs --api-key");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    TcpListener::bind(&addresses[..])
}

/// Serves until SIGTERM, SIGHUP, Ctrl-C, their like on Windows or `request_stop`, and then lets
/// running replies finish. A second signal ends them.
pub fn serve(listener: TcpListener, models: Arc<dyn Models>, config: Config) -> io::Result<()> {
    run(async {
        let mut signals = signals::listen()?;
        let (signalled, stop) = oneshot::channel();
        let stop = async move { stop.await.unwrap_or_default() };
        let forced_exit = async {
            let drain_time = signals.recv().await.unwrap_or_default();
            let _ = signalled.send(());
            let _ = tokio::time::timeout(drain_time, signals.recv()).await;
        };
        tokio::select! {
            served = accept(listener, models, config, stop) => served,
            () = forced_exit => Ok(()),
        }
    })
}

/// Serves for as long as the process lives, and leaves its signals alone.
pub fn serve_forever(
    listener: TcpListener,
    models: Arc<dyn Models>,
    config: Config,
) -> io::Result<()> {
    run(accept(listener, models, config, std::future::pending()))
}

/// One thread is enough to move bytes. All that takes time runs on blocking threads.
fn run(server: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(server);
    runtime.shutdown_background();
    served
}

async fn accept(
    listener: TcpListener,
    models: Arc<dyn Models>,
    config: Config,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|connection| {
        let _ = connection.set_nodelay(true);
    });
    let (readiness, in_flight) = (Arc::new(Readiness::new(models.clone())), InFlight::default());
    let router = routes::router(models, config, readiness.clone())
        .layer(axum::middleware::from_fn_with_state(in_flight.clone(), shutdown::track));
    let (close, closing) = oneshot::channel();
    let finished = async {
        stop.await;
        readiness.report_not_ready().await;
        let _ = close.send(());
        in_flight.finish().await;
    };
    let closing = async move { closing.await.unwrap_or_default() };
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    let served = async {
        axum::serve(listener, service).with_graceful_shutdown(closing).await?;
        // axum does not wait for the connections that became WebSockets.
        in_flight.none_left().await;
        Ok(())
    };
    tokio::select! {
        served = served => served,
        () = finished => Ok(()),
    }
}
