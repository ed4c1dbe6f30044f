//! The real agents against the real server. `tools/clients/agents.sh` installs them and runs these.
#![cfg(target_os = "linux")]

mod local;
mod long;
mod ollama;
mod provider;
mod responses_state;
mod sandbox;
mod server;
mod session;
mod trained;

use serde_json::json;

use self::long::Long;
use self::server::Template;
use self::session::{Client, SUB_AGENT, call};

macro_rules! test {
    ($name:ident, $model:ident, $run:path $(, $subject:expr)?) => {
        #[test]
        #[ignore = "needs the real agent: run tools/clients/agents.sh"]
        fn $name() {
            sandbox::isolated(sandbox::$model, |sandbox| $run($(&$subject,)? &sandbox));
        }
    };
}

macro_rules! agent {
    ($module:ident, $client:expr $(, $more:item)*) => {
        mod $module {
            use super::*;
            test!(agent_finishes_a_tool_loop, random_model, session::connected, $client);
            test!(agent_is_launched, random_model, session::launched, $client);
            test!(agent_shows_a_screenshot, seeing_model, session::shows_a_screenshot, $client);
            test!(agent_stays_local_once_connected, random_model, local::connected, $client);
            test!(agent_stays_local_when_launched, random_model, local::launched, $client);
            $($more)*
        }
    };
}

const CLAUDE_CODE: Client = Client {
    name: "claude-code",
    command: &["claude", "--permission-mode", "acceptEdits", "-p"],
    write: |path, text| call("Write", json!({"file_path": path, "content": text})),
    view: |path| call("Read", json!({"file_path": path})),
};
const CODEX: Client = Client {
    name: "codex",
    command: &["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"],
    write: |path, text| {
        call(
            "apply_patch",
            json!({"input": format!("*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch")}),
        )
    },
    view: |path| call("view_image", json!({"path": path})),
};
const OPENCODE: Client = Client {
    name: "opencode",
    command: &["opencode", "run"],
    write: |path, text| call("write", json!({"filePath": path, "content": text})),
    view: |path| call("read", json!({"filePath": path})),
};
const PI: Client = Client {
    name: "pi",
    command: &["pi", "-p"],
    write: |path, text| call("write", json!({"path": path, "content": text})),
    view: |path| call("read", json!({"path": path})),
};
const OH_MY_PI: Client = Client {
    name: "oh-my-pi",
    command: &["omp", "-p"],
    write: |path, text| call("write", json!({"i": "Writing", "path": path, "content": text})),
    view: |path| call("read", json!({"i": "Looking", "path": path})),
};
const CLINE: Client = Client {
    name: "cline",
    command: &["cline", "--act", "--auto-approve", "true"],
    write: |path, text| call("editor", json!({"path": path, "new_text": text})),
    view: |path| call("read_files", json!({"files": [{"path": path}]})),
};
const HERMES: Client = Client {
    name: "hermes",
    command: &["hermes", "chat", "-Q", "-q"],
    write: |path, text| call("write_file", json!({"path": path, "content": text})),
    view: |path| call("vision_analyze", json!({"image_url": path, "question": "What is it?"})),
};
const OPENCLAW: Client = Client {
    name: "openclaw",
    command: &["openclaw", "agent", "--local", "--agent", "main", "--message"],
    ..PI
};

const LONG_CLAUDE_CODE: Long = Long {
    client: CLAUDE_CODE,
    template: Template::DropsReasoning,
    resume: &[
        "claude",
        "--allowedTools",
        "mcp__m__mark",
        "--permission-mode",
        "acceptEdits",
        "--continue",
        "-p",
    ],
    add_mcp: |sandbox, script| drop(sandbox.run(&["claude", "mcp", "add", "m", "node", script])),
    edit: |path, old, new| {
        let edit = json!({"file_path": path, "old_string": old, "new_string": new});
        vec![call("Read", json!({"file_path": path})), call("Edit", edit)]
    },
    mark: || {
        let search = json!({"query": "select:mcp__m__mark", "max_results": 1});
        vec![call("ToolSearch", search), call("mcp__m__mark", json!({}))]
    },
    delegate: |prompt| vec![call("Agent", json!({"description": "Errand", "prompt": prompt}))],
    print_much: None,
};
const LONG_CODEX: Long = Long {
    client: CODEX,
    template: Template::KeepsReasoning,
    resume: &[
        "codex",
        "exec",
        "--skip-git-repo-check",
        "--sandbox",
        "danger-full-access",
        "--config=mcp_servers.m.default_tools_approval_mode='approve'",
        "resume",
        "--last",
    ],
    add_mcp: |sandbox, script| {
        drop(sandbox.run(&["codex", "mcp", "add", "m", "--", "node", script]))
    },
    edit: |path, old, new| {
        let patch =
            format!("*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch");
        vec![call("apply_patch", json!({"input": patch}))]
    },
    mark: || vec![call("mcp__m__mark", json!({}))],
    delegate: |prompt| {
        vec![
            call("multi_agent_v1__spawn_agent", json!({"message": prompt})),
            call("multi_agent_v1__wait_agent", json!({"targets": [SUB_AGENT]})),
        ]
    },
    print_much: Some(|| call("exec_command", json!({"cmd": "seq 2500"}))),
};
const LONG_OPENCODE: Long = Long {
    client: OPENCODE,
    template: Template::DropsReasoning,
    resume: &["opencode", "run", "--continue"],
    add_mcp: |sandbox, script| {
        let settings = json!({"mcp": {"m": {"type": "local", "command": ["node", script]}}});
        std::fs::write(sandbox.work("opencode.json"), settings.to_string()).unwrap();
    },
    edit: |path, old, new| {
        let edit = json!({"filePath": path, "oldString": old, "newString": new});
        vec![call("read", json!({"filePath": path})), call("edit", edit)]
    },
    mark: || vec![call("m_mark", json!({}))],
    delegate: |prompt| {
        vec![call(
            "task",
            json!({"description": "Errand", "prompt": prompt, "subagent_type": "general"}),
        )]
    },
    print_much: None,
};

agent!(with_claude_code, CLAUDE_CODE, test!(long_session, random_model, long::converse, LONG_CLAUDE_CODE););
agent!(with_codex, CODEX, test!(long_session, random_model, long::converse, LONG_CODEX);,
    test!(agent_uses_a_websocket, random_model, responses_state::codex_over_a_websocket, CODEX););
agent!(with_opencode, OPENCODE, test!(long_session, random_model, long::converse, LONG_OPENCODE););
agent!(with_pi, PI, test!(real_weights_answer, real_model, session::answered, PI););
agent!(with_oh_my_pi, OH_MY_PI);
agent!(with_cline, CLINE);
agent!(with_hermes, HERMES);
agent!(with_openclaw, OPENCLAW);

mod with_agents_sdk {
    use super::*;

    test!(agent_sends_only_what_is_new, random_model, responses_state::agents_sdk);
}

mod with_ollama {
    use super::*;

    test!(agent_is_the_javascript_client, seeing_and_embedding_models, ollama::javascript_client);
    test!(agent_is_the_command_line, seeing_and_embedding_models, ollama::command_line);
    test!(agent_is_llm, seeing_and_embedding_models, ollama::llm);
    test!(agent_is_ollama_chat, seeing_and_embedding_models, ollama::web_app);
}

mod with_trained_weights {
    use super::*;

    test!(pi, trained_model, trained::fixes_a_test, PI);
    test!(codex, trained_model, trained::answers_from_a_file, CODEX);
    test!(opencode, trained_model, trained::answers_from_a_file, OPENCODE);
    test!(claude_code, trained_model, trained::answers_from_a_file, CLAUDE_CODE);
}
