//! Recognizing a share by the source that the mount table lists, which is often not the source that
//! was mounted.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mountns::shared::{has_server, is_nfs, split_server};
use mountns::{Helper, Mount, MountStatus, Options, shared};
use nodekit_types::Verdict;

use crate::share_source::{rclone_parts, split_program};
use crate::types::error::unless_absent;
use crate::{Result, Share};

/// The names under which a share's mounts may be listed.
///
/// Its answer is `Unknown` for a name that fits the share, but that other volumes can have too.
pub(crate) struct ShareNames<'a> {
    share: &'a Share,
    /// The `PROGRAM` of a source `PROGRAM#rest`.
    program: Option<&'a str>,
    /// The source without that.
    source: &'a str,
    /// The source with its symlinks resolved, if it is a path.
    resolved: OnceCell<Option<PathBuf>>,
    /// The addresses of the server, unless its name cannot be resolved.
    addresses: OnceCell<Option<Vec<IpAddr>>>,
}

fn is_fuse(fs_type: &[u8]) -> bool {
    fs_type.starts_with(b"fuse")
}

impl<'a> ShareNames<'a> {
    pub(crate) fn of(share: &'a Share) -> Self {
        let (program, source) = split_program(&share.fs_type, share.source.expose());
        Self { share, program, source, resolved: OnceCell::new(), addresses: OnceCell::new() }
    }

    /// Whether a mount is of the share.
    pub(crate) fn is_mount(&self, status: &MountStatus) -> Result<Verdict> {
        self.compare(status.fs_type(), &status.source()?, || Ok(status.fs_options()?), false)
    }

    /// Whether a row of a mount table is of the share, or of a directory in it.
    pub(crate) fn is_used_by(&self, mount: Mount<'_>) -> Result<Verdict> {
        self.compare(mount.fs_type(), mount.source(), || Ok(mount.fs_options()), true)
    }

    fn compare(
        &self,
        fs_type: &OsStr,
        listed: &OsStr,
        options: impl FnOnce() -> Result<Options>,
        or_below: bool,
    ) -> Result<Verdict> {
        let yes_if = |is_yes| if is_yes { Verdict::Yes } else { Verdict::No };
        // As paths, so that `server:/export/` equals `server:/export`.
        let is = |name: &OsStr| Path::new(name) == Path::new(listed);
        let (share, is_fuse) = (self.share, is_fuse(fs_type.as_bytes()));
        let source = share.shown_as.as_ref().map_or(self.source, |it| it.expose());
        if is_fuse && self.is_name_of_program(listed) {
            let is_expected = share.shown_as.is_none() || is(source.as_ref());
            return Ok(if is_expected { Verdict::Unknown } else { Verdict::No });
        }
        if is(source.as_ref()) || (source.is_empty() && listed == "none") {
            return Ok(Verdict::Yes);
        }
        // mount.efs takes a filesystem ID alone for the root of that filesystem.
        let root = (share.fs_type == "efs").then(|| (source.as_ref(), Path::new("/")));
        if !is_fuse && let Some(wanted) = split_server(source.as_ref()).or(root) {
            return match split_server(listed) {
                Some((server, path))
                    if path == wanted.1 || (or_below && path.starts_with(wanted.1)) =>
                {
                    self.is_same_server(fs_type, wanted.0, server, options)
                }
                _ => Ok(Verdict::No),
            };
        }
        Ok(yes_if(match fs_type.as_bytes() {
            _ if share.shown_as.is_some() => false,
            b"cifs" | b"smb3" => is(source.replace('\\', "/").as_ref()),
            _ if !is_fuse && fs_type != &*share.fs_type => false,
            _ if is(share.source.expose().as_ref()) => true,
            _ if share.options.get("fsname").is_some_and(is) => true,
            b"fuse.rclone" if rclone_parts(source).is_some() => {
                listed.to_str().and_then(rclone_parts) == rclone_parts(source)
            }
            _ => Path::new(listed).is_absolute() && self.resolved()? == Some(Path::new(listed)),
        }))
    }

    /// Whether `listed` is the name of the share's program, which libfuse lists by default.
    fn is_name_of_program(&self, listed: &OsStr) -> bool {
        let Share { fs_type, helper, .. } = self.share;
        let program = match helper {
            Helper::Program(path) => Some(&**path),
            Helper::Command(command) => Some(shared::program_of(command)),
            _ => None,
        };
        let names = [Some(Path::new(fs_type)), self.program.map(Path::new), program];
        names.into_iter().flatten().filter_map(|it| it.file_name()?.to_str()).any(|name| match name
            .trim_start_matches("mount.")
            .trim_start_matches("fuse.")
        {
            "mount-s3" => listed == "mountpoint-s3",
            name => listed == name,
        })
    }

    /// NFS mounts from one server share a superblock, which keeps the name that the first of them
    /// used for the server. The helpers of EFS, Ceph and others list a name of their own choice.
    fn is_same_server(
        &self,
        fs_type: &OsStr,
        wanted: &OsStr,
        listed: &OsStr,
        options: impl FnOnce() -> Result<Options>,
    ) -> Result<Verdict> {
        let wanted_type = OsStr::new(&self.share.fs_type);
        if wanted == listed {
            return Ok(Verdict::Yes);
        }
        if !(is_nfs(wanted_type) && is_nfs(fs_type)) {
            let is_by_helper = is_nfs(fs_type) && !has_server(wanted_type.as_bytes());
            let may_be = self.share.shown_as.is_none() && (is_by_helper || fs_type == wanted_type);
            return Ok(if may_be { Verdict::Unknown } else { Verdict::No });
        }
        let address = options()?.get("addr").and_then(|it| it.to_str()?.parse::<IpAddr>().ok());
        let resolve = || {
            let found = (wanted.to_str()?.trim_matches(['[', ']']), 0).to_socket_addrs().ok()?;
            Some(found.map(|it| it.ip()).collect())
        };
        Ok(match (address, self.addresses.get_or_init(resolve)) {
            (Some(address), Some(all)) if all.contains(&address) => Verdict::Yes,
            (Some(_), Some(_)) => Verdict::No,
            _ => Verdict::Unknown,
        })
    }

    /// Programs such as bindfs list the real path of their source.
    fn resolved(&self) -> Result<Option<&Path>> {
        let path = Path::new(self.source);
        if self.resolved.get().is_none() && path.is_absolute() && !self.source.starts_with("//") {
            let resolved = unless_absent("examine", path, path.canonicalize())?;
            self.resolved.get_or_init(|| resolved);
        }
        Ok(self.resolved.get().and_then(Option::as_deref))
    }
}

#[cfg(test)]
mod tests {
    use mountns::MountTable;
    use nodekit_types::Verdict::{No, Unknown, Yes};
    use rstest::rstest;

    use super::*;

    fn verdict(share: &Share, listed: &str) -> Verdict {
        let table = MountTable::parse(format!("2 1 0:50 / /m rw - {listed}").as_bytes()).unwrap();
        ShareNames::of(share).is_used_by(table.iter().next().unwrap()).unwrap()
    }

    #[rstest]
    #[case("nfs", "filer:/e/a/", "nfs4 filer:/e/a rw", Yes)]
    #[case("nfs", "filer:/e/a", "nfs4 filer:/e/a/sub rw", Yes)]
    #[case("nfs", "filer:/e/a", "nfs4 filer:/e/ab rw", No)]
    #[case("nfs", "filer:/e/a", "nfs4 filer:/e rw", No)]
    #[case("nfs", "192.0.2.5:/e/a", "nfs4 filer:/e/a rw,addr=192.0.2.5", Yes)]
    #[case("nfs", "[2001:db8::5]:/a", "nfs filer:/a rw,addr=2001:db8::5", Yes)]
    #[case("nfs", "192.0.2.5:/e/a", "nfs4 filer:/e/a rw,addr=192.0.2.6", No)]
    #[case("nfs", "192.0.2.5:/e/a", "nfs4 filer:/e/a rw", Unknown)]
    #[case("nfs", "192.0.2.5:/a", "fuse.sshfs me@host:/a rw", No)]
    #[case("efs", "fs-1:/a", "nfs4 127.0.0.1:/a rw,addr=127.0.0.1", Unknown)]
    #[case("efs", "fs-1:/a", "nfs4 127.0.0.1:/b rw,addr=127.0.0.1", No)]
    #[case("efs", "fs-1", "nfs4 127.0.0.1:/ rw,addr=127.0.0.1", Unknown)]
    #[case("ceph", "mon:/a", "ceph 192.0.2.5:6789:/a rw", Unknown)]
    #[case("ceph", "mon:/a", "nfs4 filer:/a rw", No)]
    #[case("lustre", "192.0.2.5@tcp:/fs", "lustre 192.0.2.5@tcp:/fs rw", Yes)]
    #[case("cifs", r"\\filer\a", "cifs //filer/a rw", Yes)]
    #[case("fuse", "bindfs#/src", "fuse /src rw", Yes)]
    #[case("fuse", "bindfs#/src", "fuse /other rw", No)]
    #[case("fuse", "sshfs#me@host:/a", "fuse sshfs#me@host:/a rw", Yes)]
    #[case("fuse.squashfuse", "/a.sqfs", "fuse.squashfuse squashfuse rw", Unknown)]
    #[case("fuse", "squashfuse#/a.sqfs", "fuse.squashfuse squashfuse rw", Unknown)]
    #[case("fuse.squashfuse", "/a.sqfs", "fuse.lxcfs lxcfs rw", No)]
    #[case("mount-s3", "bucket", "fuse mountpoint-s3 rw", Unknown)]
    #[case("rclone", "s3:/bucket/a", "fuse.rclone s3{Qx1-z}:bucket/a rw", Yes)]
    #[case("rclone", ":local:/a", "fuse.rclone :local{Qx1-z}:/a rw", Yes)]
    #[case("rclone", "s3:bucket/a", "fuse.rclone s3{Qx1-z}:bucket/b rw", No)]
    fn a_rewritten_source_is_recognized(
        #[case] fs_type: &str,
        #[case] source: &str,
        #[case] listed: &str,
        #[case] expected: Verdict,
    ) {
        assert_eq!(verdict(&Share::new(fs_type, source), listed), expected);
    }

    #[test]
    fn what_the_driver_says_is_the_only_name() {
        let share = Share::new("fuse.squashfuse", "a.sqfs").shown_as("volume-a");
        let listed = ["volume-a", "volume-b", "a.sqfs", "squashfuse"];
        let verdicts = listed.map(|it| verdict(&share, &format!("fuse.squashfuse {it} rw")));
        assert_eq!(verdicts, [Yes, No, No, No]);
    }
}
