//! Embedding and reranking models, from `pull` to their routes.

use std::thread;

use hone_testkit::text_encoders::{file, folder, recorded};
use serde_json::{Value, json};

use crate::rig::{DENSE, Home, Server, completion, wait_until};

const EMBEDDER: &str = "tiny-bert";
const RERANKER: &str = "tiny-cross-encoder";

fn home_with(chat_models: &[&str]) -> Home {
    let home = Home::with(chat_models);
    for path in [folder(EMBEDDER), file(RERANKER)] {
        home.run(&["pull", path.to_str().unwrap()]);
    }
    home
}

fn ask(server: &Server, route: &str, body: Value) -> Value {
    let reply = server.post(route, &body);
    assert_eq!(reply.status, 200, "{reply:?}\n{}", server.log());
    reply.json()
}

fn floats(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32]) {
    let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3);
    assert!(is_near && found.len() == expected.len(), "{found:?}\n{expected:?}");
}

fn column(name: &str, key: &str) -> Vec<Value> {
    recorded(name)["results"].as_array().unwrap().iter().map(|case| case[key].clone()).collect()
}

#[test]
fn texts_and_tokens_get_the_references_vectors_also_at_the_same_time() {
    let home = home_with(&[]);
    let (server, expected) = (&home.serve(&[]), &column(EMBEDDER, "result"));
    let tokens: usize = column(EMBEDDER, "tokens").iter().map(|it| floats(it).len()).sum();
    thread::scope(|scope| {
        for key in ["text", "tokens", "text", "tokens"] {
            scope.spawn(move || {
                let reply = ask(server, "/v1/embeddings", json!({"input": column(EMBEDDER, key)}));
                assert_eq!(reply["model"], EMBEDDER);
                assert_eq!(
                    reply["usage"],
                    json!({"prompt_tokens": tokens, "total_tokens": tokens})
                );
                for (index, expected) in expected.iter().enumerate() {
                    assert_eq!(reply["data"][index]["index"], index);
                    assert_near(&floats(&reply["data"][index]["embedding"]), &floats(expected));
                }
            });
        }
    });
    assert_eq!(server.metric(EMBEDDER, "prompt_tokens_total"), 4.0 * tokens as f64);
    assert_eq!(server.metric(EMBEDDER, "requests_cancelled_total"), 0.0);

    let reply = ask(server, "/v1/embeddings", json!({"input": "a", "dimensions": 8}));
    let start = &floats(&expected[0])[..8];
    let length = start.iter().map(|it| it * it).sum::<f32>().sqrt();
    let shortened = Vec::from_iter(start.iter().map(|it| it / length));
    assert_near(&floats(&reply["data"][0]["embedding"]), &shortened);
    let url = format!("http://127.0.0.1:{}", server.port);
    hone_testkit::run_with_clients("check_embeddings", &[&url, EMBEDDER]);
}

#[test]
fn documents_are_ranked_as_by_the_reference() {
    let home = home_with(&[]);
    home.run(&["pull", folder("tiny-qwen3-reranker").to_str().unwrap()]);
    let server = home.serve(&[]);
    for model in [RERANKER, "tiny-qwen3-reranker"] {
        let (texts, query) = (column(model, "text"), &recorded(model)["query"]);
        let mut expected = Vec::from_iter(column(model, "result").iter().map(floats).enumerate());
        expected.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
        let documents = json!([texts[0], {"text": texts[1]}, texts[2], texts[3]]);
        let body = json!({
            "model": model, "query": query, "documents": documents,
            "top_n": 3, "return_documents": true,
        });
        let results = ask(&server, "/v1/rerank", body)["results"].as_array().unwrap().clone();
        assert_eq!(results.len(), 3);
        for (result, (index, logit)) in results.iter().zip(expected) {
            assert_eq!(
                (&result["index"], &result["document"]["text"]),
                (&json!(index), &texts[index])
            );
            let score = result["relevance_score"].as_f64().unwrap() as f32;
            assert_near(&[score], &[1.0 / (1.0 + (-logit[0]).exp())]);
        }
    }
    let nothing = json!({"model": RERANKER, "query": "a", "documents": []});
    assert_eq!(ask(&server, "/v1/rerank", nothing)["results"], json!([]));
}

#[test]
fn bad_requests_are_refused_before_a_load_and_long_texts_are_cut_only_if_asked() {
    let home = home_with(&[DENSE]);
    let (server, long) = (home.serve(&[]), "a ".repeat(600));
    let (embed, rerank) = ("/v1/embeddings", "/v1/rerank");
    let cases = [
        (embed, json!({"input": ["a", long]}), "input[1] has 602 tokens, and this model's maximum"),
        (embed, json!({"input": [5, 1024]}), "input[0] has the token 1024"),
        (embed, json!({"input": []}), "input[0] is empty"),
        (embed, json!({"input": ["a", 5]}), "input[1] is invalid"),
        (embed, json!({"input": vec!["a"; 2049]}), "input may have 2048 items"),
        (embed, json!({}), "input is required"),
        (embed, json!({"input": "a", "dimensions": 65}), "must be from 1 to 64"),
        (embed, json!({"input": "a", "encoding_format": "int8"}), "encoding_format"),
        (embed, json!({"input": "a", "model": DENSE}), "is a chat model"),
        (embed, json!({"input": "a", "model": RERANKER}), "a reranking model, for /v1/rerank"),
        (rerank, json!({"query": "a", "documents": [long]}), "documents[0] has 604 tokens"),
        (rerank, json!({"query": "a"}), "documents is required"),
        (rerank, json!({"query": "a", "documents": [{}]}), "documents[0].text is required"),
        (
            "/v1/completions",
            completion(EMBEDDER, &[1], 1),
            "an embedding model, for /v1/embeddings",
        ),
    ];
    for (route, body, cause) in cases {
        let reply = server.post(route, &body);
        assert!(reply.status == 400 && reply.error().contains(cause), "{cause}: {reply:?}");
    }
    assert!(server.loaded().is_empty());

    let cut = ask(&server, embed, json!({"input": long, "truncate": true}));
    assert_eq!(cut, ask(&server, embed, json!({"input": "a ".repeat(254)})));
    let cut = ask(&server, rerank, json!({"query": "a", "documents": [long], "truncate": true}));
    assert_eq!(cut["usage"]["total_tokens"], 512);
}

#[test]
fn the_work_of_a_client_that_left_stops() {
    let home = home_with(&[]);
    let server = home.serve(&["--context", "512", "--cpu-level", "portable"]);
    let body = json!({"input": vec![vec![5; 512]; 2048]}).to_string();
    let client = server.open("POST", "/v1/embeddings", &body);
    wait_until("it runs", || server.metric(EMBEDDER, "requests_running") == 1.0);
    // Another request need not wait for it.
    ask(&server, "/v1/embeddings", json!({"input": "a"}));
    drop(client);
    wait_until("it stops", || server.metric(EMBEDDER, "requests_running") == 0.0);
    assert_eq!(server.metric(EMBEDDER, "requests_cancelled_total"), 1.0);
    assert_eq!(server.metric(EMBEDDER, "requests_finished_total"), 1.0);
}

#[test]
fn small_models_stay_beside_a_chat_model_that_fills_the_memory() {
    let home = home_with(&[DENSE]);
    let server = home.serve(&["--memory", "150MiB"]);
    let window = &server.get(&format!("/v1/models/{DENSE}")).json()["context_length"];
    assert!(window.as_u64() < Some(500_000), "memory must be what limits it");
    for _ in 0..2 {
        ask(&server, "/v1/embeddings", json!({"input": "a"}));
        server.complete(DENSE, &[1], 1);
        ask(&server, "/v1/rerank", json!({"query": "a", "documents": ["b"]}));
    }
    for id in [DENSE, EMBEDDER, RERANKER] {
        assert_eq!(server.metric(id, "model_loads_total"), 1.0, "{id}");
    }
    let purposes = || Vec::from_iter(server.loaded().iter().map(|it| it["purpose"].clone()));
    assert_eq!(purposes(), ["embedding", "reranking", "chat"]);
    assert!(home.run(&["ps"]).contains(EMBEDDER));
    home.run(&["stop", EMBEDDER]);
    assert_eq!(purposes(), ["reranking", "chat"]);
}

#[test]
fn commands_know_them_and_offer_none_for_chat() {
    let home = home_with(&[DENSE]);
    let listed = home.json(&["list"]);
    assert_eq!(
        [0, 1, 2].map(|at| listed[at]["purpose"].clone()),
        ["embedding", "reranking", "chat"]
    );
    let shown = home.json(&["show", EMBEDDER]);
    assert_eq!(json!([shown["dimensions"], shown["context_length"]]), json!([64, 256]));
    assert_eq!(home.json(&["show", "Qwen3-Embedding:0.6b"])["purpose"], "embedding");
    assert!(home.output(&["doctor"], "").0.contains("is an embedding model"));
    home.refuses(&["run", EMBEDDER, "Hello"], "it is an embedding model");

    let connect = |more: &[&str]| {
        let mut command = home.command(&[&["connect", "pi", "--dry-run"], more].concat());
        let output = command.env(crate::rig::USER_HOME, home.path("user")).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let unnamed = connect(&[]);
    assert!(unnamed.contains(DENSE) && !unnamed.contains(EMBEDDER), "{unnamed}");
    assert!(connect(&["--model", RERANKER]).contains("it is a reranking model"));
    let server = home.serve(&[]);
    let models = server.get("/v1/models").body;
    assert!(models.contains(DENSE) && !models.contains(EMBEDDER), "{models}");
    assert_eq!(server.get(&format!("/v1/models/{EMBEDDER}")).json()["context_length"], 256);
}

#[test]
fn bench_reports_speed_and_its_share_of_the_limit() {
    let home = Home::with(&[]);
    let model = file("tiny-nomic-bert");
    home.refuses(&["bench", model.to_str().unwrap(), "--image", "9x9"], "no image encoder");
    let line = home.json(&["bench", model.to_str().unwrap(), "--prefill", "3"]);
    let [texts, tokens, share] =
        ["texts_s", "tok_s", "share_of_limit"].map(|key| line[key].as_f64().unwrap());
    assert!(texts > 0.0 && (tokens / texts - 3.0).abs() < 0.1 && share > 0.0, "{line}");
}
