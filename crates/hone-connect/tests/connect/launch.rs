//! Under `launch`, an agent's files behave as they do without hone.

use std::fs;
use std::path::PathBuf;

use hone_connect::PreparedLaunch;
use serde_json::json;

use crate::support::*;

fn launch(user: &User) -> (PreparedLaunch, PathBuf) {
    let launched = user.connections.prepare_launch(agent("pi"), &target("a")).unwrap();
    assert_eq!(launched.warnings, [""; 0]);
    let folder = launched.overrides.variables[0].1.clone().into();
    (launched, folder)
}

#[test]
fn a_local_extension_is_found() {
    let user = User::new(&[]);
    let (far, near) = (user.save("code/far.ts", ""), user.save(".pi/agent/own/near.ts", ""));
    let paths = json!({"extensions": ["../../code/far.ts", "own/near.ts"], "packages": [{"source": "./../../code"}]});
    user.save(".pi/agent/settings.json", paths);
    let (_launched, folder) = launch(&user);
    let settings = read(&folder.join("settings.json"));
    let found = |place: &str| {
        folder
            .join(settings.value().pointer(place).unwrap().as_str().unwrap())
            .canonicalize()
            .unwrap()
    };
    let expected = [&*far, &near, far.parent().unwrap()].map(|it| it.canonicalize().unwrap());
    assert_eq!(["/extensions/0", "/extensions/1", "/packages/0/source"].map(found), expected);
}

#[test]
fn what_is_changed_under_launch_reaches_the_users_files_even_after_a_kill() {
    for is_killed in [false, true] {
        let user = User::new(&[]);
        let own = "{\"theme\": \"dark\", \"gone\": 1, \"defaultModel\": \"theirs\", \"skills\": [\"../s\"]} // mine";
        let path = user.save(".pi/agent/settings.json", own);
        let login = user.save(".pi/agent/auth.json", "old");
        let (launched, folder) = launch(&user);
        let copy = folder.join("settings.json");
        write(&copy, fs::read_to_string(&copy).unwrap().replace("\"gone\": 1,", ""));
        edit(&copy, &["theme"], json!("light"));
        edit(&copy, &["extensions"], json!(["../../new.ts"]));
        edit(&copy, &["favourite"], json!("hone/a"));
        write(&folder.join("sessions/1"), "said");
        write(&folder.join("auth.new"), "new");
        fs::rename(folder.join("auth.new"), folder.join("auth.json")).unwrap();
        edit(&path, &["meanwhile"], json!(true));
        match is_killed {
            true => drop(launched),
            false => {
                assert!(user.connections.finish_launch(agent("pi"), launched).unwrap().is_empty())
            }
        }

        let (_launched, folder) = launch(&user);
        assert_eq!(read(&folder.join("settings.json")).value()["theme"], "light");
        let extensions = [user.hone_home.path().join("new.ts")];
        let expected = json!({"theme": "light", "defaultModel": "theirs", "skills": ["../s"], "meanwhile": true, "extensions": extensions});
        assert!(read(&path).text().contains("// mine"));
        assert_eq!(*read(&path).value(), expected);
        assert_eq!(fs::read_to_string(login).unwrap(), "new");
        assert!(path.with_file_name("sessions/1").exists() && folder.join("sessions/1").exists());
        assert!(!path.with_file_name("models.json").exists());
    }
}

#[test]
fn two_launches_at_once_have_their_own_settings() {
    let user = User::new(&[]);
    let (first, second) = (launch(&user), launch(&user));
    assert_ne!(first.1, second.1);
}

#[test]
fn opencode_keeps_the_settings_that_the_shell_gives_it() {
    let user =
        User::new(&[("OPENCODE_CONFIG_CONTENT", r#"{"share": "disabled", "model": "other/big"}"#)]);
    let launched = user.connections.prepare_launch(agent("opencode"), &target("a")).unwrap();
    let layer: serde_json::Value =
        launched.overrides.variables[0].1.to_str().unwrap().parse().unwrap();
    assert!(layer["share"] == "disabled" && layer["model"] == "hone/a", "{layer}");
}

#[cfg(unix)]
#[test]
fn a_database_takes_its_journal_along_and_no_journal_is_linked() {
    let user = User::new(&[]);
    let (launched, folder) = launch(&user);
    ["state.db", "state.db-wal"].iter().for_each(|name| write(&folder.join(name), name));
    drop(launched);
    let _launched = launch(&user);
    let own = user.home.path().join(".pi/agent");
    assert_eq!(fs::read_to_string(own.join("state.db-wal")).unwrap(), "state.db-wal");
    assert_eq!(fs::read_link(folder.join("state.db")).unwrap(), own.join("state.db"));
    assert!(folder.join("state.db-wal").symlink_metadata().is_err());
}
