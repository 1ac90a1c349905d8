//! A JAAS file, a list of `server.N` lines in the syntax of `zoo.cfg`, and one member's address.
//!
//! The input goes to each parser. A whole `zoo.cfg` is left out, as it names files to read and hosts
//! to resolve.

use std::sync::LazyLock;

use zabra::{
    internal::config::{Config, SaslUsers, Settings},
    model::Member,
};

pub const FILE: &str = r#"// Who may log in.
Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required /* two users */
    user_ann="s\"e\tcret é" 'user_bob' = hunter2;
};
Client { com.sun.security.auth.module.Krb5LoginModule optional keyTab="${home}"; };"#;

const MEMBERS: &str = "# The ensemble.\nserver.1=127.0.0.1:2888:3888;2181\r\n\
    server.2 : [::1]:2888:\\\n  observer;[::]:2181\nserver.\\u0033 localhost:2889\nversion=100000000\n";

static CONFIG: LazyLock<Config> = LazyLock::new(|| Config::new(&mut Settings::default()).unwrap());

pub fn seeds() -> Vec<Vec<u8>> {
    [FILE, MEMBERS, "zk1:2888:3888:participant;0.0.0.0:2181"].map(Vec::from).into()
}

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let users = SaslUsers::parse(&text, "Server");
    let (roster, member) = (CONFIG.member_list(input), text.parse::<Member>());
    for member in roster.iter().flat_map(|roster| roster.values()).chain(&member) {
        // Its text always has an election port.
        let again: Member = member.to_string().parse().unwrap();
        assert_eq!(
            again,
            Member { election_port: member.election_port.or(again.election_port), ..member.clone() }
        );
    }
    users.is_ok() || roster.is_ok() || member.is_ok()
}
