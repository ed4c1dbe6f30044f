//! What all pages share.

use std::sync::Arc;

use hone_client::ApiServer;
use hone_connect::ServedModel;
use hone_host::{Host, as_served};
use hone_server::Models as _;

use crate::hardware_profile::HardwareProfile;
use crate::pages::external_models::ExternalModels;
use crate::remote_servers::RemoteServers;
use crate::tasks::Tasks;

pub struct App {
    pub(crate) host: Arc<Host>,
    /// Where agents on this machine reach this very server.
    pub(crate) server: ApiServer,
    pub(crate) tasks: Tasks,
    pub(crate) profile: HardwareProfile,
    pub(crate) found: ExternalModels,
    pub(crate) remote_servers: RemoteServers,
}

impl App {
    pub fn new(host: Arc<Host>, server: ApiServer) -> Self {
        let (tasks, profile, found, remote_servers) = Default::default();
        Self { host, server, tasks, profile, found, remote_servers }
    }

    /// The models that can run.
    pub(crate) fn offered(&self) -> Vec<ServedModel> {
        self.host.list().iter().filter(|model| model.window > 0).map(as_served).collect()
    }
}
