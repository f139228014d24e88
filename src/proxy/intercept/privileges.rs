//! Capabilities and user ids. Linux keeps them for each thread, and a new thread starts with those of its parent.

use rustix::process::{Gid, Uid, geteuid, getgroups};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// A binary with `setcap cap_net_admin+p` has it only among the permitted ones.
pub fn raise_net_admin() -> Result<(), String> {
    let mut sets = thread::capabilities(None).map_err(|error| format!("cannot read the capabilities: {error}"))?;
    if !sets.permitted.contains(CapabilitySet::NET_ADMIN) {
        return Err("changing firewall rules needs root or CAP_NET_ADMIN, and in a container both".to_owned());
    }
    sets.effective |= CapabilitySet::NET_ADMIN;
    thread::set_capabilities(None, sets).map_err(|error| format!("cannot use CAP_NET_ADMIN: {error}"))
}

/// Leaves `uid` with no capability, for good: not even root gets one back by running a program.
pub fn give_up(uid: u32) -> Result<(), String> {
    if uid != geteuid().as_raw() {
        become_user(uid).map_err(|error| {
            format!("cannot become user {uid} ({error}); --run-as (proxy.run_as) needs CAP_SETUID and CAP_SETGID")
        })?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .and_then(|()| thread::set_no_new_privs(true))
        .map_err(|error| format!("cannot give up the capabilities: {error}"))
}

/// The other groups stay, since a pod's `fsGroup` is one.
fn become_user(id: u32) -> rustix::io::Result<()> {
    let (uid, gid, mut groups) = (Uid::from_raw(id), Gid::from_raw(id), getgroups()?);
    if groups.iter().any(|group| group.is_root()) {
        groups.retain(|group| !group.is_root());
        thread::set_thread_groups(&groups)?;
    }
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)
}
