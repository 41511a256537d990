//! A whole CSI plugin, whose volumes are directories on one node.

use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs, io};

use csicontroller::{Context, Controller, ControllerService, CreateRequest, Volume};
use csinode::grpc::{Identity, NodeService, Server, blocking};
use csinode::{Driver, Error, ErrorKind, Location, Node, Request, Result, Source};
use tokio::signal::unix::{SignalKind, signal};

struct Directories(PathBuf);

impl Directories {
    fn find(&self, id: &str) -> Result<PathBuf> {
        let path = self.0.join(id);
        let failed = |error| Error::io("look up", &path, error);
        match is_plain(id) && path.try_exists().map_err(failed)? {
            true => Ok(path),
            false => Err(Error::new(ErrorKind::NotFound, "there is no such volume")),
        }
    }
}

fn is_plain(name: &str) -> bool {
    name.len() < 256 && !name.starts_with('.') && !name.contains(['/', '\0'])
}

impl Driver for Directories {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Ok(Source::Directory(self.find(request.volume_id())?))
    }

    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        Ok(Location::Fixed(Source::Directory(self.find(id)?)))
    }
}

struct Local(Node<Directories>);

impl Controller for Local {
    async fn create_volume(&self, request: &CreateRequest, cx: &Context) -> Result<Volume> {
        if !is_plain(request.name()) {
            let message = "a name must be a file name, and cannot start with a dot";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let path = self.0.driver().0.join(request.name());
        let create = move || fs::create_dir_all(&path).map_err(|e| Error::io("create", &path, e));
        blocking(cx.deadline(), create).await?;
        Ok(Volume::new(request.name(), 0))
    }

    async fn delete_volume(&self, id: &str, cx: &Context) -> Result<()> {
        let (node, id, deadline) = (self.0.clone(), id.to_owned(), cx.deadline());
        blocking(deadline, move || {
            let path = node.driver().find(&id)?;
            // The node refuses this while the volume is mounted.
            node.delete(&id, deadline, move || {
                fs::remove_dir_all(&path).map_err(|error| Error::io("delete", &path, error))
            })
        })
        .await
    }

    async fn get_volume(&self, id: &str, cx: &Context) -> Result<Volume> {
        let (node, id) = (self.0.clone(), id.to_owned());
        let find = move || node.driver().find(&id).map(|_| Volume::new(id, 0));
        blocking(cx.deadline(), find).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let usage = |_| io::Error::other("usage: directories unix://SOCKET DIRECTORY NODE_ID");
    let arguments = Vec::from_iter(env::args().skip(1));
    let [endpoint, root, node_id] = arguments.try_into().map_err(usage)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move { _ = terminate.recv().await };

    let node = Node::new(Directories(fs::canonicalize(&root)?)).lock_directory(root);
    let server = Server::new(Identity::new("directories.example.com", "1.0.0")?)
        .controller(ControllerService::new(Local(node.clone()))?)
        .node(NodeService::new(node, node_id).observer(|call| eprintln!("{call}")));
    let endpoint = endpoint.parse().map_err(Error::from)?;
    Ok(server.serve(&endpoint, stop).await?)
}
